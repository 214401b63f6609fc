"""Commands about a cluster's queue: submit, and jobs."""

import datetime
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import Json, parse_settings
from orchestrator.cli.output import Result, show

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
Address = Annotated[
    str | None, typer.Option(help="The Ray dashboard's URL. Default: $RAY_API_SERVER_ADDRESS, or `wslab cluster up`'s.")
]
JobId = Annotated[str, typer.Argument(help="As `wslab jobs` lists it.")]
jobs = typer.Typer(help="List a cluster's jobs, follow one's log, or stop one.", rich_markup_mode=None)


def _without(option: str, arguments: list[str]) -> list[str]:
    each = zip(arguments, [None, *arguments], strict=False)
    return [one for one, before in each if option not in (before, one.partition("=")[0])]


def submit(
    context: typer.Context,
    command: Annotated[Literal["train", "sweep"], typer.Argument(help="Followed by that command's own arguments.")],
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Send a training run or a sweep to a cluster's queue, with this code, and return at once."""
    from orchestrator.api import with_config
    from orchestrator.compute.job_queue.client import JobQueue
    from orchestrator.compute.placement import Request
    from orchestrator.reports.display import Display
    from orchestrator.sweeps.space import Space
    from orchestrator.workspace import Workspace
    from wsl_models.methods.registry import find_recipe, recipe_name

    root: Any = context.find_root().command
    given = root.commands[command].make_context(command, list(context.args)).params
    # The cluster has neither the user's paths nor the file of settings.
    name, typed = recipe_name(given["recipe"]), parse_settings(given["settings"])
    recipe = find_recipe(name).config
    settings = with_config(given["config"], typed, grid=command == "sweep", seeds=bool(given.get("seeds")))
    arguments = [name if argument == given["recipe"] else argument for argument in _without("--config", context.args)]
    arguments += [f"{key}={value}" for key, value in settings.items() if key not in typed]
    if given["dry_run"]:
        raise UserError(f"--dry-run needs no queue. Run `wslab {command}` with it.")
    each = [settings]
    if command == "sweep":
        space = Space.parse(settings, recipe, given["seeds"])
        each = [space.settings(point, space.seeds[0]) for point in space.grid()]
    requests = {Request(config.workers, config.device, config.batch_size) for config in map(recipe.changed, each)}
    workspace = Workspace.at(given["workspace"])
    workspace.dataset(given["data"])  # An address that holds credentials is refused here, and not sent.
    workspace.run(given["name"] or "unnamed")
    title = f"{command} {given['name'] or name}"
    job = JobQueue(address).submit([command, *arguments], title, list(requests), Display())
    show({"id": job}, as_json, f"Submitted {job}. Follow it with `wslab jobs logs {job} --follow`.")


def _job_lines(result: Result) -> Iterator[str]:
    for job in result["jobs"]:
        elapsed = datetime.timedelta(seconds=job["seconds"] or 0)
        run = f" ({job['run']})" if job["run"] and not job["job"].endswith(f" {job['run']}") else ""
        yield f"{job['id']}  {job['state']:<9}  {elapsed!s:>8}  {job['job']}{run}"
        details = (job["waiting_for"] and f"Waiting for {job['waiting_for']}", job["progress"], job["mlflow"])
        yield from (f"    {detail}" for detail in details if detail)
    if not result["jobs"]:
        yield "There are no jobs."


@jobs.command("list")
def list_jobs(address: Address = None, as_json: Json = False) -> None:
    """Show each job's state, time and run, what it is waiting for, its progress and its MLflow link."""
    from orchestrator.compute.job_queue.client import JobQueue

    show({"jobs": JobQueue(address).recent()}, as_json, _job_lines)


@jobs.callback(invoke_without_command=True)
def _by_default(context: typer.Context, address: Address = None, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_jobs(address, as_json)
    else:
        context.default_map = {context.invoked_subcommand: {"address": address, "as_json": as_json}}


@jobs.command()
def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Print a job's output."""
    import asyncio

    from orchestrator.compute.job_queue.client import JobQueue
    from orchestrator.reports.display import printable

    queue = JobQueue(address)

    async def print_as_it_comes() -> None:
        async for text in queue.follow(job):
            print(printable(text), end="", flush=True, file=sys.stderr if as_json else sys.stdout)

    if follow:
        asyncio.run(print_as_it_comes())
    if as_json or not follow:
        result = {"id": job, "state": queue.state(job).value.lower(), "log": queue.log(job)}
        show(result, as_json, result["log"].removesuffix("\n"))


@jobs.command()
def stop(job: JobId, address: Address = None, as_json: Json = False) -> None:
    """Stop a job at a checkpoint. Submitting it again resumes it."""
    from orchestrator.compute.job_queue.client import JobQueue

    state = JobQueue(address).stop(job)
    show({"id": job, "state": state}, as_json, f"{job} is {state}.")
