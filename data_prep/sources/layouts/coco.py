"""COCO 2014 and 2017, and the same JSON as annotation tools export it."""

import contextlib
import json
import posixpath
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from data_prep.errors import UserError
from data_prep.geometry import Box, Size
from data_prep.packing.splits import kind_of, split_in
from data_prep.sources.layouts.coco_masks import CocoShapes, Outline, compact
from data_prep.sources.lines import integer, number, of_year, only
from data_prep.sources.sample import ClassInfo, Sample, Source
from data_prep.sources.tags import TagOptions, nothing_note
from data_prep.sources.tree import Tree, left_out, stem, tidy
from data_prep.sources.words import listed
from data_prep.storage import Location

_FILE = re.compile(r"(?:.*/)?(?:instances_([a-z_-]*)(\d*)|_annotations\.coco)\.json", re.IGNORECASE)
_KEYS = b"images", b"annotations", b"categories"


class Item(NamedTuple):
    image: str
    category: int
    edges: tuple[float, float, float, float] | None
    crowd: bool
    outline: Outline | None
    score: float


class Listed(NamedTuple):
    id: int | str
    file_name: str
    frame: Size
    hash: str | None
    """This and the rest are in wslab's own files."""
    to_find: list[int]
    by_user: bool


class Document(NamedTuple):
    categories: dict[int, str]
    parents: set[str]
    """The names of supercategories."""
    images: dict[str, Listed]
    items: list[Item]


class File(NamedTuple):
    path: str
    split: str
    folder: str
    """That its name suggests for the images."""


def has_usual_names(tree: Tree) -> bool:
    return not tree.chosen and any(map(_FILE.fullmatch, tree.others))


def _under_any_name(tree: Tree) -> list[str]:
    """A JSON file that is named after an image describes only that."""
    paths = [path for path in ([tree.chosen] if tree.chosen else tree.others) if path.lower().endswith(".json")]
    stems = set(map(stem, tree.images)) if paths and not tree.chosen else ()
    files = ((path, tree.read(path).replace(b"\0", b"")) for path in paths if stem(stem(path)) not in stems)
    return [path for path, data in files if all(re.search(rb'"%s"\s*:\s*\[' % key, data) for key in _KEYS)]


def coco_files(tree: Tree) -> list[str]:
    return list(filter(_FILE.fullmatch, tree.others)) if has_usual_names(tree) else _under_any_name(tree)


def split_of(path: str) -> str:
    return split_in(f"{stem(path)} {posixpath.dirname(path)}") or ""


def recognise(tree: Tree) -> bool:
    return bool(coco_files(tree))


def _files(tree: Tree) -> list[File]:
    if has_usual_names(tree):
        matches = [match for path in tree.others if (match := _FILE.fullmatch(path))]
        matches = of_year({match: match[2] or posixpath.basename(match[0]) for match in matches}, tree.year, "COCO")
        only(sorted({match[2] or "" for match in matches}), "years of COCO", "Choose one with --year.")
        return [
            File(m[0], (m[1] or posixpath.basename(posixpath.dirname(m[0]))).lower(), f"{m[1] or ''}{m[2] or ''}")
            for m in matches
        ]
    paths = of_year({path: posixpath.basename(path) for path in _under_any_name(tree)}, tree.year, "COCO")
    splits = {path: split_of(path) for path in paths}
    if len(set(filter(None, splits.values()))) < len(splits):
        only(paths, "COCO files", "Give one of them with --tags, or name them train.json and val.json.")
    return [File(path, split if len(paths) > 1 else "", split) for path, split in splits.items()]


def _classes(documents: dict[File, Document], options: TagOptions) -> tuple[dict[int, str], list[str]]:
    """Less those that mean no object, and those that only group others, as Roboflow's first does."""
    names: dict[int, str] = {}
    for file, document in documents.items():
        for key, name in document.categories.items():
            if names.setdefault(key, name) != name:
                raise UserError(
                    f"Category {key} is {names[key]!r} in one file and {name!r} in {file.path}. Make them agree."
                )
    items = [item for document in documents.values() for item in document.items]
    used, drawn = Counter(i.category for i in items), {i.category for i in items if i.edges or i.outline}
    groups = {names[key] for key in used}.union(*(document.parents for document in documents.values()))
    grouping = {key for key in names if key not in used and names[key] in groups}
    nothing = {key for key in used if options.means_nothing(names[key]) and (options.none or key not in drawn)}
    notes = left_out((f"{names[key]} ({key})" for key in grouping), "categories that only group others")
    notes += nothing_note(Counter({names[key]: used[key] for key in nothing}))
    return {key: names[key] for key in sorted(names.keys() - grouping - nothing)}, notes


def read(tree: Tree) -> Source:
    documents = {file: _load(tree, file.path) for file in _files(tree)}
    names, notes = _classes(documents, tree.tag_options)
    label_of, samples = {key: label for label, key in enumerate(names)}, []
    for (path, split, folder), document in documents.items():
        named = kind_of(split) or (len(documents) > 1 and re.fullmatch(r"[\w-]+", split))
        samples += _samples(tree, document, split if named else None, (folder, posixpath.dirname(path), ""), label_of)
    notes += left_out(set(tree.images) - {sample.image for sample in samples}, "images that the JSON does not list")
    uses = Counter(names.values())
    classes = [ClassInfo(name if uses[name] == 1 else f"{name} ({key})", str(key)) for key, name in names.items()]
    return Source(classes, samples, notes, listed(file.path for file in documents))


def _key(value: Any) -> str:
    return str(int(value) if isinstance(value, float) else value)


def _compact(node: dict[str, Any]) -> Any:
    """Shrink each annotation as it is parsed, so that the file is never all in memory as Python objects."""
    if "category_id" not in node or "image_id" not in node:
        return node
    edges = None
    if node.get("bbox"):
        x, y, width, height = map(number, node["bbox"])
        edges = (x, y, x + width, y + height)
    crowd = str(node.get("iscrowd")).lower() in ("1", "1.0", "true")
    outline, score = compact(node.get("segmentation")), 1 if node.get("score") is None else number(node["score"])
    return Item(_key(node["image_id"]), integer(node["category_id"]), edges, crowd, outline, score)


def _listed(image: dict[str, Any]) -> Listed:
    key, frame = image["id"], (integer(image.get("width") or 0), integer(image.get("height") or 0))
    if not isinstance(image["file_name"], str):
        raise ValueError("an image's file_name is not text")
    ours = image.get("wslab_hash"), list(image.get("wslab_to_find") or ()), image.get("labelled_by") == "user"
    return Listed(key if isinstance(key, str) else integer(key), image["file_name"], frame, *ours)


def parse(data: bytes) -> Document:
    """Within `valid`."""
    content = json.loads(data, object_hook=_compact)
    document = Document(
        {integer(category["id"]): str(category["name"]).strip() for category in content["categories"]},
        {str(c.get("supercategory")) for c in content["categories"] if c.get("supercategory") != c["name"]},
        {_key(image["id"]): _listed(image) for image in content["images"]},
        content["annotations"],
    )
    if not all(category["name"] or category["name"] == 0 for category in content["categories"]):
        raise ValueError("a category has no name")
    if len(document.images) != len(content["images"]):
        raise ValueError("two images have the same id")
    for item in document.items:
        if not isinstance(item, Item):
            raise ValueError("an annotation lacks its image_id or category_id")
        if item.category not in document.categories:
            raise ValueError(f"an annotation has the category {item.category}, which is not listed")
    return document


@contextlib.contextmanager
def valid(file: Location) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file} is not valid COCO: {cause}. Mend it, or export it again.") from None


def _load(tree: Tree, path: str) -> Document:
    with valid(tree.root / path):
        return parse(tree.read(path))


def _samples(
    tree: Tree, document: Document, split: str | None, folders: tuple[str, ...], label_of: dict[int, int]
) -> list[Sample]:
    by_image = defaultdict(list)
    for item in document.items:
        if item.category in label_of:
            by_image[item.image].append(item)
    has_masks = any(item.outline for item in document.items)
    samples = []
    for key, (image_id, file_name, frame, *_) in document.images.items():
        name = tidy(file_name)
        tried = [posixpath.join(folder, name) for folder in folders]
        found = next(filter(None, map(tree.search, tried)), None) or tree.search(name, name.count("/"))
        items = by_image.get(key, ())
        sample = Sample(
            name,
            found[0] if found else tried[0],
            split,
            tuple(sorted({label_of[item.category] for item in items})),
            tuple(Box(*item.edges, label_of[item.category], item.crowd) for item in items if item.edges),
            frame if min(frame) > 0 else None,
            fault=f"its name fits both {found[0]} and {found[1]}" if len(found) > 1 else None,
            listed_as=(image_id, file_name),
        )
        if has_masks:
            shapes = [(label_of[item.category], item.outline) for item in items if item.outline]
            unknown = [(None, _rectangle(*item.edges)) for item in items if item.edges and not item.outline]
            sample.mask = CocoShapes(frame, (*shapes, *unknown))
        samples.append(sample)
    return samples


def _rectangle(x0: float, y0: float, x1: float, y1: float) -> Outline:
    return (array("d", [x0, y0, x1, y0, x1, y1, x0, y1]),)
