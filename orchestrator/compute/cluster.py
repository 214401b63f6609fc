"""Ray on this machine, kept to loopback: the environment it needs, and a head that outlives the command."""

import contextlib
import json
import os
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from data_prep.errors import UserError
from data_prep.storage.local_copy import cache_folder
from orchestrator import USER_HOME, workspace
from orchestrator.compute import ray_internals
from orchestrator.workspace import Workspace

LOOPBACK = "127.0.0.1"
START_SECONDS = 120


def loopback_only() -> dict[str, str]:
    """Ray reads these when it is imported. Without them it listens on the machine's network address."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


def daemon_environment() -> dict[str, str]:
    """Ray's dashboard probes cloud metadata addresses unless its home has a bootstrap file, so it gets its own."""
    private, home = cache_folder() / "ray-home", Path.home()
    private.mkdir(parents=True, exist_ok=True)
    bootstrap = private / "ray_bootstrap_config.yaml"
    if not bootstrap.exists():
        bootstrap.write_text("{}\n")
    from_home = {
        "AWS_CONFIG_FILE": str(home / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / ".aws/credentials"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    priority = {"RAY_worker_niceness": "0"}  # At Ray's default, any busy program starves the workers.
    kept = {name: os.environ.get(name, default) for name, default in (from_home | priority).items()}
    return loopback_only() | kept | {"HOME": str(private), USER_HOME: str(home)}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@dataclass(frozen=True)
class Head:
    pid: int
    started: float
    """With the pid, this tells our process from a later one that was given its number."""
    address: str
    dashboard: str
    workspace: str

    def process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _record() -> Path:
    return cache_folder() / "cluster.json"


def running_head() -> Head | None:
    """The head that `up` started, if it is still alive."""
    try:
        head = Head(**json.loads(_record().read_text()))
    except FileNotFoundError:
        return None
    return head if head.process() else None


def cluster_address() -> str | None:
    head = running_head()
    return os.environ.get("RAY_ADDRESS") or (head.address if head else None)


def up(space: Workspace, dashboard_port: int, options: Sequence[str] = ()) -> Head:
    """Start a head in the current folder, where a bare `ray job submit jobs/x.py` will look for its script."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(_record().with_suffix(".lock")):
        if head := running_head():
            if head.workspace != str(space.root):
                raise UserError(f"A cluster is up with the workspace {head.workspace}. Run `wslab cluster down` first.")
            return head
        if is_listening(dashboard_port):
            raise UserError(f"Port {dashboard_port} is in use, perhaps by another Ray. Choose one with --port.")
        space.create()
        ray, port, log = ray_internals.COMMAND, free_port(), cache_folder() / "cluster.log"
        token = subprocess.run([*ray, "get-auth-token", "--generate"], capture_output=True, text=True, check=True)
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        environment |= daemon_environment() | {
            "RAY_AUTH_TOKEN": token.stdout.strip(),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            workspace.VARIABLE: str(space.root),
        }
        command = [*ray, "start", "--head", "--block", "--disable-usage-stats", f"--port={port}"]
        command += [f"--node-ip-address={LOOPBACK}", f"--dashboard-host={LOOPBACK}"]
        command += [f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}"]
        command += [f"--dashboard-port={dashboard_port}", "--min-worker-port=0", "--max-worker-port=0", *options]
        command += ["--num-gpus=0"] if sys.platform == "darwin" else []  # Ray would list Apple's.
        process = spawn(command, environment | {"PYTHONUNBUFFERED": "1"}, log, start_new_session=True)
        dashboard = f"http://{LOOPBACK}:{dashboard_port}"
        head = Head(process.pid, process.create_time(), f"{LOOPBACK}:{port}", dashboard, str(space.root))
        _record().write_text(json.dumps(asdict(head)))
        deadline = time.monotonic() + START_SECONDS
        while not (b"--block" in log.read_bytes() and is_listening(dashboard_port)):
            if process.poll() is not None or time.monotonic() > deadline:
                down()
                raise UserError(f"Ray did not start. Its output is in {log}.")
            time.sleep(0.2)
        return head


def down() -> bool:
    """Stop the head that `up` started, and its descendants. Returns whether there was one."""
    head = running_head()
    if head and (process := head.process()):
        end_tree(process)
        # Ray's own pointer to its latest cluster, which a plain `ray.init()` would go on trying.
        pointer = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray", "ray_current_cluster")
        if pointer.is_file() and pointer.read_text().strip() == head.address:
            pointer.unlink()
    _record().unlink(missing_ok=True)
    return head is not None


def spawn(command: Sequence[str], environment: dict[str, str], log: Path, **options: Any) -> psutil.Popen:
    with log.open("wb") as output:
        return psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)


def end_tree(process: psutil.Process) -> None:
    """Ask a process and those it started to end, then kill what is left of them."""
    alive = [process, *process.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for member in alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                end(member)
        alive = psutil.wait_procs(alive, timeout=4)[1]
