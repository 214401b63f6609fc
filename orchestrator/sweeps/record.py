"""sweep.json: a sweep's definition, and where each of its trials stands. Each trial is an ordinary run."""

import uuid
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from data_prep.events import Event
from data_prep.serialization import read_versioned
from data_prep.storage import Location
from orchestrator.runs.results import require_same
from orchestrator.sweeps.space import Point

FORMAT_VERSION = 1
FILE = "sweep.json"


@dataclass(frozen=True)
class Rung(Event):
    """A trial's select score, after some quarters of its training."""

    quarter: int
    score: float


class Trial(BaseModel):
    run: str
    title: str
    """What differs from the other trials."""
    point: Point
    seed: str
    state: Literal["waiting", "finished", "cut", "failed"] = "waiting"
    """ASHA has `cut` a trial that it ended early."""
    rungs: dict[int, float] = {}
    """The select score after each quarter of training at which ASHA looked."""
    select: float | None = None
    error: str | None = None

    @property
    def over(self) -> bool:
        return self.state in ("finished", "cut")


class SweepRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    definition: dict[str, Any]
    metric: str | None
    """The select split's score that trials are ranked by."""
    trials: list[Trial] = []

    @classmethod
    def load(cls, folder: Location) -> SweepRecord:
        return cls.model_validate(read_versioned(folder / FILE, FORMAT_VERSION))

    @classmethod
    def find_or_new(cls, folder: Location, definition: dict[str, Any], metric: str | None) -> SweepRecord:
        if not (folder / FILE).exists():
            return cls(id=uuid.uuid4().hex, definition=definition, metric=metric)
        old = cls.load(folder)
        before, now = old.definition | {"metric": old.metric}, definition | {"metric": metric}
        require_same(f"The sweep {folder.name!r}", before, now)
        return old

    def save(self, folder: Location) -> None:
        (folder / FILE).write(self.model_dump_json(indent=1).encode())

    def by_point(self) -> list[list[Trial]]:
        groups: dict[tuple[str, ...], list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(tuple(trial.point.values()), []).append(trial)
        return list(groups.values())
