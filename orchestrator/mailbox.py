"""Reports from Ray's workers to the process that started them, and requests to stop the other way."""

import time
from collections.abc import Mapping
from typing import Any

from data_prep.errors import Stopped
from orchestrator.ray_session import on_this_node

PROGRESS_SECONDS = 0.25
EVERYONE = "*"
Event = tuple[str, str, tuple[Any, ...]]
"""Its sender, its kind, and its values."""


class _Box:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.stopped: set[str] = set()

    def put(self, event: Event) -> bool:
        self.events.append(event)
        return not self.stopped.isdisjoint((event[0], EVERYONE))

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def stop(self, sender: str) -> None:
        self.stopped.add(sender)


class Mailbox:
    """It lives on the starting process's node, so it outlasts any other."""

    def __init__(self) -> None:
        import ray

        self.actor = ray.remote(_Box).options(num_cpus=0, scheduling_strategy=on_this_node()).remote()

    def _call(self, method: str, *arguments: Any) -> Any:
        import ray

        return ray.get(getattr(self.actor, method).remote(*arguments))

    def put(self, sender: str, kind: str, *values: Any) -> bool:
        """Returns whether the sender is asked to stop."""
        return bool(self._call("put", (sender, kind, values)))

    def take(self) -> list[Event]:
        return list(self._call("take"))

    def stop(self, sender: str = EVERYONE) -> None:
        self._call("stop", sender)


class Relay:
    """A reporter at the far end of a mailbox."""

    def __init__(self, mailbox: Mailbox, sender: str) -> None:
        self.mailbox, self.sender, self.stage, self.sent = mailbox, sender, "", 0.0

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self.stage or done in (0, total) or time.monotonic() - self.sent > PROGRESS_SECONDS:
            self.stage, self.sent = stage, time.monotonic()
            if self.mailbox.put(self.sender, "progress", stage, done, total):
                raise Stopped

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        self.mailbox.actor.put.remote((self.sender, "metrics", (step, dict(values))))

    def note(self, text: str) -> None:
        self.mailbox.put(self.sender, "note", text)
