"""`ls`, `rm`, runs by their paths, and saved scores."""

import json
import shutil
from pathlib import Path

import pytest

import wslab
from data_prep.storage import locate
from tests.helpers import SMALL, tracked_runs, write


@pytest.fixture
def listed(cli):
    def run(*names):
        found = json.loads(cli("ls", *names, "--json")[1])
        return {f"{kind}/{one['name']}": one for kind, items in found.items() for one in items}

    return run


@pytest.fixture
def train(tiny_source, tiny_backbone):
    wslab.pack(tiny_source, "tiny", quiet=True)
    settings = SMALL | {"backbone": tiny_backbone, "steps": 2}
    return lambda name, **more: wslab.train("trilite", "tiny", settings, name=name, quiet=True, **more)


def test_ls_gives_what_an_earlier_version_stored(version_1, listed, cli):
    name, expected = version_1["results"]["trilite"]["run"], version_1["results"]["trilite"]["gt_loc"]
    write(Path("workspace"), {"runs/broken/run.json": "{"})
    found, size = listed(), sum(file.stat().st_size for file in Path("workspace/runs", name).rglob("[!.]*.*"))

    assert [found[f"runs/{name}"][key] for key in ("state", "metric", "score", "bytes")] == [
        "finished",
        "gt_loc",
        expected,
        size,
    ]
    assert [found[key]["state"] for key in ("datasets/voc", "runs/broken", "sweeps/s")] == [
        "whole",
        "damaged",
        "finished",
    ]
    assert listed("datasets/c*").keys() == {"datasets/coco"}
    assert f"gt_loc {expected:.1f}" in cli("ls")[1]


def test_a_sweep_goes_with_its_trials_and_nothing_goes_that_is_needed(version_1, listed, cli):
    before, trial = listed(), next(key for key in listed("s.*"))

    assert "still needed by sweeps/s" in cli("rm", trial, "--yes")[2]
    assert "still needed by runs/" in cli("rm", "s", "datasets/", "--yes")[2]
    assert "is called 'absent'" in cli("rm", "s", "absent", "--yes")[2]
    status, _, said = cli("rm", "s")
    assert (status, trial.removeprefix("runs/") in said, "add --yes" in said) == (2, True, True)
    assert (cli("rm", "s", "--dry-run")[0], listed()) == (0, before)
    assert cli("rm", "s", "--yes")[0] == 0
    assert before.keys() - listed().keys() == {"sweeps/s", *(key for key in before if key.startswith("runs/s."))}


def test_rm_takes_mlflows_run_and_the_caches_that_are_left_unused(train, listed, cli, tmp_path):
    train("a"), train("tiny", test_size=64)
    shutil.copytree("workspace/runs/a", "workspace/runs/copy")
    client = tracked_runs()[0]
    write(tmp_path / "workspace/runs/copy", {"mlflow.json": '{"status": "RUNNING"}'})
    with locate("workspace/runs/copy").lock():
        assert "runs/copy is running" in cli("rm", "copy", "--yes")[2]
        assert "still needed by runs/copy" in cli("rm", "features/", "--yes")[2]
    assert "is datasets/tiny and runs/tiny" in cli("rm", "tiny", "--yes")[2]

    assert cli("rm", "copy", "runs/tiny", "--yes")[0] == 0
    caches = {one["about"]: one["state"] for one in listed("features/").values()}
    assert caches == {"train of tiny at 32": "used", "test of tiny at 48": "used", "test of tiny at 64": "unused"}
    cli("rm", "--caches", "--yes")
    (kept,) = tracked_runs()[1]
    assert (kept.info.run_name, len(listed("features/"))) == ("a", 2)

    (
        client.create_registered_model("best"),
        client.create_model_version("best", kept.info.artifact_uri, kept.info.run_id),
    )
    assert "in MLflow's registry" in cli("rm", "a", "--yes")[2]
    client.delete_registered_model("best")
    assert cli("rm", "a", "tiny", "--caches", "--yes")[0] == 0
    assert (listed(), tracked_runs()[1], list(tmp_path.glob("workspace/**/*.safetensors"))) == ({}, [], [])


def test_a_link_goes_and_what_it_points_to_stays(tiny_dataset, cli, tmp_path):
    (tmp_path / "workspace/datasets").mkdir(parents=True)
    (tmp_path / "workspace/datasets/linked").symlink_to(shutil.copytree(str(tiny_dataset.location), tmp_path / "mine"))

    assert cli("rm", "linked", "--yes")[0] == 0
    assert (list(tmp_path.glob("workspace/datasets/*")), cli("verify", tmp_path / "mine")[0]) == ([], 0)


def test_a_copied_runs_maps_and_saved_scores_join_a_table(train, tiny_source, cli, tmp_path):
    trained = train("a")
    copy = shutil.copytree(trained.folder, tmp_path / "else where/copy")
    larger = wslab.evaluate(copy, test_size=64, maps="maps", save="larger", quiet=True).scores
    score = ("score", "--data", "tiny", "--maps", "maps", "--threshold", 0.5, "--predictions", "maps/predictions.csv")
    theirs = json.loads(cli(*score, "--save", "theirs", "--json")[1])
    wslab.predict(copy, "tiny", "found", split="test", min_score=0, quiet=True)
    objects = wslab.score("tiny", "found/coco.json", split="test", save="boxes").scores
    table = json.loads(cli("compare", "*", copy, "--metrics", "gt_loc,corloc", "--json")[1])

    assert {name: theirs[name] for name in theirs["intervals"]} == larger
    assert {
        (*row["settings"].values(), row["finished"]): row["scores"][
            "gt_loc" if "gt_loc" in row["scores"] else "corloc"
        ]["mean"]
        for row in table["rows"]
    } == {
        ("trilite", "48", 1): trained.scores["gt_loc"],
        ("trilite", "64", 1): larger["gt_loc"],
        ("theirs", "", 1): larger["gt_loc"],
        ("boxes", "", 1): objects["corloc"],
    }
    assert "1 (larger)" in cli("compare", "a", "larger")[1]
    assert "Choose from: gt_loc" in cli("compare", "a", "--metrics", "iou")[2]
    assert "No run, sweep or saved scores match" in cli("compare", "z*")[2]
    assert "Other scores are saved as 'larger'" in cli("eval", "a", "--save", "larger")[2]
    assert "is a run or a sweep" in cli(*score, "--save", "a")[2]


def test_the_version_is_shown(cli):
    assert cli("--version")[1].startswith("wslab 0.")
