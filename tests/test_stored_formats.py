"""Files that format version 1 wrote. Every later wslab must open them, so they are never regenerated."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import wslab
from data_prep.dataset.reader import Dataset
from data_prep.dataset.verify import verify
from data_prep.storage import locate
from orchestrator.runs.run import Run
from tests.helpers import ROOT, Recorder, context_for, run_wslab
from wsl_models import run


@pytest.fixture
def stored(tmp_path):
    return locate(shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "workspace"))


def test_a_dataset_opens_whole(stored):
    dataset = Dataset(stored / "datasets/tiny")
    truths = [dataset.split("val").truth(row) for row in range(2)]

    assert verify(dataset) == []
    assert sorted(dataset.class_names[truth.tags[0]] for truth in truths) == ["cat", "dog"]
    assert [(truth.size, truth.boxes[0][:4]) for truth in truths] == [((40, 30), (6, 4, 34, 26))] * 2
    assert all(truth.mask[10, 10] == truth.tags[0] + 1 for truth in truths)


def test_a_finished_run_scores_as_it_did(stored, cli):
    expected = Run.load(stored / "runs/finished").scores()
    found = json.loads(cli("eval", "finished", "--json")[1])

    assert found["top1_cls"] == expected["top1_cls"]
    assert found["pxap"] == pytest.approx(expected["pxap"], abs=0.5)


def test_an_interrupted_run_resumes(stored, tmp_path):
    interrupted, recorder = Run.load(stored / "runs/interrupted"), Recorder()
    run.train(interrupted.spec, interrupted.files, context_for(Dataset(stored / "datasets/tiny"), tmp_path, recorder))

    assert list(recorder.curves["loss"]) == [3, 4]


@pytest.mark.parametrize(("name", "options"), [("voc", ["--select", 0.4]), ("coco", []), ("wsol", [])])
def test_an_unchanged_source_is_still_its_dataset(name, options, version_1, cli):
    """The plan hashes `repr`s, so this fails if a sample's class or field is renamed."""
    before = Dataset(locate(f"workspace/datasets/{name}")).manifest
    status, _, error = cli("pack", f"sources/{name}", name, *options)

    assert status == 0, error
    assert Dataset(locate(f"workspace/datasets/{name}")).manifest == before


@pytest.mark.parametrize("name", ["trilite", "centre", "segment", "ltg"])
def test_each_method_scores_as_it_did_and_its_command_finds_it(name, version_1, cli):
    expected = version_1["results"][name]
    found = wslab.evaluate(expected["run"]).scores

    assert found == pytest.approx({metric: expected[metric] for metric in expected["intervals"]}, abs=0.5)
    assert found.get("mse", 0) == pytest.approx(expected.get("mse", 0), rel=0.01)
    assert "has already finished" in cli(*version_1["commands"][name])[2]


def test_a_key_that_a_stored_run_lacks_is_not_ignored(version_1, cli):
    name, command = version_1["results"]["ltg"]["run"], [*version_1["commands"]["ltg"], "ffcam_root=true", "--dry-run"]

    assert cli(*command)[0] == 0
    assert name not in cli(*command)[1]
    assert "was made with ffcam_root=False" in cli(*command, "--name", name)[2]


def test_a_stored_run_keeps_the_crop_that_was_its_default(version_1, cli, tmp_path):
    file = tmp_path / "workspace/runs" / (name := version_1["results"]["trilite"]["run"]) / "run.json"
    stored = json.loads(file.read_text())
    stored["config"] |= {"crop": 224, "resize": 256, "backbone": "dinov2", "test_size": 336}
    file.write_text(json.dumps(stored))
    command = ("train", "trilite", "--data", "voc", "batch_size=6", "precision=fp32", "steps=10", "--dry-run", "--json")
    old, new = (json.loads(cli(*command, "--name", each)[1])["settings"] for each in (name, "new"))

    assert [(one["crop"], one["quantize"]) for one in (old, new)] == [(224, False), (196, True)]


@pytest.mark.slow
def test_a_sweep_is_compared_and_goes_on(version_1, cli):
    expected, command = version_1["results"]["sweep"], version_1["commands"]["sweep"]
    assert json.loads(cli("compare", "s", "--json")[1])["rows"] == expected["rows"]

    longer = json.loads(run_wslab(*command[:-1], 3, "--json").stdout)
    assert (longer["state"], len(longer["rows"])) == ("finished", 3)
    assert all(old["trials"] in [row["trials"] for row in longer["rows"]] for old in expected["rows"])
    assert not any(Run.load(locate(folder)).spec.config.quantize for folder in Path("workspace/runs").glob("s.*"))


def test_a_label_folder_is_written_again_from_its_run(version_1, cli, tmp_path):
    expected, model = (
        version_1["results"]["label"],
        tmp_path / "workspace/runs" / version_1["results"]["label"]["run"] / "model",
    )
    before = {file.name: file.stat().st_mtime_ns for file in model.iterdir()}
    found = json.loads(cli(*version_1["commands"]["label"], "--recipe", "trilite", "--json")[1])

    assert [found[key] for key in ("run", "files", "photos")] == [expected[key] for key in ("run", "files", "photos")]
    assert {file.name: file.stat().st_mtime_ns for file in model.iterdir()} == before


@pytest.mark.parametrize("first", ["pass", "import orchestrator"], ids=["with its own code", "with ours"])
@pytest.mark.slow
def test_an_mlflow_model_loads_in_a_fresh_process(first, version_1):
    code = f"import json, numpy, PIL.Image; {first}; import mlflow.pyfunc\n"
    code += "photo = numpy.array(PIL.Image.open('photos/checked/0.jpg'))\n"
    code += "print(json.dumps(mlflow.pyfunc.load_model('mlflow-model').predict([photo])['maps'].tolist()))"
    maps = json.loads(subprocess.check_output([sys.executable, "-c", code]))

    np.testing.assert_allclose(maps, version_1["maps"], atol=5e-3)
