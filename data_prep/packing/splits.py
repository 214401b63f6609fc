"""Making splits where the source has none, and giving each split its role."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from data_prep.dataset.manifest import Role
from data_prep.errors import UserError
from data_prep.sources.sample import Sample

HELD_OUT = 0.2
_KINDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
    "select": "select",
}  # fmt: skip

Hashes = Callable[[Sequence[Sample]], list[bytes]]
"""A hash of each sample's image file."""


def kind_of(name: str) -> str | None:
    """`train`, `val`, `test` or `select`, if the name is a usual one for such a split."""
    return _KINDS.get(name.strip().lower())


def split_in(name: str) -> str | None:
    """The first word that is such a name, as in `training_set`, `val2017` or `images/test`."""
    return next(filter(kind_of, re.findall(r"[a-z]+", re.sub(r"(?i)(set|data)\b", " ", name).lower())), None)


def hold_out(
    samples: Sequence[Sample], hashes: Sequence[bytes], fraction: float, salt: str, before: Mapping[str, bool]
) -> list[bool]:
    """Which samples to hold out.

    An image's own bytes decide, so adding photos moves no other, and exact duplicates stay together. Only where
    that leaves a class with under half or over one and a half times its share are the nearest cases moved.
    `before` has the earlier choices by key, which stand.
    """
    groups = defaultdict(list)
    for sample, content in zip(samples, hashes, strict=True):
        groups[content].append(sample)
    frequency = Counter(tag for sample in samples for tag in sample.tags or ())
    strata = defaultdict(list)
    for content, group in groups.items():
        rarest = min(((frequency[tag], tag) for sample in group for tag in sample.tags or ()), default=None)
        strata[rarest].append(content)

    def draw(content: bytes) -> float:
        return int.from_bytes(hashlib.sha256(salt.encode() + content).digest()[:8]) / 2**64

    held = {content: before[s.key] for content, group in groups.items() for s in group if s.key in before}
    for stratum in strata.values():
        fewest = min(math.ceil(len(stratum) * fraction / 2), len(stratum) - 1)
        most = min(max(fewest, math.floor(len(stratum) * fraction * 1.5)), len(stratum) - 1)
        kept = sum(held.get(content, False) for content in stratum)
        free = sorted((draw(content), content) for content in stratum if content not in held)
        count = min(max(kept + sum(value < fraction for value, _ in free), fewest), most) - kept
        held.update((content, rank < count) for rank, (_, content) in enumerate(free))
    return [held[content] for content in hashes]


def make_splits(samples: list[Sample], hashes: Hashes, select: float | None, before: Mapping[str, str]) -> None:
    """Give every sample a split. `before` has each key's split in the dataset that is being replaced."""

    def carve(pool: list[Sample], name: str, fraction: float) -> None:
        earlier = {s.key: before[s.key] == name for s in pool if s.key in before} if name in before.values() else {}
        for sample, held in zip(pool, hold_out(pool, hashes(pool), fraction, name, earlier), strict=True):
            if held:
                sample.split = name

    unsplit = [sample for sample in samples if sample.split is None]
    has_held_out = any(sample.split and kind_of(sample.split) != "train" for sample in samples)
    for sample in unsplit:
        sample.split = "train"
    if unsplit and not has_held_out:
        carve(unsplit, "val", HELD_OUT)

    if select:
        roles = assign_roles(samples)
        if "select" in roles.values():
            raise UserError("The source already has a split to select with. Drop --select.")
        pools = ([s for s in samples if s.annotated and roles[str(s.split)] == role] for role in ("train", "score"))
        pool = next(filter(None, pools), None)
        if pool is None:
            raise UserError("--select takes images that have boxes or masks, and the source has none. Drop it.")
        carve(pool, "select", select)


def assign_roles(samples: Sequence[Sample]) -> dict[str, Role]:
    """The best annotated split is scored: `test` before `val`. A `val` as well annotated as `test` selects."""
    depth: dict[str, int] = defaultdict(int)
    for sample in samples:
        name = str(sample.split)
        depth[name] = max(depth[name], 2 if sample.annotated else 1 if sample.tags else 0)
    by_kind = {kind_of(name): name for name in sorted(depth, reverse=True)}
    roles: dict[str, Role] = dict.fromkeys(sorted(depth), "other")
    if "train" in by_kind:
        roles[by_kind["train"]] = "train"
    if "select" in by_kind:
        roles[by_kind["select"]] = "select"
    ranked = sorted(
        (name for name in roles if roles[name] == "other" and depth[name]),
        key=lambda name: (-depth[name], kind_of(name) != "test", kind_of(name) != "val"),
    )
    if ranked:
        roles[ranked[0]] = "score"
        val = by_kind.get("val")
        if val in ranked[1:] and depth[val] == depth[ranked[0]] and "select" not in by_kind:
            roles[val] = "select"
    return roles
