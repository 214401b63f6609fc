"""The commands as users run them, with real Ray, MLflow, S3 and a browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close

from data_prep.storage import locate
from orchestrator.compute.cluster import end_tree, free_port, running_head
from orchestrator.runs.run import Run
from tests.helpers import ROOT, SMALL, SMALL_LTG, as_settings, command, context_for, packed, run_wslab, tracked_runs
from wsl_models import backbone, run


@pytest.mark.slow
def test_a_run_on_s3_is_interrupted_resumed_and_scored(s3, tiny_source, tiny_backbone, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("WSLAB_WORKSPACE", str(s3))
    dataset = packed(tiny_source, s3 / "datasets/tiny")
    settings = as_settings(SMALL | {"backbone": tiny_backbone, "steps": 600, "checkpoint_seconds": 0.3})
    train = ("train", "trilite", "--data", "tiny", "--name", "a", *settings)
    files = run.RunFiles(s3 / "runs/a")

    first = psutil.Popen(command(*train, "workers=2"), stderr=subprocess.PIPE, text=True)
    while not files.checkpoint.exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.2)
    family = first.children(recursive=True)
    first.send_signal(signal.SIGINT)
    assert "Traceback" not in (first_errors := first.communicate(timeout=120)[1])
    assert first.returncode == 130
    assert [p for p in psutil.wait_procs(family, timeout=20)[1] if p.status() != psutil.STATUS_ZOMBIE] == []
    assert [found.info.status for found in tracked_runs()[1]] == ["KILLED"]
    assert "The same command resumes" in first_errors
    assert "has not finished" in cli("eval", "a")[2]

    _, output, resumed = cli(*train, "workers=1", "--json")
    result = json.loads(output)
    assert "Resuming at step" in resumed
    straight = run.RunFiles(locate(tmp_path / "straight"))
    run.train(Run.load(files.folder).spec, straight, context_for(dataset, tmp_path))
    assert_close(files.model.load()[0], straight.model.load()[0], atol=1e-3, rtol=1e-2)

    client, (tracked,) = tracked_runs()
    assert (tracked.info.status, tracked.info.run_id) == ("FINISHED", result["mlflow_run"])
    assert (tracked.data.params["alpha"], tracked.inputs.dataset_inputs[0].dataset.digest) == (
        "1.5",
        dataset.manifest.digest,
    )
    assert tracked.data.metrics["max_box_acc"] == result["max_box_acc"]
    assert len(tracked.data.tags["wslab.source"]) == 12
    assert sorted(point.step for point in client.get_metric_history(tracked.info.run_id, "loss")) == [
        1,
        *range(2, 601, 2),
    ]
    assert len(client.list_artifacts(tracked.info.run_id, "pictures")) == 7

    for scores in (cli("eval", "a", "--json")[1], run_wslab("eval", "a", "--workers", 2, "--json").stdout):
        assert (json.loads(scores)["images"], json.loads(scores)["hits"]) == (7, result["hits"])
    assert json.loads(cli(*train, "--json")[1]) == result
    assert "was made with seed=0 (not 1)" in cli(*train, "seed=1")[2]
    packed(tiny_source, s3 / "datasets/tiny", max_side=20, replace=True)
    assert "another dataset" in cli(*train)[2]
    assert "has changed since" in cli("eval", "a")[2]

    stored = [(files.folder / entry.path).read() for entry in files.folder.walk()]
    stored += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in [*stored, resumed.encode()])


@pytest.mark.slow
def test_a_segmentation_run_is_scored_later_and_writes_masks(tiny_voc, tiny_backbone, tmp_path, cli):
    train = ("train", "ltg_voc", "--data", tiny_voc.location, "--name", "s", "--json")
    train += tuple(as_settings(SMALL_LTG | {"backbone": tiny_backbone}))
    assert "miou" not in json.loads(cli(*train, "--no-score")[1])
    status, output, _ = cli("eval", "s", "--masks", "masks", "test_scales=1")
    assert (status, len(os.listdir("masks"))) == (0, 5)
    assert "cam_miou" in output
    assert "holds the results of `eval` (masks" in cli("eval", "s", "--pseudo-labels", "masks")[2]

    result = json.loads(cli(*train)[1])
    client, (tracked,) = tracked_runs()
    table = json.loads(Path(client.download_artifacts(tracked.info.run_id, "per_class.json", tmp_path)).read_text())
    assert (tracked.data.metrics["miou"], tracked.data.metrics["parameters"]) == (
        result["miou"],
        result["cost"]["parameters"],
    )
    assert (table["columns"], len(table["data"])) == (["class", "iou", "cam_iou"], 21)
    assert len(client.list_artifacts(tracked.info.run_id, "pictures")) == 5


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head started in the project's folder, by a user with an empty home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    try:
        head = json.loads(run_wslab("cluster", "up", "--port", free_port(), "--json", cwd=ROOT).stdout)
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", head["dashboard"])
        yield head
    finally:
        run_wslab("cluster", "down")


def submit(*arguments):
    ray = os.path.join(sysconfig.get_path("scripts"), "ray")
    return subprocess.run([ray, "job", "submit", *arguments], cwd=ROOT, capture_output=True, text=True, timeout=400)


@pytest.mark.slow
def test_jobs_run_on_a_local_cluster_and_show_in_the_ui(
    cluster, browser, tiny_source, tiny_dataset, tiny_backbone, tmp_path
):
    literal = submit("jobs/trilite_imagenet.py")
    assert f"There is no dataset at {cluster['workspace']}/datasets/imagenet" in literal.stdout

    assert (
        json.loads(run_wslab("pack", tiny_source, "imagenet", "--json").stdout)["digest"]
        == tiny_dataset.manifest.digest
    )
    settings = as_settings(SMALL | {"backbone": tiny_backbone, "epochs": 2, "workers": 2})
    job = submit("--working-dir", ".", "--", "python", "jobs/trilite_imagenet.py", "--name", "short", *settings)
    assert job.returncode == 0, job.stdout + job.stderr
    assert "alpha is 1.5" in job.stdout
    assert "gt_loc_max" in job.stdout

    shard = next((tmp_path / "workspace/datasets/imagenet").glob("train-*.tar"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")
    failed = subprocess.run(
        command("train", "trilite", "--data", "imagenet", *settings), capture_output=True, text=True
    )
    assert (failed.returncode, "Traceback" in failed.stderr) == (2, False)
    assert shard.name in failed.stderr.splitlines()[-1]

    head = running_head().process()
    family, bystander = [head, *head.children(recursive=True)], psutil.Popen(["sleep", "300"])
    assert json.loads(run_wslab("cluster", "down", "--json").stdout) == {"stopped": True}
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert bystander.poll() is None
    bystander.kill()

    statuses = {found.info.status: found for found in tracked_runs()[1]}
    assert set(statuses) == {"FINISHED", "FAILED"}
    look_at_the_ui(browser, statuses["FINISHED"].info.run_id)


def look_at_the_ui(browser, run_id):
    from playwright.sync_api import expect

    ui = psutil.Popen(command("ui", "--port", free_port(), "--no-browser", "--json"), stdout=subprocess.PIPE)
    try:
        url = json.loads(ui.stdout.readline())["url"].partition("?")[0]
        sockets = [c for p in ui.children(recursive=True) for c in p.net_connections() if c.status == "LISTEN"]
        assert {listener.laddr.ip for listener in sockets} == {"127.0.0.1"}
        with browser() as page:
            page.goto(f"{url}/{run_id}/model-metrics", timeout=90_000)
            page.get_by_placeholder("Search metric charts").fill("loss", timeout=90_000)
            expect(page.get_by_text("loss_background").first).to_be_visible(timeout=90_000)
            page.goto(f"{url}/{run_id}/artifacts/pictures/test-0.png")
            expect(page.locator("img[src^='blob:'], img[src^='data:image/png']").first).to_be_visible(timeout=60_000)
    finally:
        end_tree(ui)


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_with_only_loopback_and_tries_no_other_address(tmp_path):
    isolate = ["unshare", "--net", "--map-root-user"]
    if not all(map(shutil.which, ("unshare", "strace", "ip"))) or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs unshare, strace, ip, and the right to make a network namespace")
    backbone.describe("dinov2")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,sendmmsg", "-o", tmp_path / "trace"]
    done = subprocess.run(
        [*isolate, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *trace, *command("demo", "--json")],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)

    assert "synthetic" in done.stderr
    assert "2 workers" in done.stderr
    assert result["gt_loc"] >= 80
    assert len(os.listdir(result["pictures"])) == 8
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
