"""The XML annotations that VOC and ImageNet share."""

import functools
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from data_prep.geometry import Size
from data_prep.parallel import thread_map
from data_prep.sources.lines import number
from data_prep.sources.tree import Tree
from data_prep.storage import LocalLocation


class Item(NamedTuple):
    name: str
    edges: tuple[float, float, float, float] | None
    difficult: bool = False
    score: float = 1

    @property
    def box(self) -> tuple[float, float, float, float] | None:
        """VOC counts pixels from 1, and includes both ends."""
        return self.edges and (self.edges[0] - 1, self.edges[1] - 1, *self.edges[2:])


class Annotation(NamedTuple):
    items: list[Item]
    frame: Size | None = None
    fault: str | None = None


def read_annotations(tree: Tree, paths: Sequence[str]) -> dict[str, Annotation]:
    parse = functools.partial(_parse, tree)
    parsed = map(parse, paths) if isinstance(tree.root, LocalLocation) else thread_map(parse, paths, threads=32)
    return dict(zip(paths, parsed, strict=True))


def _parse(tree: Tree, path: str) -> Annotation:
    try:
        return parse_annotation(path, tree.read(path))
    except OSError as error:
        return _unreadable(path, error)


def _unreadable(path: str, error: Exception) -> Annotation:
    return Annotation([], fault=f"its annotation {path} cannot be read ({error})")


def parse_annotation(path: str, data: bytes) -> Annotation:
    try:
        root = ElementTree.fromstring(data.lstrip(b" \t\r\n"))
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if root.tag != "annotation":
            raise ValueError("its root is not <annotation>")
        width, height = (int(number(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        # Only direct children are objects: a person's <part>s are not.
        return Annotation(
            [_item(item) for item in root.findall("object")], (width, height) if width > 0 < height else None
        )
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return _unreadable(path, error)


def _item(element: ElementTree.Element) -> Item:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise ValueError("an object has no name")
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    if element.find("bndbox") is None:
        return Item(name, None, difficult)
    x0, y0, x1, y1 = (number(element.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    return Item(name, (x0, y0, x1, y1), difficult, number(element.findtext("score") or 1))
