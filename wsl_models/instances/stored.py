"""Proposals in a file, so that SAM looks at a photo once though its objects are chosen twice."""

import io
from collections.abc import Sequence

import numpy as np

from wsl_models.instances.proposals import Proposal

STEPS = 16
"""To a logit. Only those near 0 matter."""


def dumps(proposals: Sequence[Proposal]) -> bytes:
    flat = np.concatenate([one.logits.ravel() for one in proposals] or [np.empty(0, np.float32)])
    np.savez_compressed(
        file := io.BytesIO(),
        logits=(STEPS * flat).round().clip(-127, 127).astype(np.int8),
        shapes=[one.logits.shape for one in proposals],
        windows=[one.window for one in proposals],
        boxes=[one.box for one in proposals],
        covers=np.array([one.cover for one in proposals], np.float16),
        numbers=[one[4:] for one in proposals],
    )
    return file.getvalue()


def loads(data: bytes) -> list[Proposal]:
    with np.load(io.BytesIO(data)) as stored:
        flat, at, proposals = stored["logits"].astype(np.float32) / STEPS, 0, []
        columns = (stored[name] for name in ("shapes", "windows", "boxes", "covers", "numbers"))
        for shape, window, box, cover, numbers in zip(*columns, strict=True):
            logits = flat[at : (at := at + shape.prod())].reshape(shape)
            proposals.append(Proposal(logits, window, box, cover.astype(np.float32), *numbers.tolist()))
    return proposals
