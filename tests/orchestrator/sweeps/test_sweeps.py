import itertools
import json
import math
import runpy
import shutil
import signal
import statistics
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orchestrator.cli
from benchmarks.services import until
from data_prep.errors import UserError
from orchestrator.cli.options import parse_settings
from orchestrator.sweeps.plan import Options, SweepPlan
from orchestrator.sweeps.record import SweepRecord
from orchestrator.sweeps.space import Space
from orchestrator.workspace import Workspace, as_name
from tests.helpers import ROOT, command, run_wslab, tracked_runs
from wsl_models.methods.registry import all_recipes


def space_of(*settings, recipe="trilite"):
    return Space.parse(parse_settings(settings), all_recipes()[recipe].config)


def test_a_grid_with_pairs_defaults_and_seeds():
    space = space_of("alpha=0, default,0", "head/start=three/random,binary/centre", "seed=4,5", "steps=3")

    assert (len(space.grid()), space.seeds) == (4, ["4", "5"])
    assert space.settings(space.grid()[3], "5") == {"steps": "3", "head": "binary", "start": "centre", "seed": "5"}
    with pytest.raises(UserError, match="over the limit"):
        space_of(*(f"{key}={','.join(map(str, range(1, 200)))}" for key in ("alpha", "steps", "epochs", "patience")))


@pytest.fixture
def search(tiny_dataset, tiny_backbone):
    """Tune's searcher for a sweep, asked and told as Tune would. Yields each trial."""

    def trials(*settings, score=lambda point: 0):
        from ray.tune.search.repeater import TRIAL_INDEX

        from orchestrator.sweeps.tuning import DistinctSearch

        space = space_of(*settings, f"backbone={tiny_backbone}")
        plan = SweepPlan("s", "trilite", space, Options(), tiny_dataset, Workspace.at())
        plan.first_points()
        searcher = DistinctSearch(plan)
        for number in map(str, itertools.count()):
            if (config := searcher.suggest(number)) == searcher.FINISHED:
                return
            yield (trial := plan.trial_at(config, config[TRIAL_INDEX]))
            searcher.on_trial_complete(number, {"score": score(trial.point)})

    return trials


def test_optuna_stays_in_range_repeats_nothing_and_closes_in(search):
    def score(point):
        return -abs(math.log(float(point["alpha"])) - 2)

    trials = search("alpha=0.01:1000:log", "crop=28:224", "head/start=three/guide,binary/random", score=score)
    points = [trial.point for trial in itertools.islice(trials, 30)]

    assert len(set(map(str, points))) == 30
    assert all(0.01 <= float(p["alpha"]) <= 1000 and int(p["crop"]) in range(32, 225, 8) for p in points)
    assert statistics.mean(map(score, points[20:])) > statistics.mean(map(score, points[:10]))


def test_a_range_of_few_values_runs_out_with_each_on_every_seed(search):
    assert sorted(trial.title for trial in search("patience=1:2", "seed=3,4")) == [
        f"patience={patience} seed={seed}" for patience in (1, 2) for seed in (3, 4)
    ]


@given(st.text(min_size=1, max_size=300))
def test_any_trial_has_a_name(text):
    assert Workspace.at().run(as_name(f"s.{text}")).name != as_name(f"s.{text}/")


@pytest.mark.parametrize(
    ("script", "trials"),
    [
        ("sweep_alpha", 8),
        ("sweep_local_crop", 6),
        ("sweep_ema_momentum", 7),
        ("trilite_table3", 12),
        ("trilite_backbones", 9),
        ("ltg_table8", 4),
        ("ltg_table9", 4),
        ("ltg_table10", 4),
    ],
)
def test_ready_made_sweeps_are_valid(script, trials, monkeypatch):
    monkeypatch.setattr(orchestrator.cli, "main", (calls := []).append)
    monkeypatch.setattr(sys, "argv", [script])
    runpy.run_path(ROOT / f"jobs/{script}.py", run_name="__main__")
    space = space_of(*calls[0][6:], recipe=calls[0][1])

    assert len(space.grid()) * len(space.seeds) == trials


@pytest.mark.slow
def test_a_grid_is_interrupted_resumed_and_compared(tiny_dataset, small, tmp_path, cli):
    sweep = ["sweep", "trilite_cub", "--data", tiny_dataset.location, "--name", "s", *small, "features=cache", "--json"]
    sweep += ["use_select=false", "epochs=100", "learning_rate=1e-4,1e-2,1e30", "--seeds", 2]
    folder, runs = Workspace.at().sweep("s"), tmp_path / "workspace/runs"

    first = psutil.Popen(command(*sweep), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    until(
        lambda: (folder / "sweep.json").exists() and any(trial.over for trial in SweepRecord.load(folder).trials), first
    )
    first.send_signal(signal.SIGINT)
    output, error = first.communicate(timeout=120)
    assert (first.returncode, json.loads(output)["state"], "Traceback" in error) == (130, "interrupted", False), error
    done = {path: path.stat().st_mtime_ns for path in runs.glob("*/scores.json")}

    second = subprocess.run(command(*sweep), capture_output=True, text=True, timeout=300)
    result = json.loads(second.stdout)
    assert (second.returncode, result["state"]) == (2, "failed"), second.stderr
    assert "4 of 6 trials are done, and 2 failed" in second.stderr.splitlines()[-1]
    assert done == {path: path.stat().st_mtime_ns for path in done}
    best = result["rows"][0]
    assert best["select"]["mean"] == max(row["select"]["mean"] for row in result["rows"][:2])
    assert best["scores"]["gt_loc_max"]["mean"] == statistics.fmean(trial["gt_loc_max"] for trial in best["trials"])
    assert (best["rank"], result["rows"][2]["rank"], result["reported"]["trilite_cub"]["gt_loc_max"]) == (1, None, 98.5)

    client, found = tracked_runs()
    children = {
        run.info.run_name: run for run in found if run.data.tags.get("mlflow.parentRunId") == result["mlflow_run"]
    }
    assert sorted(run.info.status for run in children.values()) == ["FAILED"] * 2 + ["FINISHED"] * 4
    steps = [
        point.step for point in client.get_metric_history(children["learning_rate=1e-2 seed=0"].info.run_id, "loss")
    ]
    assert (len(found), sorted(steps)) == (7, [1, *range(2, 401, 2)])
    files = {"table.md", "table.csv", "table.tex", "gt_loc_max-by-learning_rate.png"}
    assert {file.path for file in client.list_artifacts(result["mlflow_run"])} == files

    key = (
        client.get_run(result["mlflow_run"])
        .data.tags["mlflow.note.content"]
        .partition("ShareKey=")[2]
        .partition(")")[0]
    )
    view = json.loads(client.get_experiment(found[0].info.experiment_id).tags[f"mlflow.sharedViewState.{key}"])
    assert view["selectedColumns"][:2] == [view["orderByKey"], "metrics.`gt_loc_max`"]

    assert cli("compare", "s", "--format", "latex")[1] == (folder / "table.tex").read().decode()
    compared = json.loads(
        cli("compare", *(trial["run"] for row in result["rows"][:2] for trial in row["trials"]), "--json")[1]
    )
    assert [row["scores"] for row in compared["rows"]] == [row["scores"] for row in result["rows"][:2]]
    assert (compared["settings"], compared["ranked_by"]) == (["learning_rate"], None)
    assert "was made with" in cli(*sweep, "alpha=3")[2]

    shutil.rmtree(runs / (deleted := best["trials"][0]["run"]))
    assert "1, 1 deleted" in cli("compare", "s")[1]
    kept = json.loads(cli("compare", "s", best["trials"][1]["run"], "--json")[1])
    assert len({trial["run"] for row in kept["rows"] for trial in row["trials"]} - {deleted}) == 3


@pytest.mark.slow
def test_asha_cuts_a_ddp_trial_that_has_the_only_slot(tiny_dataset, small, tmp_path):
    """The first trial's record is given scores that none can reach, so ASHA must cut the one that follows."""
    sweep = ["sweep", "trilite", "--data", tiny_dataset.location, "--name", "s", *small, "steps=400", "--json"]
    sweep += ["alpha=0.1:10:log", "--asha", "--parallel", 1]
    run_wslab(*sweep, "--trials", 1)
    record = SweepRecord.load(folder := Workspace.at().sweep("s"))
    assert list(record.trials[0].rungs) == [1, 2]
    record.trials[0].rungs = {1: 101, 2: 101}
    record.save(folder)
    result = json.loads(run_wslab(*sweep, "--trials", 3, "workers=2").stdout)

    states = [trial.state for trial in SweepRecord.load(folder).trials]
    assert (result["state"], states[:2], states[2] in ("cut", "finished")) == ("finished", ["finished", "cut"], True)
    assert len(list((tmp_path / "workspace/runs").glob("*/scores.json"))) == states.count("finished")
    assert [run.data.tags.get("wslab.ended") for run in tracked_runs()[1]].count("Cut by ASHA") == states.count("cut")


@pytest.mark.parametrize("span", ["20:60", "18:62:log"])
def test_a_range_of_sizes_stays_within_its_ends_in_whole_patches(span, search):
    assert sorted(int(trial.point["test_size"]) for trial in search(f"test_size={span}")) == [24, 32, 40, 48, 56]
    with pytest.raises(UserError, match="8-pixel patches"):
        next(search("test_size=25:30"))
