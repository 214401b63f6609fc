"""Files that look like annotations. Where no layout reads them, folder names are no safe stand-in."""

import posixpath
import re

from data_prep.errors import UserError
from data_prep.sources.tree import Tree, stem
from data_prep.sources.words import fold, listed

_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".manifest", ".lst", ".geojson")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_BINARY = (
    ".xlsx",
    ".xls",
    ".ods",
    ".numbers",
    ".parquet",
    ".arrow",
    ".feather",
    ".mat",
    ".pkl",
    ".sqlite",
    ".tfrecord",
)
_TELLING_NAME = re.compile(r"label|annot|truth|(?<![a-z])tags?(?![a-z])")
_HARMLESS_NAME = re.compile(r"readme|licen[cs]e|credits|attribution|sums?$")
PROBE_BYTES, PROBE_FILES = 200_000, 200


def _names_images(tree: Tree, path: str, names: set[str]) -> bool:
    text = (tree.root / path).read(0, PROBE_BYTES).replace(b"\0", b"").decode(errors="replace")
    words = {*re.findall(r"[\w.-]+", fold(text)), *map(str.strip, re.split(r"""[,;\t\n"'<>/\\]""", fold(text)))}
    return len(words & names) >= min(2, len(tree.images))


def unread_annotations(tree: Tree) -> list[str]:
    """By their kind, by a name such as `labels` or an image's own, or by the images that they name.

    An empty file at the top may be an export that failed.
    """
    stems = {fold(stem(image)) for image in tree.images}
    names = {fold(posixpath.basename(image)) for image in tree.images} | {s for s in stems if len(s) > 4}
    files = [path for path in tree.others if not _HARMLESS_NAME.search(fold(stem(path)))]
    texts = sorted((path for path in files if path.lower().endswith(_TEXT)), key=lambda path: path.count("/"))
    found = [path for path in files if path.lower().endswith(_BINARY)]
    found += [path for path in texts if _TELLING_NAME.search(fold(stem(path))) or fold(stem(path)) in stems]
    at_top = [path for path in texts if "/" not in path and path not in found]
    found += [path for path in at_top if path.lower().endswith(_TABLES) or not tree.files[path].size]
    return found or [path for path in texts[:PROBE_FILES] if names and _names_images(tree, path, names)]


def refuse_unread(tree: Tree) -> None:
    if found := unread_annotations(tree):
        raise UserError(
            f"{tree.root} has what look like annotations in a form that wslab does not read: {listed(found)}. "
            "Export them as COCO, YOLO, VOC, or a CSV of images and tags. "
            f"To take the folders' names as the classes instead, add {tree.layout_option} folders."
        )
