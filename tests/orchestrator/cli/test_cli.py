import json
import os
import re
import subprocess
import sys

import pytest

from data_prep.errors import UserError
from tests.helpers import SMALL, as_settings, run_wslab, write
from wsl_models.runtime import hub


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train trilit --data d", "Did you mean 'trilite'"),
        ("train trilite --data d alpah=1", "Did you mean 'alpha'"),
        ("train trilite --data d alpha=-1", "alpha=-1"),
        ("train trilite --data d alpha=nan", "alpha=nan"),
        ("train trilite --data d alpha", "key=value"),
        ("train trilite_cub --data d views=2", "needs features=cache"),
        ("train trilite --data nothing", "wslab pack"),
        ("train trilite", "--data"),
        ("train trilite --data d --name ../up {small}", "cannot name a run"),
        ("train trilite --data d {small} workers=7", "Lower workers"),
        ("train trilite --data d backbone={backbone} crop=30", "8-pixel patches"),
        ("train trilite --data d {small} start=centre", "can no longer begin"),
        ("label {source} --out o --recipe trilit", "Did you mean 'trilite'"),
        ("eval nothing", "no run 'nothing'"),
        ("pack nowhere e", "no files"),
        ("pack gs://bucket e", "s3://"),
        ("pack {source} e --format kitti", "Choose from"),
        ("pack {source} e --format voc", "does not have the voc layout"),
        ("score --data d --maps . --split dev", "It has: test, train, val"),
        ("sweep trilite --data d --name s alpah=1,2", "Did you mean 'alpha'"),
        ("sweep trilite --data d --name s alpha=1,-1", "alpha=-1"),
        ("sweep trilite --data d --name s alpha=0:9:log", "low above 0"),
        ("sweep trilite --data d --name s head/alpha=three,binary", "a value for each"),
        ("sweep trilite --data d --name s seed=0,1 --seeds 2", "seed is given twice"),
        ("sweep trilite --data d --name s alpha=1,2 --trials 4", "is for ranges"),
        ("sweep trilite --data d --name s alpha=1,2 --metric miou", "cannot give miou"),
        ("sweep segment --data d --name s rounds=1,2 --asha", "--select 0.2"),
        ("sweep segment --data d --name s rounds=1:4", "--select 0.2"),
        ("sweep trilite --data d --name s {small} crop=32,30", "given twice"),
        ("compare nothing", "no run 'nothing'"),
        ("submit train trilite --data d", "wslab cluster up"),
        ("submit train trilite --data d alpah=1", "Did you mean 'alpha'"),
        ("submit train trilite --data s3://key:secret@bucket/d", "AWS_* variables"),
        ("label {source} --out o --format kitti", "Choose from"),
        ("label {source} --out o --tags none.csv", "no file"),
        ("predict nothing {source} --out o", "no run 'nothing'"),
        ("predict nothing nowhere --out o", "no files"),
        ("export nothing --out x.onnx", "no run 'nothing'"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, message, cli, tiny_source, tiny_backbone):
    cli("pack", tiny_source, "d")
    small = " ".join(as_settings(SMALL | {"backbone": tiny_backbone}))
    status, output, error = cli(*arguments.format(source=tiny_source, small=small, backbone=tiny_backbone).split())

    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_cache_that_cannot_fit_is_refused_before_any_work(cli, tiny_dataset, tiny_backbone, monkeypatch, tmp_path):
    monkeypatch.setenv("WSLAB_FEATURE_CACHE_GB", "0.001")
    status, _, error = cli("train", "trilite", "--data", tiny_dataset.location, f"backbone={tiny_backbone}")

    assert status == 2
    assert "0.00119 GB" in error
    assert "features=live" in error
    assert not (tmp_path / "workspace").exists()


def test_pack_and_verify_report_to_people_and_programs(cli, tmp_path):
    source = write(tmp_path / "photos", {"[red]\x1b[2J/a.jpg": 1, "dog/b.jpg": 2, "dog/c.jpg": 2})
    status, output, _ = cli("pack", source, "pets")
    assert status == 0
    assert "[red]\\x1b[2J" in output
    assert "Groups of exact duplicates: 1" in output
    assert json.loads(cli("verify", "pets", "--json")[1])["damaged"] == []

    (shard,) = (tmp_path / "workspace/datasets/pets").glob("train*.tar")
    shard.write_bytes(shard.read_bytes()[:-512])
    status, output, error = cli("verify", "pets", "--json")
    assert (status, json.loads(output)["damaged"][0]["shard"]) == (2, shard.name)
    assert shard.name in error


def test_help_loads_no_heavy_library():
    code = "import sys, orchestrator.cli; print({'torch', 'ray', 'mlflow', 'pyarrow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_tag_that_the_terminal_cannot_show_is_escaped(tmp_path):
    write(tmp_path / "photos", {"a.jpg": 1, "t.csv": "image,tag\na.jpg,café"})
    assert "caf\\xe9" in run_wslab("pack", "photos", "a", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_offline_a_stored_run_is_not_told_to_change_its_backbone(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: 1 / 0)
    for revision, mend in ((None, "set backbone="), ("0" * 40, "HF_HOME")):
        with pytest.raises(UserError, match=mend):
            hub.fetch("nobody/nothing", "backbone", revision)


@pytest.mark.slow
def test_a_commands_threads_do_not_spin_for_long(monkeypatch, tiny_dataset, small):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    shown = run_wslab("train", "trilite", "--data", tiny_dataset.location, *small, "--dry-run").stderr

    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown)) == {"3000"}
