"""The benchmarks run, and their baselines compute what wslab does. Nothing here is judged by its time."""

import pickle
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import torch
from torch.testing import assert_close

from benchmarks import gpu, turns
from benchmarks.plain_ltg import PlainLtg
from benchmarks.rehearsal import budgets
from tests.helpers import ROOT, SMALL_LTG, spec_for
from wsl_models.methods.ltg.method import LtgMethod


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_cpu(tiny_source, tiny_backbone, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu", str(tiny_source), "--device=cpu", "--small", "--backbone", tiny_backbone])
    gpu.main()
    stages = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines()]

    for start in ("Error of fp32 gradients", "Features from JPEG", "Head training", "ImageNet-1K", "LTG step"):
        assert any(stage.startswith(f"| {start}") for stage in stages)


def test_jobs_in_turns_run_every_command_and_leave_no_process(tiny_source, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0.05)
    packing, before = turns.Job([("pack", tiny_source, "d"), ("verify", "d")], busy=True), psutil.Process().children()

    assert len(turns.seconds_in_turns([packing, turns.Job([("ls",)])])) == 2
    with pytest.raises(SystemExit, match="There is no dataset"):
        turns.seconds_in_turns([packing, turns.Job([("verify", "d")])])
    assert set(psutil.Process().children()) <= set(before)


def test_the_plain_ltg_encodes_as_ours_does(tiny_voc, tiny_backbone):
    spec = spec_for(tiny_voc, "ltg_voc", **SMALL_LTG | {"backbone": tiny_backbone})
    model, images = LtgMethod.build(spec, "fp32", pretrained=True), torch.randn(2, 3, 40, 40)
    ours = model.encode(images)
    model.__class__ = PlainLtg

    assert_close(model.encode(images), ours, atol=1e-4, rtol=1e-3)
    assert_close(model.encode(images, for_cams=False).class_token_BD, ours.class_token_BD, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_the_rehearsal_runs_to_its_scores_within_its_requests(s3_server, tmp_path):
    code = "import pathlib, pickle, sys; from benchmarks.rehearsal.stages import rehearse\n"
    code += "folder = pathlib.Path(sys.argv[1]); (folder / 'outcome').write_bytes(pickle.dumps(rehearse(0.01, folder)))"
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-8000:]
    outcome = pickle.loads((tmp_path / "outcome").read_bytes())

    assert (outcome.images, outcome.chunks, outcome.scores["images"]) == (12_812 + 500, 321 + 50, 500)
    assert "on 2 workers" in done.stderr
    assert max(outcome.requests_a_chunk, outcome.most_for_one_chunk) <= 3
    assert outcome.idle_requests < 100
    slow = replace(
        outcome,
        share=0.1,
        index_bytes=10 * outcome.index_bytes,
        stages=[s._replace(seconds=1e4) for s in outcome.stages],
    )
    assert all(spent > most for name, spent, most in budgets.of_growth(outcome, slow) if "time" in name)
