"""What the loop asks of a model, and what it tells whoever is watching."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor, nn

from wsl_models.training.batches import Batch, Batches

TRAINING = "Training"
"""The loop's stage, as a reporter is told it."""


class Learner(nn.Module):
    micro_batch: int | None = None
    """The most samples in one pass. Gradients accumulate over a worker's passes."""

    def start(self, batches: Batches) -> None:
        """Set initial weights from the training data. A resumed run skips this."""

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        raise NotImplementedError

    def rate_factor(self, step: int, steps: int) -> float:
        return 1

    def after_step(self, step: int) -> None:
        """Update what follows the weights, once `step` steps are done."""

    def predict(self, inputs: Tensor) -> Any:
        """Maps from images or tokens alone."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch. `loss` is the one minimised."""
        raise NotImplementedError


Model = TypeVar("Model", bound=Learner)


class Validation(NamedTuple):
    metrics: dict[str, float]
    branches: dict[str, float]
    """For each child module that keeps its own best epoch, the score to raise."""


class Reporter(Protocol):
    def progress(self, stage: str, done: int, total: int) -> None: ...
    def metrics(self, step: int, values: Mapping[str, float]) -> None: ...
    def note(self, text: str) -> None: ...


class Quiet:
    def progress(self, stage: str, done: int, total: int) -> None: ...
    def metrics(self, step: int, values: Mapping[str, float]) -> None: ...
    def note(self, text: str) -> None: ...
