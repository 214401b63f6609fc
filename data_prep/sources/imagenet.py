"""ImageNet as downloaded, from image-net.org or from Kaggle."""

import posixpath
import re
from collections import Counter

from data_prep.errors import UserError
from data_prep.geometry import Box
from data_prep.sample import ClassInfo, Sample, Source
from data_prep.sources.lines import by_commas, by_spaces, number, only, parse_lines
from data_prep.sources.voc_xml import Annotation, Item, read_annotations
from data_prep.tree import Tree, fold, left_out, stem

_TRAIN = re.compile(r"(.*/|)train/(n\d{8})/[^/]+", re.IGNORECASE)
_SYNSET = re.compile(r"n\d{8}")


def recognise(tree: Tree) -> bool:
    return any(map(_TRAIN.fullmatch, tree.images))


def read(tree: Tree) -> Source:
    train = [match for path in tree.images if (match := _TRAIN.fullmatch(path))]
    base = only(sorted({match[1] for match in train}), "ImageNet folders", "Give one of them.")
    synsets = sorted({match[2].lower() for match in train})
    label_of = {synset: label for label, synset in enumerate(synsets)}
    val = [path for path in tree.images if path.lower().startswith(f"{base.lower()}val/")]
    annotations = _annotations(tree, [match[0] for match in train] + val)
    val_has_boxes = any(fold(stem(path)) in annotations for path in val)

    samples, other_classes = [], []
    for split, paths in (("train", [match[0] for match in train]), ("val", val)):
        for path in paths:
            annotation = annotations.get(fold(stem(path)), Annotation([]))
            folder = posixpath.basename(posixpath.dirname(path)).lower()
            synset = folder if _SYNSET.fullmatch(folder) else next((item.name for item in annotation.items), None)
            if synset is None and not val_has_boxes:
                raise UserError(
                    f"Nothing gives the classes of the images in {tree.root / f'{base}val'}. "
                    f"Put their XML files or LOC_val_solution.csv anywhere under {tree.root}."
                )
            if synset is not None and synset not in label_of:
                other_classes.append(path)
                continue
            sample = Sample(path.removeprefix(base), path, split, (), frame=annotation.frame, fault=annotation.fault)
            if split == "val" and val_has_boxes and not annotation.items:
                sample.fault = sample.fault or "it has no XML file and no line in LOC_val_solution.csv"
            elif synset is not None:
                label = label_of[synset]
                sample.tags = (label,)
                sample.boxes = tuple(Box(*i.edges, label) for i in annotation.items if i.edges and i.name == synset)
            samples.append(sample)

    present = {fold(stem(path)) for path in val}
    for key, annotation in annotations.items():
        if val and "_val_" in key and key not in present and annotation.items and annotation.items[0].name in label_of:
            name = f"val/{key.replace('ilsvrc', 'ILSVRC')}.JPEG"
            samples.append(Sample(name, base + name, "val", ()))
    unused = set(tree.images) - {sample.image for sample in samples} - set(other_classes)
    notes = left_out(other_classes, "val images of classes that train/ lacks")
    return Source(_classes(tree, synsets), samples, notes + left_out(unused, "images outside train/ and val/"))


def _annotations(tree: Tree, images: list[str]) -> dict[str, Annotation]:
    """By image stem. The XML files also state their frame, so they win over Kaggle's tables."""
    found: dict[str, Annotation] = {}
    for path in tree.named("loc_val_solution.csv", "loc_train_solution.csv"):
        found.update(filter(None, parse_lines(tree, path, "ImageId,synset x0 y0 x1 y1 ...", by_commas, _solution)))
    stems = {fold(stem(path)) for path in images}
    xml = [p for p in tree.others if p.lower().endswith(".xml") and (fold(stem(p)) in stems or "_val_" in stem(p))]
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


def _classes(tree: Tree, synsets: list[str]) -> list[ClassInfo]:
    names: dict[str, str] = {}
    for path in tree.named("loc_synset_mapping.txt", "synset_words.txt", "words.txt")[:1]:
        rows = parse_lines(tree, path, "synset name, other names", by_spaces, lambda key, words: (key.lower(), words))
        names = {key: words.split(",")[0].strip() for key, words in rows}
    chosen = [names.get(synset, synset) for synset in synsets]
    uses = Counter(chosen)  # A crane is both a bird and a machine.
    return [ClassInfo(n if uses[n] == 1 else f"{n} ({key})", key) for n, key in zip(chosen, synsets, strict=True)]
