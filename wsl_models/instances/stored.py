"""Proposals in a file, so that SAM looks at a photo once however often its objects are chosen."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsl_models.instances.proposals import Proposal

STEPS = 16
"""To a logit. Only those near 0 matter."""


class Shortlist(NamedTuple):
    """All that a round of corrections needs of SAM's work on a photo. Its proposals have no cover."""

    proposals: list[Proposal]
    chances: dict[int, NDArray[np.float64]]
    """For each class that is there, each proposal's of being its object. It is 0 for one that is no candidate."""
    certainties: dict[int, float]
    """That the photo has each class at all."""


def dumps(proposals: Sequence[Proposal], **more: Any) -> bytes:
    flat = np.concatenate([one.logits.ravel() for one in proposals] or [np.empty(0, np.float32)])
    np.savez_compressed(
        file := io.BytesIO(),
        logits=(STEPS * flat).round().clip(-127, 127).astype(np.int8),
        shapes=[one.logits.shape for one in proposals],
        windows=[one.window for one in proposals],
        boxes=[one.box for one in proposals],
        covers=np.array([one.cover for one in proposals], np.float16),
        numbers=[one[4:] for one in proposals],
        **more,
    )
    return file.getvalue()


def _proposals(stored: Mapping[str, Any]) -> list[Proposal]:
    flat, at, proposals = stored["logits"].astype(np.float32) / STEPS, 0, []
    columns = (stored[name] for name in ("shapes", "windows", "boxes", "covers", "numbers"))
    for shape, window, box, cover, numbers in zip(*columns, strict=True):
        logits = flat[at : (at := at + shape.prod())].reshape(shape)
        proposals.append(Proposal(logits, window, box, cover.astype(np.float32), *numbers.tolist()))
    return proposals


def loads(data: bytes) -> list[Proposal]:
    with np.load(io.BytesIO(data)) as stored:
        return _proposals(stored)


def dump_shortlist(shortlist: Shortlist) -> bytes:
    proposals, chances, certainties = shortlist
    return dumps(
        proposals, labels=list(chances), chances=list(chances.values()), certainties=list(certainties.values())
    )


def load_shortlist(data: bytes) -> Shortlist:
    with np.load(io.BytesIO(data)) as stored:
        labels = stored["labels"].tolist()
        chances, certainties = (dict(zip(labels, stored[name], strict=True)) for name in ("chances", "certainties"))
        return Shortlist(_proposals(stored), chances, {label: float(value) for label, value in certainties.items()})
