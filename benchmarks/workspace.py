"""Time the daily commands in a workspace of many runs. They are copies of one tiny run, each with its MLflow run.

python -m benchmarks.workspace [RUNS]
"""

import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import wslab
from benchmarks.sources import save_tiny_backbone
from benchmarks.timing import print_markdown, processor, run_wslab, seconds_of
from orchestrator.compute.cluster import free_port
from orchestrator.compute.job_queue.client import jobs_address
from orchestrator.tracking.store import RUN_TAG, open_store
from orchestrator.workspace import VARIABLE, Workspace

SETTINGS = ("backbone=backbone", "crop=32", "test_size=32", "steps=2")
COMMANDS = (
    "--version",
    "ls",
    "compare * --format latex",
    "compare run-1 run-2",
    "train trilite --data demo --config workspace/runs/first/config.yaml --dry-run",
    "train trilite --data demo --config workspace/runs/first/config.yaml seed=1",
    "eval workspace/runs/run-1 --maps maps --save saved",
    "score --data demo --maps maps --save theirs",
    "export run-1 --out model.onnx",
    "doctor",
    "rm run-0 --yes",
    "rm run-1?? --caches --yes",
)
ON_A_CLUSTER = (
    f"cluster up --port {free_port()}",
    "submit train trilite --data demo --config workspace/runs/first/config.yaml seed=2",
    "jobs",
)


def fill(runs: int) -> None:
    save_tiny_backbone(Path("backbone"), embed_dim=32, depth=1, num_heads=2, patch_size=8, img_size=32)
    wslab.pack(wslab.draw_demo("photos"), "demo", quiet=True)
    first = wslab.train("trilite", "demo", dict(one.split("=") for one in SETTINGS), name="first", quiet=True).folder
    client, experiment = open_store(Workspace.at())
    for number in range(runs - 1):
        file = Path(shutil.copytree(first, f"workspace/runs/run-{number}", copy_function=os.link), "run.json")
        stored = json.loads(file.read_text()) | {"id": uuid.uuid4().hex}
        stored["config"] |= {"alpha": number // 3, "seed": number % 3}
        file.unlink()
        file.write_text(json.dumps(stored))
        client.create_run(experiment, tags={RUN_TAG: stored["id"]})


def _timed(commands: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((f"`{command}`", f"{run_wslab(*command.split()).seconds:.2f}") for command in commands)


def _in_python() -> Iterator[tuple[str, str]]:
    """With torch already imported."""
    photo, predictor = next(Path("photos").rglob("*.jpg")), wslab.Predictor.of("first")
    calls: dict[str, Callable[[], object]] = {
        "Predictor.of(run)(photo)": lambda: wslab.Predictor.of("first")(photo),
        "predictor(photo)": lambda: predictor(photo),
        "wslab.evaluate(run)": lambda: wslab.evaluate("first", quiet=True),
    }
    return ((f"`{name}`", f"{seconds_of(call)[0]:.2f}") for name, call in calls.items())


def rows() -> Iterator[tuple[str, str]]:
    yield from _timed(COMMANDS)
    yield from _in_python()
    try:
        yield from _timed(ON_A_CLUSTER)
    finally:
        run_wslab("cluster", "down")


def main() -> None:
    if jobs_address():
        raise SystemExit("This starts a cluster of its own. Run `wslab cluster down`, and unset Ray's addresses.")
    print(processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ[VARIABLE] = "workspace"
        fill(int(sys.argv[1]) if sys.argv[1:] else 1000)
        print_markdown(("Command", "Seconds"), rows())


if __name__ == "__main__":
    main()
