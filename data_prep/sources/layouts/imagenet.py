"""ImageNet as downloaded, from image-net.org or from Kaggle."""

import posixpath
import re
import sys
from collections import Counter
from collections.abc import Callable

from data_prep.errors import UserError
from data_prep.geometry import Box
from data_prep.sources.layouts import imagenet_archives
from data_prep.sources.layouts.imagenet_archives import UNPACKED_TRAIN, VAL_IMAGE
from data_prep.sources.layouts.voc_xml import Annotation, Item, read_annotations
from data_prep.sources.lines import by_commas, by_spaces, number, only, parse_lines
from data_prep.sources.sample import ClassInfo, Sample, Source
from data_prep.sources.tree import Tree, left_out, stem
from data_prep.sources.words import fold

_SYNSET = re.compile(r"n\d{8}")
_VAL_FOLDER = re.compile(r"(.*/|)ilsvrc\d{4}_img_val/.+", re.IGNORECASE)
_NO_ANNOTATION = Annotation([])
BOX_ARCHIVE = "ILSVRC2012_bbox_val_v3.tgz"


def recognise(tree: Tree) -> bool:
    """By its training images, or by its val images alone, in their archive or a folder named after it."""
    return any(
        UNPACKED_TRAIN.fullmatch(path)
        or (VAL_IMAGE.fullmatch(path) and (tree.files[path].archive or _VAL_FOLDER.match(path)))
        for path in tree.images
    )


def _train(tree: Tree) -> tuple[str, list[tuple[str, str]]]:
    """The dataset's folder, and each image's path and synset."""
    bases, train = set(), []
    for match in filter(None, map(UNPACKED_TRAIN.fullmatch, tree.images)):
        bases.add(match[1])
        train.append((match[0], sys.intern((match[2] or match[3]).lower())))
    return only(sorted(bases) or [""], "ImageNet folders", "Give one of them."), train


def _val(tree: Tree, base: str, known: Callable[[str], str | None]) -> list[tuple[str, str | None]]:
    """Each image's path and synset. They are in `val/`, or else known by their names."""
    folder, found = f"{base.lower()}val/", []
    paths = [path for path in tree.images if path.lower().startswith(folder)]
    for path in paths or filter(VAL_IMAGE.fullmatch, tree.images):
        parent = posixpath.basename(posixpath.dirname(path)).lower()
        found.append((path, parent if _SYNSET.fullmatch(parent) else known(path)))
    return found


def _name(path: str, base: str, split: str, synset: str | None) -> str:
    """As in the usual unpacked form, so that every form gives the same dataset."""
    if (name := path.removeprefix(base)).lower().startswith(f"{split}/"):
        return name
    foldered = split == "train" or f"/{synset}/" in path.lower()
    return f"{split}/{f'{synset}/' * foldered}{posixpath.basename(path)}"


def read(tree: Tree) -> Source:
    (base, train), annotations, devkit = _train(tree), _annotations(tree), imagenet_archives.devkit(tree)

    def known(path: str) -> str | None:
        numbered = VAL_IMAGE.fullmatch(path)
        if items := annotations.get(fold(stem(path)), _NO_ANNOTATION).items:
            return items[0].name
        return devkit.val[int(numbered[1]) - 1] if numbered and 0 < int(numbered[1]) <= len(devkit.val) else None

    val = _val(tree, base, known)
    val_has_boxes = any(fold(stem(path)) in annotations for path, _ in val)
    if not val_has_boxes and any(synset is None for _, synset in val):
        raise UserError(
            f"Nothing gives the classes of the val images, such as {next(p for p, synset in val if synset is None)}. "
            f"Put {BOX_ARCHIVE}, the devkit, their XML files or LOC_val_solution.csv anywhere under {tree.root}."
        )
    synsets = sorted({synset for _, synset in train or val if synset})
    label_of = {synset: label for label, synset in enumerate(synsets)}
    tags_of = {synset: (label,) for synset, label in label_of.items()}

    samples, other_classes = [], []
    for split, images in (("train", train), ("val", val)):
        for path, synset in images:
            if synset is not None and synset not in label_of:
                other_classes.append(path)
                continue
            annotation, name = annotations.get(fold(stem(path)), _NO_ANNOTATION), _name(path, base, split, synset)
            sample = Sample(name, path, split, (), frame=annotation.frame, fault=annotation.fault)
            if split == "val" and val_has_boxes and not annotation.items:
                sample.fault = sample.fault or "it has no XML file and no line in LOC_val_solution.csv"
            elif synset is not None:
                sample.tags, own = tags_of[synset], (i.edges for i in annotation.items if i.name == synset)
                sample.boxes = tuple(Box(*edges, label_of[synset]) for edges in own if edges)
            samples.append(sample)

    present = {fold(stem(path)) for path, _ in val}
    for key, annotation in annotations.items():
        if val and "_val_" in key and key not in present and annotation.items and annotation.items[0].name in label_of:
            name = f"val/{key.replace('ilsvrc', 'ILSVRC')}.JPEG"
            samples.append(Sample(name, base + name, "val", ()))
    unused = set(tree.images).difference((path for path, _ in train), (path for path, _ in val))
    notes = left_out(other_classes, "val images of classes that train/ lacks")
    notes += left_out(unused, "images outside train/ and val/")
    if not train or not val:
        absent = "val" if train else "train"
        notes.append(f"The source has no {absent} images. Add ILSVRC2012_img_{absent}.tar to it.")
    elif not val_has_boxes:
        notes.append(
            f"The val images have no boxes, so localization cannot be scored. Add {BOX_ARCHIVE} to the source."
        )
    return Source(_classes(tree, synsets, devkit.names), samples, notes)


def _annotations(tree: Tree) -> dict[str, Annotation]:
    """By image stem. The XML files also state their frame, so they win over Kaggle's tables."""
    found: dict[str, Annotation] = {}
    for path in tree.named("loc_val_solution.csv", "loc_train_solution.csv"):
        found.update(filter(None, parse_lines(tree, path, "ImageId,synset x0 y0 x1 y1 ...", by_commas, _solution)))
    found.update(imagenet_archives.boxes(tree))
    xml = [path for path in tree.others if path.lower().endswith(".xml")]
    stems = {fold(stem(path)) for path in tree.images} if xml else ()
    xml = [path for path in xml if fold(stem(path)) in stems or "_val_" in stem(path)]
    return found | {fold(stem(path)): annotation for path, annotation in read_annotations(tree, xml).items()}


def _solution(*cells: str) -> tuple[str, Annotation] | None:
    image = next((cell for cell in cells if re.fullmatch(r"\S+_\d+", stem(cell))), None)
    if image is None:  # The header, or a title above it.
        return None
    words = next((cell for cell in cells if re.match(r"n\d{8} ", cell, re.IGNORECASE)), "").split()
    items = []
    for at in range(0, len(words), 5):
        x0, y0, x1, y1 = map(number, words[at + 1 : at + 5])
        items.append(Item(words[at].lower(), (x0, y0, x1, y1)))
    return fold(stem(image)), Annotation(items)


def _classes(tree: Tree, synsets: list[str], words: dict[str, str]) -> list[ClassInfo]:
    for path in tree.named("loc_synset_mapping.txt", "synset_words.txt", "words.txt")[:1]:
        words = dict(
            parse_lines(tree, path, "synset name, other names", by_spaces, lambda key, rest: (key.lower(), rest))
        )
    chosen = [words.get(synset, synset).split(",")[0].strip() for synset in synsets]
    uses = Counter(chosen)  # A crane is both a bird and a machine.
    return [ClassInfo(n if uses[n] == 1 else f"{n} ({key})", key) for n, key in zip(chosen, synsets, strict=True)]
