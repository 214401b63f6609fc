"""From a source's samples to the shards that will hold them. The same input gives the same plan on any machine."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from data_prep.dataset.index import image_hash
from data_prep.errors import BadFile, UserError
from data_prep.events import Progress, Reporter
from data_prep.limits import MAX_CLASSES, MAX_IMAGE_BYTES
from data_prep.masks import Read
from data_prep.packing.shards import ShardTask
from data_prep.packing.splits import kind_of
from data_prep.parallel import Mapper
from data_prep.sources.files import File, SourceFiles
from data_prep.sources.sample import Sample, Source
from data_prep.sources.tree import Tree, left_out, unpacking_hint
from data_prep.sources.words import listed
from data_prep.storage import Location

SHARD_SAMPLES = 1000
SHARD_BYTES = 256_000_000
SMALL_SHARD_SAMPLES = 100
MIN_SHARDS = 8
"""A small split is still cut into several shards, so that several cores pack it."""
NAMED = 30


def check_source(source: Source, tree: Tree) -> None:
    """Apply the limits, mark what is missing, and drop repeats of a line."""
    if len(source.classes) > MAX_CLASSES:
        raise UserError(f"The source has {len(source.classes):,} classes, over the limit of {MAX_CLASSES:,}.")
    if not source.samples:
        raise UserError(f"The layout at {tree.root} lists no image. Check the folder, or give --format.")
    unique: dict[tuple[str | None, str], Sample] = {}
    for sample in source.samples:
        if unique.setdefault((sample.split, sample.name), sample) != sample:
            raise UserError(f"{sample.name} is listed twice, with different annotations. Keep one.")
        for path in sample.files:
            what = "the file" if path == sample.image else f"its mask {path}"
            if path not in tree.files:
                sample.fault = sample.fault or f"{what} is missing"
            elif tree.files[path].size > MAX_IMAGE_BYTES:
                sample.fault = f"{what} is over the limit of {MAX_IMAGE_BYTES / 1e9:g} GB"
    source.samples = list(unique.values())


def require_each_split(samples: Sequence[Sample], tree: Tree) -> None:
    """A split with none of its images is one fault, with one cause. It is named before any image is packed."""
    present = {sample.split for sample in samples if sample.image in tree.files}
    for split, count in Counter(sample.split for sample in samples if sample.split not in present).items():
        if split is not None and count > 1:
            example = next(sample.image for sample in samples if sample.split == split)
            raise UserError(
                f"All {count:,} images of the split {split} are missing from {tree.root}, such as {example}. "
                f"{unpacking_hint(tree)}Add them, or add --skip-damaged to pack the other splits."
            )


def require_most(samples: Sequence[Sample], tree: Tree) -> None:
    """A few missing photos can be skipped. Where most are, the list is of other photos."""
    if len(missing := [sample.image for sample in samples if sample.image not in tree.files]) > len(samples) / 2:
        raise UserError(
            f"{len(missing):,} of the {len(samples):,} listed photos are not in {tree.root}, such as {missing[0]}. "
            f"{unpacking_hint(tree)}Give the folder that holds them, or list only those that it has."
        )


def what_was_read(source: Source, layout: str) -> str:
    counts = Counter(tag for sample in source.samples for tag in sample.tags or ())
    order = range(len(source.classes)) if len(source.classes) <= NAMED else [tag for tag, _ in counts.most_common()]
    classes = listed((f"{source.classes[tag].name} ({counts[tag]:,})" for tag in order), NAMED) or "none"
    if any(sample.tags is None for sample in source.samples):  # Their masks give the tags, as they are packed.
        classes = listed((entry.name for entry in source.classes), NAMED)
    untagged, origin = sum(sample.tags == () for sample in source.samples), source.origin or f"the {layout} layout"
    return f"Classes, from {origin}: {classes}. Photos: {len(source.samples):,}, of which {untagged:,} have no tag."


def drop_unannotated_splits(source: Source) -> None:
    """A test set with no tag at all holds photos of anything, and not of nothing."""
    tagged = {sample.split for sample in source.samples if sample.tags != ()}
    unknown = {s for s in {x.split for x in source.samples} - tagged if tagged and s and kind_of(s) != "train"}
    dropped = (sample.image for sample in source.samples if sample.split in unknown)
    source.notes += left_out(dropped, "held-out photos in a split with no tag, which `predict` can take")
    source.samples = [sample for sample in source.samples if sample.split not in unknown]


def tags_alone(samples: Sequence[Sample], tree: Tree) -> list[Sample]:
    """Each file once, to learn from, with all of its tags and no box or mask."""
    merged: dict[str, Sample] = {}
    for sample in samples:
        if sample.tags is None:
            raise UserError(f"{tree.root} has masks in place of tags. Give a table of tags with --tags.")
        kept = merged.setdefault(sample.image, Sample(sample.image, sample.image, "train", (), fault=sample.fault))
        kept.listed_as = kept.listed_as or sample.listed_as
        kept.tags = tuple(sorted({*(kept.tags or ()), *sample.tags}))
    return list(merged.values())


def _hash_files(task: tuple[SourceFiles, Sequence[Sample]]) -> list[bytes]:
    def one(sample: Sample, read: Read) -> bytes:
        try:
            return sample.key.encode() if sample.fault else image_hash(read(sample.image))
        except BadFile:  # Packing its shard reports it.
            return sample.key.encode()

    files, samples = task
    return list(itertools.starmap(one, files.read_ahead(samples)))


def hash_images(samples: Sequence[Sample], tree: Tree, mapper: Mapper, report: Reporter) -> list[bytes]:
    hashes: list[bytes] = []
    batches = itertools.batched(samples, 256)
    for batch in mapper(_hash_files, ((tree.files_of(some), some) for some in batches)):
        hashes += batch
        report(Progress("Splitting", len(hashes), len(samples)))
    return hashes


def _cut(samples: list[Sample], tree: Tree) -> Iterator[list[Sample]]:
    total = sum(tree.files[sample.image].size for sample in samples if not sample.fault)
    count = max(
        math.ceil(len(samples) / SHARD_SAMPLES),
        min(math.ceil(total / SHARD_BYTES), len(samples)),
        min(math.ceil(len(samples) / SMALL_SHARD_SAMPLES), MIN_SHARDS),
    )
    for number in range(count):
        yield samples[number * len(samples) // count : (number + 1) * len(samples) // count]


def plan_shards(source: Source, tree: Tree, target: Location, max_side: int | None) -> tuple[list[ShardTask], str]:
    """The tasks, and a digest of them that does not depend on where the files are or when they were copied."""
    tasks, plan = [], hashlib.sha256(ascii(source.classes).encode())
    ordered = sorted(source.samples, key=lambda sample: (sample.split, sample.key))
    for split, members in itertools.groupby(ordered, key=lambda sample: str(sample.split)):
        for number, samples in enumerate(_cut(list(members), tree)):
            listing = [tree.files.get(path, File(0, 0)) for sample in samples for path in sample.files]
            content = ascii((samples, [file.size for file in listing], len(source.classes), max_side)).encode()
            plan.update(content)
            fingerprint = hashlib.sha256(
                content + ascii((number, str(tree.root), list(map(tuple, listing)))).encode()
            ).hexdigest()
            tasks.append(
                ShardTask(
                    tree.files_of(samples), target, split, number, samples, len(source.classes), max_side, fingerprint
                )
            )
    return tasks, plan.hexdigest()[:32]
