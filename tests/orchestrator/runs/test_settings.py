"""`--config`, `--dry-run`, and a run's own file of settings."""

import json
from pathlib import Path

import pytest

import wslab
from orchestrator.api import with_config
from tests.helpers import small_run, write


def test_a_runs_own_file_repeats_it_as_its_dry_run_foretold(tiny_dataset, small, cli, tmp_path):
    write(tmp_path, {"mine.yaml": "# Mine.\nsteps: 3\nlearning_rate: 1e-3\nepochs:\nseed: 4\naugment: no\n"})
    train = ("train", "trilite", "--data", tiny_dataset.location, "--json", "--config")
    plan = json.loads(cli(*train, "mine.yaml", *small, "seed=5", "--dry-run")[1])
    assert not Path("workspace").exists()
    trained = json.loads(cli(*train, "mine.yaml", *small, "seed=5")[1])
    again = json.loads(cli(*train, Path(trained["folder"], "config.yaml"), "--dry-run")[1])
    stored = sum(file.stat().st_size for file in tmp_path.glob("workspace/features/**/*.tokens"))

    assert [plan["settings"][key] for key in ("learning_rate", "seed", "augment")] == [1e-3, 5, False]
    assert (plan["name"], plan["steps"], plan["workers"]) == (trained["run"], 3, 1)
    assert plan["new_cache_bytes"] == pytest.approx(stored, rel=0.02)
    assert again == plan | {"new_cache_bytes": 0}


def test_a_sweep_and_label_take_a_file_and_a_dry_run(tiny_dataset, tiny_source, tiny_backbone, cli, tmp_path):
    settings = small_run("segment", tiny_backbone)[1]
    write(tmp_path, {"a.yaml": json.dumps(settings | {"seed": 3, "steps": [4, 8]}), "b.yaml": "test_scales: [1, 2]"})
    sweep = cli(
        "sweep",
        "segment",
        "--data",
        tiny_dataset.location,
        "--name",
        "s",
        "--config",
        "a.yaml",
        "--seeds",
        3,
        "--dry-run",
    )[1]
    label = wslab.label(
        tiny_source / "train", "out", settings, recipe="segment", config="b.yaml", dry_run=True, quiet=True
    )

    assert ("s: segment, 6 trials" in sweep, "steps=4,8" in sweep, "Steps: 8" in sweep) == (True, True, True)
    assert (label.settings["test_scales"], label.steps, label.cache_bytes > 0) == ("1+2", 10, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.yaml", "b.yaml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha=3", "no `key: value` lines"),
        ("", "no `key: value` lines"),
        ("alpha: 1\nalpha: 2", "alpha is given twice"),
        ("a: 1\nmodel:\n  alpha: 2", "line 3 is nested"),
        ("alpha: [1", "line 1"),
    ],
)
def test_a_file_that_is_no_settings_is_refused(text, message, tmp_path):
    with pytest.raises(wslab.UserError, match=message):
        with_config(write(tmp_path, {"a.yaml": text}) / "a.yaml", {})
