"""Source layouts. Each module has `recognise(tree)` and `read(tree)`."""

import dataclasses
from typing import Protocol

from data_prep.errors import UserError
from data_prep.events import Reporter
from data_prep.parallel import Mapper
from data_prep.sources.archives import is_archive
from data_prep.sources.layouts import coco, cub, folders, imagenet, imagenet_archives, table, voc, wsol, yolo
from data_prep.sources.sample import Source
from data_prep.sources.tree import Tree, unpacking_hint
from data_prep.sources.unread import refuse_unread


class Layout(Protocol):
    def recognise(self, tree: Tree) -> bool: ...
    def read(self, tree: Tree) -> Source: ...


LAYOUTS: dict[str, Layout] = {
    "wsol": wsol,
    "cub": cub,
    "voc": voc,
    "coco": coco,
    "imagenet": imagenet,
    "table": table,
    "yolo": yolo,
    "folders": folders,
}
"""In the order tried: the most particular first."""
_USES = {"--tag-column": ["table"], "--tag-separator": ["table", "folders"]}
_USES["--none"] = ["table", "folders", "coco", "yolo"]
"""Of each of the tag options."""


def _recognise(tree: Tree) -> str | None:
    if tree.chosen:
        return "coco" if coco.recognise(tree) else "table"
    name = next((name for name, layout in LAYOUTS.items() if layout.recognise(tree)), None)
    if name == "coco" and not coco.has_usual_names(tree) and table.recognise(tree):
        return "table"  # A JSON file of another name beside it is more often a truth or a result.
    if name in (None, "folders"):
        refuse_unread(tree)
    return name


def read_source(tree: Tree, mapper: Mapper, report: Reporter) -> tuple[str, Source]:
    name, known = tree.layout, ", ".join(LAYOUTS)
    if tree.chosen and imagenet_archives.is_imagenet_archive(tree.chosen):
        tree.chosen = None  # It needs the others beside it.
    elif tree.chosen and is_archive(tree.chosen):
        raise UserError(f"{tree.chosen} is an archive. Unpack it, and give the folder.")
    if name in (None, "imagenet", "wsol") and not tree.chosen:
        imagenet_archives.list_images(tree, mapper, report)
    if name is None:
        if (name := _recognise(tree)) is None:
            raise UserError(
                f"{tree.root} has none of the known layouts ({known}). {unpacking_hint(tree)}"
                "Put the images in a folder for each class, or add a CSV of images and tags."
            )
    elif name not in LAYOUTS:
        raise UserError(f"There is no format {name!r}. Choose from: {known}.")
    elif not LAYOUTS[name].recognise(tree):
        raise UserError(f"{tree.root} does not have the {name} layout. Check the folder, or drop {tree.layout_option}.")
    if tree.year and name not in ("voc", "coco"):
        raise UserError(f"--year chooses an edition of VOC or COCO, and the layout is {name}. Drop it.")
    for (option, layouts), value in zip(_USES.items(), dataclasses.astuple(tree.tag_options), strict=True):
        if value and name not in layouts:
            raise UserError(f"{option} has no use in the {name} layout, which {tree.root} has. Drop it.")
    return name, LAYOUTS[name].read(tree)
