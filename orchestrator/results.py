"""What the Python API returns. `as_dict` gives what the command prints with `--json`."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from data_prep.errors import UserError


@dataclass(frozen=True)
class Result:
    details: dict[str, Any] = field(repr=False)
    """The rest of the command's JSON."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        names = {item.name for item in fields(cls)}
        return cls({k: v for k, v in values.items() if k not in names}, **{k: values[k] for k in names & set(values)})

    def as_dict(self) -> dict[str, Any]:
        values = asdict(self)
        details: dict[str, Any] = values.pop("details")
        return values | details


@dataclass(frozen=True)
class PackResult(Result):
    dataset: str
    """Its address, which `train` takes."""
    layout: str
    digest: str
    classes: list[str] = field(repr=False)
    splits: dict[str, dict[str, Any]] = field(repr=False)
    """Each one's `role`, `samples`, `with_boxes`, `with_masks` and `class_counts`."""
    skipped: list[dict[str, str]] = field(repr=False)
    notes: list[str]


@dataclass(frozen=True, repr=False)
class Figures(Result):
    @property
    def scores(self) -> dict[str, float]:
        """By metric, such as `gt_loc` or `miou`. Empty if the run was not scored."""
        return {name: self.details[name] for name in self.intervals}

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each score's 95% interval."""
        return {name: (low, high) for name, (low, high) in self.details.get("intervals", {}).items()}


@dataclass(frozen=True, repr=False)
class Scored(Figures):
    run: str
    """Its name, which `evaluate` and `Predictor.of` take."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(run={self.run!r}, scores={self.scores})"


@dataclass(frozen=True, repr=False)
class TrainResult(Scored):
    folder: str
    pictures: str | None
    mlflow_run: str


@dataclass(frozen=True, repr=False)
class EvalResult(Scored):
    dataset: str
    split: str


@dataclass(frozen=True)
class SweepResult(Result):
    sweep: str
    state: Literal["finished", "failed", "interrupted"]
    summary: str
    folder: str
    """Of its tables and plots."""
    mlflow_run: str
    rows: list[dict[str, Any]] = field(repr=False)
    """For each setting, the best first if they are ranked: `settings`, `scores`, `select`, `rank` and `trials`."""


class SweepFailed(UserError):
    """Some trials failed. `result` has the table of the others."""

    result: SweepResult


class SweepInterrupted(KeyboardInterrupt):
    """`result` has the table so far."""

    result: SweepResult


@dataclass(frozen=True)
class PredictResult(Result):
    run: str
    out: str
    files: list[str]
    """What was written in `out`."""
    photos: int
    objects: int
    too_faint: int
    """Objects that were left out, as they score under `min_score`."""
    empty: int
    """Photos with no object."""
    skipped: list[dict[str, str]] = field(repr=False)
    """Each unreadable `photo`, with its `cause`."""


@dataclass(frozen=True)
class LabelResult(PredictResult):
    recipe: str
    corrected: int
    """Photos whose labels are the user's."""
    mlflow_run: str
    likely_wrong_tags: list[dict[str, str | None]] = field(repr=False)
    """Each such `photo`, its `tag`, and what it `looks_like`."""
    evidence: dict[str, str] = field(repr=False)
    """For each class, what `detect` took it as: "subject", "detail", or "unclear", which is treated as a subject."""
    doubtful_classes: list[dict[str, str]]
    """Those whose labels should not be trusted: each one's `name`, the `cause`, and a `remedy`."""
    notes: list[str]


@dataclass(frozen=True, repr=False)
class ObjectScores(Figures):
    photos: int
    objects: int
    true_objects: int
    per_class: list[dict[str, Any]]
    """Each one's name as `class`, its figures, and their `intervals`."""
    notes: list[str]

    def __repr__(self) -> str:
        return f"ObjectScores({self.scores})"


@dataclass(frozen=True)
class Plan(Result):
    """What a command would do."""

    name: str
    recipe: str
    settings: dict[str, Any] = field(repr=False)
    steps: int
    workers: int
    device: str
    cache_bytes: int
    new_cache_bytes: int


@dataclass(frozen=True)
class ExportResult(Result):
    file: str
    classes: list[str] = field(repr=False)
    preprocessing: dict[str, Any]
