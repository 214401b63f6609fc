"""Source layouts. Each module has `recognise(tree)` and `read(tree)`."""

from typing import Protocol

from data_prep.errors import UserError
from data_prep.sample import Source
from data_prep.sources import coco, cub, folders, imagenet, table, voc, wsol
from data_prep.tree import Tree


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
    "folders": folders,
}
"""In the order tried: the most particular first."""


def read_source(tree: Tree, name: str | None = None) -> tuple[str, Source]:
    known = ", ".join(LAYOUTS)
    if name is None:
        name = "table" if tree.chosen else next((k for k, layout in LAYOUTS.items() if layout.recognise(tree)), None)
        if name is None:
            raise UserError(
                f"{tree.root} has none of the known layouts ({known}). "
                "Put the images in a folder for each class, or add a CSV of images and tags."
            )
    elif name not in LAYOUTS:
        raise UserError(f"There is no format {name!r}. Choose from: {known}.")
    elif not LAYOUTS[name].recognise(tree):
        raise UserError(f"{tree.root} does not have the {name} layout. Check the folder, or drop --format.")
    return name, LAYOUTS[name].read(tree)
