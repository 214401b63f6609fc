"""`sweep`: check every trial's settings, run those that are left, and publish the table."""

import json
import tempfile
from pathlib import Path
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Event, Note, Reporter
from data_prep.storage import Location
from orchestrator.compute.events import MlflowLink
from orchestrator.compute.executor import usable_capacity
from orchestrator.compute.nodes import checked_capacity
from orchestrator.compute.placement import Capacity, Request
from orchestrator.compute.ray_session import connected
from orchestrator.compute.sharing import require_shared
from orchestrator.reports import comparison, tables
from orchestrator.reports.plots import plots
from orchestrator.runs.dry_run import plan_of
from orchestrator.runs.execute import check_storage
from orchestrator.runs.stages import request_for
from orchestrator.sweeps.logger import TrialLogger
from orchestrator.sweeps.plan import Options, SweepPlan
from orchestrator.sweeps.record import SweepRecord
from orchestrator.sweeps.space import Space
from orchestrator.tracking.errors import retry, translated_errors
from orchestrator.tracking.runs import MlflowRun
from orchestrator.tracking.store import open_for_runs
from orchestrator.workspace import Workspace
from wsl_models.spec import ModelSpec


def dry_run(
    recipe: str, data: str, name: str, space: Space, options: Options, workspace: Workspace, report: Reporter
) -> dict[str, Any]:
    plan, specs = _checked(recipe, data, name, space, options, workspace, report)
    found = plan_of(name, recipe, specs, plan.dataset, workspace, "score")
    varied = {key: value for key, value in space.identity().items() if key in space.axes or key == "seed"}
    return found | {"settings": found["settings"] | varied, "trials": plan.total}


def _checked(
    recipe: str, data: str, name: str, space: Space, options: Options, workspace: Workspace, report: Reporter
) -> tuple[SweepPlan, list[ModelSpec]]:
    dataset, notes = Dataset(workspace.dataset(data)), list[Event]()
    plan = SweepPlan(name, recipe, space, options, dataset, workspace)
    specs = [plan.spec(point, space.seeds[0], notes.append) for point in plan.first_points()]
    check_storage(specs, dataset, workspace)
    for note in dict.fromkeys(notes):
        report(note)
    return plan, specs


def sweep(
    recipe: str, data: str, name: str, space: Space, options: Options, workspace: Workspace, report: Reporter
) -> dict[str, Any]:
    """The result's `state` is finished, failed or interrupted."""
    plan, specs = _checked(recipe, data, name, space, options, workspace, report)
    workspace.create()
    open_for_runs(workspace)
    with translated_errors(workspace), plan.folder.lock() as check_lock:
        plan.open()
        parent = MlflowRun(workspace, plan.folder, plan.record.id, name, {}, plan.definition)
        logger, ending = TrialLogger(plan, parent.id, report), None
        report(MlflowLink(parent.link, name))
        try:
            parent.start()
            for trial in filter(lambda trial: trial.state == "finished", plan.record.trials):
                logger.complete(trial)
            if plan.remaining:
                with connected(max(spec.config.workers or 1 for spec in specs)):
                    from orchestrator.sweeps.tuning import run_trials

                    require_shared(workspace, plan.dataset)
                    run_trials(plan, logger, specs, _capacity(plan, specs, report), check_lock)
        except KeyboardInterrupt as interrupt:
            ending = interrupt
        except BaseException as error:
            parent.end_with(error)
            raise
        finally:
            logger.close()
        return _conclude(plan, parent, logger, ending)


def _capacity(plan: SweepPlan, specs: list[ModelSpec], report: Reporter) -> Capacity:
    """Once a cluster has the nodes for the trials that will run together."""
    requests = {request_for(spec, plan.dataset) for spec in specs}
    device = min((request.device for request in requests), key=["cuda", "auto", "cpu"].index)
    for request in requests:
        request.place(checked_capacity(device))
    workers = min(plan.remaining, plan.options.parallel or plan.remaining) * max(r.workers or 1 for r in requests)
    capacity = usable_capacity(Request(None, device, workers), True, report)
    for request in requests:
        request.place(capacity)
    return capacity


def publish_table(
    record: SweepRecord, folder: Location, workspace: Workspace, parent: MlflowRun, report: Reporter
) -> dict[str, Any]:
    table = comparison.of_sweep(record, workspace)
    files = {f"table.{suffix}": write(table).encode() for suffix, write in tables.FORMATS.values()} | plots(table)
    for file, content in files.items():
        (folder / file).write(content)
    retry(lambda: _publish(parent, table, files), report)
    return table


def _conclude(
    plan: SweepPlan, parent: MlflowRun, logger: TrialLogger, interrupt: KeyboardInterrupt | None
) -> dict[str, Any]:
    table = publish_table(plan.record, plan.folder, plan.workspace, parent, logger.report)
    state, summary = "finished", f"All {plan.total} trials are done."
    if plan.remaining:
        failed = sum(trial.state == "failed" for trial in plan.record.trials)
        state = "interrupted" if interrupt or not failed else "failed"
        summary = f"The sweep is incomplete ({state}): {plan.total - plan.remaining} of {plan.total} trials are done"
        summary += f", and {failed} failed" * bool(failed) + ". The same command runs the rest."
        if state == "interrupted":
            logger.report(Note(summary))
        parent.end_with(interrupt or UserError(summary))
    else:
        retry(lambda: parent.end("FINISHED"), logger.report)
    about = {"sweep": plan.name, "state": state, "summary": summary, "folder": str(plan.folder)}
    return about | {"mlflow_run": parent.id} | table


def _scores_page(parent: MlflowRun, table: dict[str, Any]) -> str:
    """A saved view of MLflow's table: the trials, with a column for each score, in the order of the first."""
    metrics = [f"final_select/{table['ranked_by']}"] * bool(table["ranked_by"]) + table["metrics"]
    columns = [*(f"metrics.`{name}`" for name in metrics), *(f"params.`{name}`" for name in table["settings"])]
    view = {"searchFilter": f"tags.mlflow.parentRunId = '{parent.id}'", "selectedColumns": columns}
    order = {"orderByKey": columns[0], "orderByAsc": False} if metrics else {}
    parent.client.set_experiment_tag(parent.experiment, f"mlflow.sharedViewState.{parent.id}", json.dumps(view | order))
    return f"#/experiments/{parent.experiment}/runs?workflowType=machine_learning&viewStateShareKey={parent.id}"


def _publish(parent: MlflowRun, table: dict[str, Any], files: dict[str, bytes]) -> None:
    client, query = parent.client, f"tags.mlflow.parentRunId = '{parent.id}' and status = 'FINISHED'"
    children = [found.info.run_id for found in client.search_runs([parent.experiment], query, 1, 100, ["start_time"])]
    page = f"#/compare-runs?runs={json.dumps(children).replace(' ', '')}&experiments={json.dumps([parent.experiment])}"
    link = f"[Compare the trials]({_scores_page(parent, table)}), or see them in "
    link += f"[parallel coordinates]({page.replace(chr(34), '%22')}).\n\n"
    client.set_tag(parent.id, "mlflow.note.content", link + tables.markdown(table)[: 7000 - len(link)])
    with tempfile.TemporaryDirectory() as folder:
        for file, content in files.items():
            Path(folder, file).write_bytes(content)
        client.log_artifacts(parent.id, folder)
