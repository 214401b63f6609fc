"""The events of work on a cluster, and the queue that brings a worker's events to the process that started it."""

import time
from dataclasses import dataclass
from typing import Any

from data_prep.errors import Stopped
from data_prep.events import Event, Metrics, Progress, Reporter

PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class Waiting(Event):
    """Until the next progress."""

    what: str

    def __str__(self) -> str:
        return f"Waiting for {self.what}"


@dataclass(frozen=True)
class MlflowLink(Event):
    url: str
    name: str
    """Of the run or the sweep."""

    def __str__(self) -> str:
        return f"MLflow: {self.url}"


class Started(Event):
    """A worker or a trial is running."""


@dataclass(frozen=True)
class Finished(Event):
    result: Any


@dataclass(frozen=True)
class Failed(Event):
    error: BaseException


def throttled(report: Reporter, seconds: float = PROGRESS_SECONDS) -> Reporter:
    """Passes on every event but progress that comes sooner than this after the last."""
    title, sent = "", 0.0

    def forward(event: Event) -> None:
        nonlocal title, sent
        if isinstance(event, Progress):
            if event.title == title and 0 < event.done < event.total and time.monotonic() - sent < seconds:
                return
            title, sent = event.title, time.monotonic()
        report(event)

    return forward


class _Store:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.stopping = False

    def put(self, *events: Event) -> bool:
        self.events += events
        return self.stopping

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def stop(self) -> None:
        self.stopping = True


class EventQueue:
    """A reporter for any process of the cluster. It lives on its maker's node, so it outlasts any other."""

    def __init__(self) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._actor = ray.remote(_Store).options(num_cpus=0, scheduling_strategy=here).remote()

    def _call(self, method: str, *arguments: Any) -> Any:
        import ray

        return ray.get(getattr(self._actor, method).remote(*arguments))

    def __call__(self, event: Event) -> None:
        if isinstance(event, Metrics):
            self._actor.put.remote(event)
        elif self._call("put", event) and isinstance(event, Progress):
            raise Stopped

    def take(self) -> list[Event]:
        return list(self._call("take"))

    def stop(self) -> None:
        self._call("stop")

    def is_stopping(self) -> bool:
        return bool(self._call("put"))
