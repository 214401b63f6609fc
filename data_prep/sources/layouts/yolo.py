"""YOLO: a text file of boxes or polygons for each image, and the classes' names in a YAML file or a list."""

import posixpath
import re
from array import array
from collections import Counter
from typing import Any, NamedTuple

import yaml

from data_prep.errors import UserError
from data_prep.geometry import RELATIVE, Box
from data_prep.packing.splits import kind_of, split_in
from data_prep.sources.lines import integer, number, only, parse_lines
from data_prep.sources.sample import ClassInfo, Sample, Source
from data_prep.sources.tags import nothing_note
from data_prep.sources.tree import Tree, left_out, tidy

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_IMAGES = re.compile(r"(.*/|)images(/.*)", re.IGNORECASE)
MAX_OVERSHOOT = 1.5
"""A coordinate beyond this is in pixels."""


class Description(NamedTuple):
    path: str
    names: dict[int, str]
    content: dict[str, Any]


class Line(NamedTuple):
    """In shares of the image's sides."""

    key: int
    box: tuple[float, float, float, float]
    polygon: array[float] | None
    score: float


def _label_file(tree: Tree, image: str) -> str | None:
    """Under `labels` in place of the last `images`, or beside the image."""
    beside = f"{posixpath.splitext(image)[0]}.txt"
    return tree.find(_IMAGES.sub(r"\1labels\2", beside)) or tree.find(beside)


def descriptions(tree: Tree) -> list[str]:
    files = [path for path in tree.others if path.lower().endswith((".yaml", ".yml"))]
    described = [path for path in files if re.search(rb"""(?m)(^|[{,\xbf])\s*["']?names["']?\s*:""", tree.read(path))]
    return described or tree.named(*NAME_LISTS)


def recognise(tree: Tree) -> bool:
    return bool(descriptions(tree)) and any(_label_file(tree, image) for image in tree.images)


def _describe(tree: Tree, path: str) -> tuple[dict[int, str], dict[str, Any]]:
    """The classes' names, and whatever else the file says."""
    if not path.lower().endswith((".yaml", ".yml")):
        return dict(enumerate(filter(None, map(str.strip, tree.text(path).splitlines())))), {}
    try:
        content = yaml.load(tree.text(path), yaml.BaseLoader)  # It leaves `no` and `08` as text, and runs nothing.
        names = content["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {integer(key): name.strip() for key, name in pairs}, content
    except yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError, RecursionError:
        raise UserError(f"{tree.root / path} is not valid YAML with a list of `names`. Mend it.") from None


def _listed_images(tree: Tree, folder: str, entry: str) -> list[str]:
    """An entry may start from another machine's folders, or from one above, as Roboflow writes it."""
    parts = tidy(entry).split("/")
    for start in range(len(parts)):
        place = posixpath.join(folder, *parts[start:])
        if place.lower().endswith(".txt") and (file := tree.find(place)):
            lines = filter(None, map(tidy, tree.text(file).splitlines()))
            return [(tree.search(line, len(line)) or [line])[0] for line in lines]
        prefix = f"{tidy(place).lower()}/".removeprefix("./")
        if images := [image for image in tree.images if image.lower().startswith(prefix)]:
            return images
    return []


def _splits(tree: Tree, path: str, content: dict[str, Any]) -> dict[str, str | None]:
    """An image that several splits list stays in the first."""
    splits: dict[str, str | None] = {}
    for name in sorted(filter(kind_of, content), key=lambda name: kind_of(name) != "train"):
        for entry in content[name] if isinstance(content[name], list) else filter(None, [content[name]]):
            for image in _listed_images(tree, posixpath.dirname(path), str(entry)):
                splits.setdefault(image, name.lower())
    splits = splits or {image: split_in(posixpath.dirname(image)) for image in tree.images}
    return splits if any(split and kind_of(split) != "train" for split in splits.values()) else dict.fromkeys(splits)


def describe(tree: Tree) -> Description:
    described = {path: _describe(tree, path) for path in descriptions(tree)}
    path = only(list({str(n): path for path, (n, _) in described.items()}.values()), "lists of classes", "Keep one.")
    return Description(path, *described[path])


def read_labels(tree: Tree, file: str, description: Description) -> list[Line]:
    def parse(key: str, *cells: str) -> Line:
        values, polygon, score = list(map(number, cells)), None, 1.0
        if len(values) in (4, 5) or "kpt_shape" in description.content:  # A score or key points may follow a box.
            (x, y, width, height), score = values[:4], values[4] if len(values) == 5 else score
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        elif len(values) < 6:
            raise ValueError
        else:
            score = values.pop() if len(values) % 2 else score
            polygon = array("d", values)
        across, down = values[::2], values[1::2]
        if integer(key) not in description.names or max(values) > MAX_OVERSHOOT:
            raise ValueError
        return Line(integer(key), (min(across), min(down), max(across), max(down)), polygon, score)

    form = f"class x y width height, with a class of {description.path} and shares of the sides"
    return list(parse_lines(tree, file, form, str.split, parse))


def read(tree: Tree) -> Source:
    path, names, content = description = describe(tree)
    options = tree.tag_options
    nothing = {key for key, name in names.items() if options.none and options.means_nothing(name)}
    label_of, dropped = {key: label for label, key in enumerate(sorted(names.keys() - nothing))}, list[str]()

    def sample(item: tuple[str, str | None]) -> Sample:
        found = read_labels(tree, file, description) if (file := files[item[0]]) else []
        dropped.extend({names[line.key] for line in found if line.key in nothing})
        boxes = tuple(Box(*line.box, label_of[line.key]) for line in found if line.key in label_of)
        return Sample(item[0], *item, tuple(sorted({box.label for box in boxes})), boxes, RELATIVE)

    splits = _splits(tree, path, content)
    files = {image: _label_file(tree, image) for image in splits}
    samples = list(tree.map_files(sample, splits.items()))
    notes = nothing_note(Counter(dropped)) + left_out(set(tree.images) - splits.keys(), f"images in no split of {path}")
    if bare := sum(not file for file in files.values()):
        notes.append(f"Images with no label file have no object, as in YOLO: {bare:,}.")
    return Source([ClassInfo(names[key], str(key)) for key in label_of], samples, notes, path)
