"""Files that format version 1 wrote. Every later wslab must open them, so they are never regenerated."""

import json
import shutil

import pytest

from data_prep.reader import Dataset
from data_prep.storage import locate
from data_prep.verify import verify
from orchestrator.runs import Run
from tests.helpers import ROOT, Recorder, bench_for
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
    run.train(interrupted.card, interrupted.files, bench_for(Dataset(stored / "datasets/tiny"), tmp_path, recorder))

    assert list(recorder.curves["loss"]) == [3, 4]
