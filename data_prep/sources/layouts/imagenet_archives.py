"""ImageNet's archives from image-net.org, read where they lie."""

import functools
import io
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from data_prep.errors import UserError
from data_prep.events import Progress, Reporter
from data_prep.images import is_image_name
from data_prep.parallel import Mapper
from data_prep.sources.archives import Member, list_members, read_members
from data_prep.sources.files import File
from data_prep.sources.layouts.voc_xml import Annotation, parse_annotation
from data_prep.sources.tree import Tree, stem
from data_prep.sources.words import fold
from data_prep.storage import Location

TRAIN_FOLDER = r"(?:train|ilsvrc\d{4}_img_train)"
UNPACKED_TRAIN = re.compile(
    rf"(.*/|)(?:{TRAIN_FOLDER}/(n\d{{8}})/[^/]+|ilsvrc\d{{4}}_img_train/(n\d{{8}})_\d+\.\w+)", re.I
)
"""The folder that holds the dataset, and then the synset, from the image's folder or else from its name."""
VAL_IMAGE = re.compile(r"(?:.*/|)ilsvrc\d{4}_val_(\d+)\.\w+", re.I)
_TRAIN_TAR = re.compile(r"(.*/|)ilsvrc\d{4}_img_train\.tar", re.I)
_CLASS_TAR = re.compile(rf"(.*/|){TRAIN_FOLDER}/(n\d{{8}})\.tar", re.I)
_VAL_TAR = re.compile(r"(.*/|)ilsvrc\d{4}_img_val\.tar", re.I)
_TAR = r"\.(tgz|tar\.gz|tar)"
_BOXES = re.compile(rf"(?:.*/|)ilsvrc\d{{4}}_bbox_(val|train)(_v\d+)?{_TAR}", re.I)
_DEVKIT = re.compile(rf"(?:.*/|)ilsvrc\d{{4}}_devkit_t12{_TAR}", re.I)
_DEVKIT_FILE = re.compile(r"(?!.*devkit_t3)(?:.*/|)(meta\.mat|ilsvrc\d{4}_validation_ground_truth\.txt)", re.I)


class _Tar(NamedTuple):
    """Images, as a part of the file at `path`, and the folder that unpacking them would make."""

    path: str
    part: Member
    folder: str


def is_imagenet_archive(path: str) -> bool:
    return any(kind.fullmatch(path) for kind in (_TRAIN_TAR, _VAL_TAR))


def _whole(tree: Tree, path: str) -> Member:
    return Member(path, 0, tree.files[path].size)


def _class_tars(tree: Tree) -> Iterator[tuple[str, _Tar]]:
    for path in tree.others:
        if match := _CLASS_TAR.fullmatch(path):
            yield match[2].lower(), _Tar(path, _whole(tree, path), f"{match[1]}train/{match[2].lower()}/")
    for match in filter(None, map(_TRAIN_TAR.fullmatch, tree.others)):
        members = list_members(tree.root / match[0], _whole(tree, match[0]), large=True)
        inner = [(stem(m.name).lower(), m) for m in members if re.fullmatch(r"(.*/|)n\d{8}\.tar", m.name, re.I)]
        if not inner:
            raise UserError(
                f"{tree.root / match[0]} does not hold a tar for each class, as ImageNet's does. Unpack it."
            )
        yield from ((synset, _Tar(match[0], member, f"{match[1]}train/{synset}/")) for synset, member in inner)


def _images_in(root: Location, tar: _Tar) -> list[Member]:
    return [member for member in list_members(root / tar.path, tar.part) if is_image_name(member.name)]


def list_images(tree: Tree, mapper: Mapper, report: Reporter) -> None:
    """Add the images in the archives to the tree, under `train/<synset>/` and `val/`. What was unpacked wins."""
    if not any(kind.fullmatch(path) for path in tree.others for kind in (_TRAIN_TAR, _CLASS_TAR, _VAL_TAR)):
        return
    unpacked = [match for path in tree.images if (match := UNPACKED_TRAIN.fullmatch(path))]
    taken, tars = {(match[2] or match[3]).lower() for match in unpacked}, []
    for synset, tar in _class_tars(tree):
        if synset not in taken:
            taken.add(synset)
            tars.append(tar)
    if not any(map(VAL_IMAGE.fullmatch, tree.images)):
        matches = filter(None, map(_VAL_TAR.fullmatch, tree.others))
        tars[:0] = [_Tar(match[0], _whole(tree, match[0]), f"{match[1]}val/") for match in matches]

    found, done, total = dict[str, File](), 0, sum(tar.part.size for tar in tars)
    for tar, members in zip(tars, mapper(functools.partial(_images_in, tree.root), tars), strict=True):
        stamp, done = tree.files[tar.path].stamp, done + tar.part.size
        found |= {tar.folder + posixpath.basename(m.name): File(m.size, stamp, tar.path, m.offset) for m in members}
        report(Progress("Listing archives", len(found), len(found) * total // done))
    tree.add(found)


def boxes(tree: Tree) -> Iterator[tuple[str, Annotation]]:
    """From the box archives, by image stem."""
    for path in filter(_BOXES.fullmatch, tree.others):
        for name, data in read_members(tree.root / path, tree.files[path].size, lambda n: n.lower().endswith(".xml")):
            yield fold(stem(name)), parse_annotation(f"{name} in {path}", data)


class Devkit(NamedTuple):
    names: dict[str, str]
    """Each synset's words."""
    val: list[str]
    """The synset of each val image, in the order of their numbers."""


def devkit(tree: Tree) -> Devkit:
    """Unpacked or not. Its ids are in an order of its own, so the labels mean nothing without meta.mat."""
    files = {path: tree.read(path) for path in tree.others if _DEVKIT_FILE.fullmatch(path)}
    for path in filter(_DEVKIT.fullmatch, tree.others):
        files |= read_members(tree.root / path, tree.files[path].size, lambda name: bool(_DEVKIT_FILE.fullmatch(name)))
    meta, truth = (next((path for path in files if path.lower().endswith(end)), None) for end in (".mat", ".txt"))
    if meta is None:
        return Devkit({}, [])
    from scipy.io import loadmat

    try:
        entries = {
            int(e[0]): (str(e[1]), str(e[2])) for e in loadmat(io.BytesIO(files[meta]), squeeze_me=True)["synsets"]
        }
    except Exception as error:  # scipy raises many kinds.
        raise UserError(f"{meta} is not the devkit's list of synsets ({error}). Download the devkit again.") from None
    try:
        val = [entries[int(line)][0] for line in files[truth].decode("utf-8-sig").split()] if truth else []
    except ValueError, KeyError:
        raise UserError(f"{truth} must have one of meta.mat's ids on each line. Download the devkit again.") from None
    return Devkit(dict(entries.values()), val)
