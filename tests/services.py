"""Servers that tests start on loopback: a Ray cluster of several nodes, MLflow, and a proxy that can fail."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import psutil

from orchestrator.cluster import LOOPBACK, daemon_environment, end_tree, free_port, is_listening
from tests.helpers import until


@contextlib.contextmanager
def running(command, log, environment=None):
    with log.open("wb") as output:
        process = psutil.Popen(
            list(map(str, command)), env=os.environ | (environment or {}), stdout=output, stderr=subprocess.STDOUT
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            end_tree(process)


# `ray start` adds no node to a cluster that is kept to loopback, so this does as Ray's own test clusters do.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

address, head = sys.argv[1], sys.argv[2] == "head"
where = {"gcs_server_port": int(address.split(":")[1])} if head else {"gcs_address": address}
ports = dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0)
sizes = {"num_cpus": int(not head), "object_store_memory": 10**8}
node = Node(RayParams(node_ip_address="127.0.0.1", include_dashboard=False, **where, **ports, **sizes), head=head)
print("The node is up", flush=True)
signal.pause()
"""


@contextlib.contextmanager
def ray_node(log, address, kind, prefix=()):
    """A `head` has no CPU, and a `worker` has one."""
    with running([*prefix, sys.executable, "-c", NODE, address, kind], log, daemon_environment()) as process:
        until(lambda: b"The node is up" in log.read_bytes(), process)
        yield process


@contextlib.contextmanager
def mlflow_server(folder):
    folder.mkdir()
    command = [sys.executable, "-m", "mlflow", "server", f"--host={LOOPBACK}", f"--port={(port := free_port())}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{folder}/db", f"--artifacts-destination={folder}/files"]
    quiet = dict.fromkeys(("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY"), "false")
    with running(command, folder / "log", quiet) as process:
        yield f"http://{LOOPBACK}:{port}", lambda: until(lambda: is_listening(port), process)


class Proxy:
    """Passes connections on to a server. It can go away, or stall in the middle of a request that has certain bytes."""

    def __init__(self, url):
        self.target, self.port, self.sockets = urlsplit(url).port, free_port(), []
        self.stall_at, self.stalled = None, threading.Event()
        self.come_back()

    def come_back(self):
        self.listener = socket.create_server((LOOPBACK, self.port))
        threading.Thread(target=self._accept, args=(self.listener,), daemon=True).start()

    def go_away(self):
        for open_socket in (self.listener, *self.sockets):
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
            open_socket.close()
        self.sockets.clear()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection((LOOPBACK, self.target))]
                self.sockets += ends
                for source, sink in (ends, ends[::-1]):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(source, sink), daemon=True).start()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.stall_at and self.stall_at in data:
                    self.stall_at = None
                    sink.sendall(data[: len(data) // 2])
                    self.stalled.set()
                    while source.recv(1 << 16):
                        pass
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
