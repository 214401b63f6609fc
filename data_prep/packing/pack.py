"""`pack`: a source folder to a dataset."""

import functools
import json
import re
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from data_prep.dataset import index, manifest
from data_prep.dataset.compare import can_stand_for
from data_prep.dataset.manifest import ClassEntry, Manifest, Role, SplitInfo
from data_prep.dataset.reader import Dataset
from data_prep.dataset.records import as_unicode
from data_prep.errors import DamagedFile, UserError
from data_prep.events import Note, Progress, Reporter, silent
from data_prep.packing.plan import (
    check_source,
    drop_unannotated_splits,
    hash_images,
    plan_shards,
    require_each_split,
    require_most,
    tags_alone,
    what_was_read,
)
from data_prep.packing.shards import RECEIPTS, PackedShard, ShardTask, pack_shard, recall_shard
from data_prep.packing.splits import assign_roles, kind_of, make_splits
from data_prep.parallel import IO_THREADS, Mapper, thread_map
from data_prep.serialization import digest_of
from data_prep.sources.layouts import read_source
from data_prep.sources.sample import Sample
from data_prep.sources.tags import TagOptions
from data_prep.sources.tree import Reading, Tree
from data_prep.storage import MARKER, Location, partial

_OUR_FILE = re.compile(r"[\w-]+-\d{6}-[0-9a-f]{12}\.tar|index-[0-9a-f]{12}\.parquet|" + partial.NAME.pattern)


@dataclass(frozen=True)
class PackOptions:
    layout: str | None = None
    year: str | None = None
    max_side: int | None = None
    select: float | None = None
    skip_damaged: bool = False
    replace: bool = False
    tags: Location | None = None
    """An annotation file that is not in the source's folder."""
    tag_options: TagOptions = field(default_factory=TagOptions)
    to_label: bool = False
    """Keep only files and tags, named by their paths, and all in one training split."""


def pack(
    source: Location,
    target: Location,
    options: PackOptions | None = None,
    mapper: Mapper = thread_map,
    report: Reporter = silent,
) -> Dataset:
    """Pack the source. Files are added under new names, and one write of the manifest makes them the dataset."""
    options = options or PackOptions()
    _check_target(target, options.replace)
    target.require_support()
    layout_option = "--layout" if options.to_label else "--format"
    tree = Tree(source, Reading(options.layout, layout_option, options.year, options.tags, options.tag_options))
    layout, content = read_source(tree, mapper, report)
    if options.to_label:
        drop_unannotated_splits(content)
        content.samples = tags_alone(content.samples, tree)
    check_source(content, tree)
    if options.to_label:
        require_most(content.samples, tree)
    elif not options.skip_damaged:
        require_each_split(content.samples, tree)
    report(Note(what_was_read(content, layout)))

    (target / MARKER).write(b"")
    with target.lock() as check_lock:
        old = _earlier(target, options.replace)
        hashes = functools.partial(hash_images, tree=tree, mapper=mapper, report=report)
        make_splits(content.samples, hashes, options.select, _splits_by_key(target, old))
        training = [sample for sample in content.samples if kind_of(str(sample.split)) == "train"]
        if training and content.classes and all(sample.tags == () for sample in training):
            content.notes.append("The training split has no tagged photo, so `train` cannot learn. `label` uses all.")
        tasks, plan = plan_shards(content, tree, target, options.max_side)
        differs = UserError(f"{target} holds a different dataset. Add --replace to replace it, or use another name.")
        if old and old.plan != plan and not options.replace:
            raise differs

        packed = _run(tasks, target, mapper, report)
        skipped = [problem for result in packed for problem in result.skipped]
        if skipped and not (options.skip_damaged and any(result.shard for result in packed)):
            lines = "".join(f"\n  {bad.name}: {bad.cause}" for bad in sorted(skipped, key=lambda bad: bad.name))
            raise UserError(
                f"{len(skipped):,} of {len(content.samples):,} images cannot be packed, so no dataset was written. "
                f"Mend them, or add --skip-damaged to leave them out.{lines}"
            )

        classes = [ClassEntry(name=as_unicode(name), id=as_unicode(key)) for name, key in content.classes]
        splits = _describe_splits(tasks, packed, assign_roles(content.samples))
        digest = digest_of([[item.model_dump() for item in classes], {k: v.model_dump() for k, v in splits.items()}])
        new = Manifest(
            digest=digest,
            plan=plan,
            layout=layout,
            max_side=options.max_side,
            classes=classes,
            splits=splits,
            index=index.save(pa.concat_tables(result.rows for result in packed), target, _listed_as(content.samples)),
            skipped=skipped,
            notes=[as_unicode(note) for note in content.notes],
        )
        if old and old.digest != digest:
            if old.plan == plan and can_stand_for(Dataset(target, old), Dataset(target, new)):
                new = old  # Its runs know it by its digest.
            elif not options.replace:
                raise differs
        check_lock()
        (target / manifest.FILE).write(new.model_dump_json(indent=1).encode())
        _remove_unused(target, new)
    return Dataset(target)


def _earlier(target: Location, replace: bool) -> Manifest | None:
    """The dataset at the target. One whose manifest is damaged can only be replaced."""
    try:
        return Manifest.load(target) if (target / manifest.FILE).exists() else None
    except DamagedFile as error:
        if not (target / MARKER).exists():
            raise
        if not replace:
            raise UserError(f"{target / manifest.FILE} is damaged. Restore it, or add --replace.") from error
    return None


def _check_target(target: Location, replace: bool) -> None:
    if not _earlier(target, replace) and (
        target.exists() or (not (target / MARKER).exists() and any(target.walk(lambda name: name.startswith("."))))
    ):
        raise UserError(f"{target} holds other files. Pack to a new or empty folder.")


def _splits_by_key(target: Location, old: Manifest | None) -> dict[str, str]:
    if old is None:
        return {}
    try:
        table = index.load(target, old.index)
    except UserError:  # Packing again is how a damaged dataset is mended.
        return {}
    return dict(zip(table["key"].to_pylist(), table["split"].to_pylist(), strict=True))


def _listed_as(samples: list[Sample]) -> dict[tuple[str | None, str], str]:
    return {(sample.split, sample.key): json.dumps(sample.listed_as) for sample in samples if sample.listed_as}


def _run(tasks: list[ShardTask], target: Location, mapper: Mapper, report: Reporter) -> list[PackedShard]:
    receipts = {entry.path for entry in (target / RECEIPTS).walk()}
    results = list(
        thread_map(lambda task: recall_shard(task) if task.fingerprint in receipts else None, tasks, IO_THREADS)
    )
    todo = [task for task, result in zip(tasks, results, strict=True) if result is None]
    total = sum(len(task.samples) for task in tasks)
    done = total - sum(len(task.samples) for task in todo)
    report(Progress("Packing", done, total))
    fresh = []
    for task, result in zip(todo, mapper(pack_shard, todo), strict=True):
        fresh.append(result)
        done += len(task.samples)
        report(Progress("Packing", done, total))
    remaining = iter(fresh)
    return [result or next(remaining) for result in results]


def _describe_splits(tasks: list[ShardTask], packed: list[PackedShard], roles: dict[str, Role]) -> dict[str, SplitInfo]:
    splits = {}
    for name, role in roles.items():
        results = [result for task, result in zip(tasks, packed, strict=True) if task.split == name]
        rows = pa.concat_tables(result.rows for result in results)
        if len(rows):
            splits[name] = SplitInfo(
                role=role,
                samples=len(rows),
                with_boxes=pc.sum(pc.greater(pc.list_value_length(rows["boxes"]), 0)).as_py(),
                with_masks=pc.sum(rows["has_mask"]).as_py(),
                shards=[result.shard for result in results if result.shard],
            )
    return splits


def _remove_unused(target: Location, current: Manifest) -> None:
    used = {current.index.file} | {shard.file for split in current.splits.values() for shard in split.shards}
    (target / RECEIPTS).delete()
    unused = [entry.path for entry in target.walk() if entry.path not in used and _OUR_FILE.fullmatch(entry.path)]
    list(thread_map(lambda path: (target / path).delete(), unused, IO_THREADS))
