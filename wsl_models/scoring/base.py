"""What a way of scoring offers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from data_prep.dataset.manifest import SplitInfo
from data_prep.dataset.reader import Split
from data_prep.storage import Location
from wsl_models.context import RunContext


class Outputs(NamedTuple):
    """Folders for what scoring can write."""

    pictures: Location | None = None
    masks: Location | None = None
    pseudo_labels: Location | None = None
    maps: Location | None = None
    """For what is scored: a foreground map, or a mask, for each image."""


NO_OUTPUTS = Outputs()


class Scorer(NamedTuple):
    score: Callable[[Any, RunContext, Split, Outputs], dict[str, Any]]
    """Scores a pipeline on every image once, over all workers."""
    metrics: Callable[[SplitInfo], list[str]]
    """Those that a split's annotations allow trials to be ranked by, the default first."""
