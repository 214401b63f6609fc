"""Proposals and their cues in a file, so that SAM looks at a photo once, however often its objects are chosen."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wsl_models.instances.cues import Candidates, Cues
from wsl_models.instances.evidence import PIXELS_A_PATCH, Map, resampled
from wsl_models.instances.proposals import Proposal

STEPS = 16
"""To a logit. Only those near 0 matter."""


class Weighed(NamedTuple):
    """A class's candidates in one photo."""

    label: int
    certainty: float
    """That the photo has the class at all."""
    fine: Map | None
    """Of a subject: the map whose pixels its objects share out."""
    candidates: Candidates


class Shortlist(NamedTuple):
    """All that a photo's objects are chosen from. Once it is stored, a proposal's cover is by patch."""

    proposals: list[Proposal]
    """SAM's, whether or not they could be of any class."""
    classes: list[Weighed]


def _zipped(arrays: Mapping[str, Any]) -> bytes:
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _arrays(proposals: Sequence[Proposal]) -> dict[str, Any]:
    flat = np.concatenate([one.logits.ravel() for one in proposals] or [np.empty(0, np.float32)])
    return {
        "logits": (STEPS * flat).round().clip(-127, 127).astype(np.int8),
        "shapes": [one.logits.shape for one in proposals],
        "windows": [one.window for one in proposals],
        "boxes": [one.box for one in proposals],
        "covers": np.array([one.cover for one in proposals], np.float16),
        "numbers": [one[4:] for one in proposals],
    }


def _proposals(stored: Mapping[str, Any]) -> list[Proposal]:
    flat, at, proposals = stored["logits"].astype(np.float32) / STEPS, 0, []
    columns = (stored[name] for name in ("shapes", "windows", "boxes", "covers", "numbers"))
    for shape, window, box, cover, numbers in zip(*columns, strict=True):
        logits = flat[at : (at := at + shape.prod())].reshape(shape)
        proposals.append(Proposal(logits, window, box, cover.astype(np.float32), *numbers.tolist()))
    return proposals


def dumps(proposals: Sequence[Proposal]) -> bytes:
    return _zipped(_arrays(proposals))


def loads(data: bytes) -> list[Proposal]:
    with np.load(io.BytesIO(data)) as stored:
        return _proposals(stored)


def _by_patch(one: Proposal) -> Proposal:
    rows, columns = (side // PIXELS_A_PATCH for side in one.cover.shape)
    return one._replace(cover=resampled(one.cover, (columns, rows)))


def dump_shortlist(shortlist: Shortlist) -> bytes:
    each = [shortlist.proposals, *(weighed.candidates.proposals for weighed in shortlist.classes)]
    distinct = {id(one): one for some in each for one in some}
    places, arrays = {key: at for at, key in enumerate(distinct)}, _arrays(list(map(_by_patch, distinct.values())))
    for label, certainty, fine, candidates in shortlist.classes:
        arrays[f"certainty{label}"] = certainty
        arrays[f"fine{label}"] = np.empty(0) if fine is None else (255 * fine).round().clip(0, 255).astype(np.uint8)
        arrays[f"places{label}"] = [places[id(one)] for one in candidates.proposals]
        arrays[f"cues{label}"] = np.array(candidates.cues, np.float32)
        arrays[f"within{label}"] = candidates.within_MM.astype(np.float16)
        arrays[f"forms{label}"] = candidates.forms_M4
    return _zipped(arrays | {"labels": [one.label for one in shortlist.classes], "count": len(shortlist.proposals)})


def load_shortlist(data: bytes) -> Shortlist:
    with np.load(io.BytesIO(data)) as stored:
        proposals = _proposals(stored)

        def weighed(label: int) -> Weighed:
            names = "certainty", "fine", "places", "cues", "within", "forms"
            certainty, fine, places, cues, within_MM, forms_M4 = (stored[f"{name}{label}"] for name in names)
            own, no_looks = [proposals[at] for at in places], np.empty((len(places), 0), np.float32)
            candidates = Candidates(own, Cues(*cues), within_MM.astype(np.float32), forms_M4, no_looks)
            return Weighed(label, float(certainty), fine / np.float32(255) if fine.size else None, candidates)

        return Shortlist(proposals[: stored["count"]], list(map(weighed, stored["labels"].tolist())))
