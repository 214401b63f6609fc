"""Servers that tests start on loopback: a Ray cluster of several nodes, and a proxy that can fail."""

import contextlib
import os
import socket
import threading
from urllib.parse import urlsplit

from benchmarks.services import node_command, running, until
from orchestrator.compute.cluster import LOOPBACK, daemon_environment, free_port, loopback_only


def isolated_environment(folder):
    return loopback_only() | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "WSLAB_CACHE_DIR": str(folder / ".cache"),
        "XDG_STATE_HOME": str(folder / ".state"),
        "WSLAB_WORKSPACE": str(folder / "workspace"),
    }


@contextlib.contextmanager
def ray_node(log, address, kind, prefix=(), gpus=0):
    """A `head` has no CPU, and a `worker` has one."""
    command = [*prefix, *node_command(address, kind, int(kind != "head"), gpus)]
    with running(command, log, daemon_environment()) as process:
        until(lambda: b"The node is up" in log.read_bytes(), process)
        yield process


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

    @contextlib.contextmanager
    def away(self):
        self.go_away()
        try:
            yield
        finally:
            self.come_back()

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
