"""A table of images and their tags: CSV, TSV, JSON Lines or Parquet."""

import posixpath
from collections import defaultdict

from data_prep.errors import UserError
from data_prep.images import is_image_name
from data_prep.packing.splits import kind_of, split_in
from data_prep.sources.class_names import Tagged, tagged_source
from data_prep.sources.layouts.table.rows import JSON_LINES, PARQUET, TEXT, Table, find_table
from data_prep.sources.layouts.table.tags import read_tags
from data_prep.sources.lines import only
from data_prep.sources.sample import Source
from data_prep.sources.tree import Tree, left_out, stem, tidy
from data_prep.sources.words import fold

SUFFIXES = TEXT + JSON_LINES + PARQUET


def _paths(tree: Tree) -> list[str]:
    if tree.chosen:
        if tree.chosen.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
            raise UserError(f"{tree.chosen} is a workbook. Save it as CSV UTF-8, and give that file.")
        if not tree.chosen.lower().endswith((*SUFFIXES, ".txt")) or tree.chosen not in tree.files:
            raise UserError(
                f"{tree.chosen} is not a CSV, TSV, JSON Lines, Parquet or COCO file. Give the dataset's folder."
            )
        return [tree.chosen]
    return [path for path in tree.others if path.lower().endswith(SUFFIXES) and path.count("/") <= 2]


def recognise(tree: Tree) -> bool:
    return bool(tree.chosen) or any(find_table(tree, path) for path in _paths(tree))


def read(tree: Tree) -> Source:
    tables = {path: table for path in _paths(tree) if (table := find_table(tree, path))}
    if not tables:
        raise UserError(f"No column of {tree.chosen} names an image under {tree.root}. Put it beside the images.")
    file_splits = {p: split_in(f"{stem(p)} {posixpath.dirname(p)}") if len(tables) > 1 else None for p in tables}
    if not all(file_splits.values()):
        only(sorted(tables), "tables", "Give one of them as the source, or name them train.csv and val.csv.")

    read_from = {path: read_tags(table, tree.tag_options) for path, table in tables.items()}
    tags: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for path, found in read_from.items():
        images = _resolve(tree, tables[path], posixpath.dirname(path), file_splits[path])
        for image, row_tags, split in zip(images, found.tags, found.splits, strict=True):
            if image:
                tags[image, split or file_splits[path]] += row_tags
    # With a row for each tag, the split may be written on one of an image's rows only.
    for image, split in list(tags):
        if split and (image, None) in tags:
            tags[image, split] += tags.pop((image, None))
    only_train = all(split is None or kind_of(split) == "train" for _, split in tags)
    photos = [Tagged(image, image, None if only_train else split, some) for (image, split), some in tags.items()]
    origin = " and ".join(f"{found.origin} of {path}" for path, found in read_from.items())
    source = tagged_source(photos, tree.tag_options, origin, (c for found in read_from.values() for c in found.classes))
    source.notes += [note for found in read_from.values() for note in found.notes]
    source.notes += left_out(set(tree.images) - {image for image, _ in tags}, "images that the table does not list")
    return source


def _resolve(tree: Tree, table: Table, folder: str, split: str | None) -> list[str | None]:
    """Each row's file, or None for a remark. Folders that all paths start with may be another machine's."""
    cells = [tidy(row.at(table.image_column)) for row in table.rows]
    with_extensions = any(map(is_image_name, cells))
    folders = [fold(cell).split("/")[:-1] for cell in cells if is_image_name(cell) or not with_extensions]
    droppable = len(posixpath.commonprefix(folders))
    images: list[str | None] = []
    for row, cell in zip(table.rows, cells, strict=True):
        if not cell:
            raise table.error(row, "the row names no image. Fill in its name, or delete the row.")
        near = tree.find_image(folder, cell) or (split and tree.find_image(folder, split, cell))
        found = [near] if near else tree.search(cell, droppable)
        if len(found) > 1:
            raise table.error(row, f"{cell!r} could be {found[0]} or {found[1]}. Write its folder too.")
        is_remark = with_extensions and not is_image_name(cell) and sum(map(bool, row.cells)) == 1
        is_remark |= fold(cell).rstrip(":") in ("total", "totals", "sum")
        images.append(found[0] if found else None if is_remark else cell)
    return images
