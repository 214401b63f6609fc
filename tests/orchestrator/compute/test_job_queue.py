"""`submit` and `jobs`, on a local cluster that has room for one job at a time."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.services import until
from data_prep.parallel import core_count
from data_prep.storage import locate
from orchestrator.compute.cluster import free_port
from tests.helpers import command, own_method_example, run_wslab, tracked_runs, write
from wsl_models.run import RunFiles


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    try:
        run_wslab("cluster", "up", "--port", free_port())
        yield lambda *arguments: json.loads(run_wslab(*arguments, "--json").stdout)
    finally:
        run_wslab("cluster", "down")


@pytest.mark.slow
def test_jobs_wait_their_turn_and_one_is_stopped_at_a_checkpoint(queue, tiny_dataset, small, tmp_path, monkeypatch):
    (tmp_path / "my data; $HOME").symlink_to(str(tiny_dataset.location))
    common = ("trilite", "--data", "./my data; $HOME", *small, "workers=1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://user:a-secret@127.0.0.1:1")

    def states():
        return {job["job"]: job for job in queue("jobs")["jobs"]}

    too_big = subprocess.run(command("submit", "train", *common[:-1], "workers=999"), capture_output=True, text=True)
    assert (too_big.returncode, f"needs 999 CPUs, and Ray has {core_count()}" in too_big.stderr) == (2, True)

    endless = queue("submit", "train", *common, "--name", "endless", "steps=9999999", "checkpoint_seconds=9999")["id"]
    assert until(lambda: re.search("Training: 0/|Error|wslab: ", queue("jobs", "logs", endless)["log"]))[0][0] == "T"
    queued = [queue("submit", "train", *common, "--name", name, "steps=5")["id"] for name in "ab"]
    write(tmp_path, {"own/sparse.py": own_method_example(), "grid.yaml": "steps: 5\nsparsity: [1, 2]"})
    queued.append(
        queue("submit", "sweep", "own/sparse.py:Sparse", *common[1:], "--config", "grid.yaml", "--name", "c")["id"]
    )
    shutil.rmtree("own"), (tmp_path / "grid.yaml").unlink()  # The job has its own copies.
    until(lambda: "Free now: 0 CPUs" in (states()["train a"]["waiting_for"] or ""))
    first = states()["train endless"]
    assert (first["state"], first["progress"][:9]) == ("running", "Training:")
    assert (first["run"], 0 < first["seconds"] < 600) == ("endless", True)
    assert "/#/experiments/" in first["mlflow"]

    assert queue("jobs", "stop", endless)["state"] == "stopped"
    assert RunFiles(locate("workspace/runs/endless")).checkpoint.load()[1]["step"] > 0
    for job in queued:
        assert "gt_loc" in run_wslab("jobs", "logs", job, "--follow").stdout
    until(lambda: [job["state"] for job in states().values()] == ["stopped", *["succeeded"] * 3], seconds=30)
    statuses = {found.info.run_name: found.info.status for found in tracked_runs()[1]}
    assert statuses == {"endless": "KILLED"} | dict.fromkeys(["a", "b", "c", "sparsity=1", "sparsity=2"], "FINISHED")
    listing = "from orchestrator.compute.job_queue.client import JobQueue; print(JobQueue().client.list_jobs())"
    stored = subprocess.check_output([sys.executable, "-c", listing], text=True)
    assert ("WSLAB_WORKSPACE" in stored, "a-secret" in stored) == (True, False)
