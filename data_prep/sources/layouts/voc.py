"""PASCAL VOC 2007 and 2012, with the extra masks of `SegmentationClassAug`."""

import posixpath
import re
from collections.abc import Iterable

from data_prep.errors import UserError
from data_prep.geometry import Box
from data_prep.images import is_image_name
from data_prep.masks import ClassImage, Colour, voc_colour
from data_prep.sources.layouts.voc_xml import Annotation, read_annotations
from data_prep.sources.lines import integer, of_year, only, parse_lines
from data_prep.sources.sample import ClassInfo, Sample, Source
from data_prep.sources.tree import Tree, left_out, stem, tidy
from data_prep.sources.words import fold

CLASSES = [
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
]  # fmt: skip
MASK_FOLDERS = ("SegmentationClass", "SegmentationClassAug")
_IMAGE = re.compile(r"(.*/|)jpegimages/(.+)\.\w+", re.IGNORECASE)
_EXTRA_MASK = re.compile(r"(^|/)segmentationclassaug/[^/]+$", re.IGNORECASE)
_SBD_MASK = re.compile(r"(^|/)dataset/cls/[^/]+\.mat$", re.IGNORECASE)


def recognise(tree: Tree) -> bool:
    return bool(_bases(tree))


def _bases(tree: Tree) -> list[str]:
    found = {match[1] for path in tree.images if (match := _IMAGE.fullmatch(path))}
    beside = ("annotations/", "segmentationclass")
    return sorted(
        b for b in found if any(p.lower().startswith(tuple(b.lower() + f for f in beside)) for p in tree.files)
    )


def read(tree: Tree) -> Source:
    bases = of_year({base: base or tree.root.name for base in _bases(tree)}, tree.year, "VOC")
    base = only(bases, "VOC folders", "Give one of them, or add --year.")
    on_disk = {match[2]: path for path in tree.images if (match := _IMAGE.fullmatch(path)) and match[1] == base}
    splits, notes = _splits(tree, base) or {None: sorted(on_disk)}, []
    if extra := _extra_training_images(tree, base, splits, on_disk):
        splits["train"] = sorted({*splits["train"], *extra})
        notes.append(
            f"There is no train_aug.txt, so train has {len(extra):,} more images: those of SBD that are not in val."
        )
    ids = {name for names in splits.values() for name in names}
    xml = {name: path for name in sorted(ids) if (path := tree.find(base, "Annotations", f"{name}.xml"))}
    masks = {
        name: path for folder in MASK_FOLDERS[::-1] for name in ids if (path := tree.find_image(base, folder, name))
    }
    annotations = read_annotations(tree, list(xml.values()))
    classes, colours = _classes(tree, base, annotations.values(), bool(masks))
    label_of = {fold(name): label for label, name in enumerate(classes)}

    samples = []
    for split, names in splits.items():
        # VOC 2012's test set is not annotated, but a few of its images have XML files for other tasks.
        withheld = split == "test" and 2 * sum(name in xml or name in masks for name in names) <= len(names)
        needs_masks = split not in ("train", None) and 2 * sum(name in masks for name in names) > len(names)
        for name in names:
            image = tree.find_image(base, "JPEGImages", name) or f"{base}JPEGImages/{name}.jpg"
            if withheld:
                samples.append(Sample(name, image, split, ()))
                continue
            mask = ClassImage(masks[name], colours) if name in masks else None
            sample = Sample(name, image, split, None if mask else (), mask=mask)
            if name in xml:
                _annotate(sample, annotations[xml[name]], label_of)
            elif not mask:
                sample.fault = "it has neither an XML file nor a mask"
            if needs_masks and not mask:
                sample.fault = f"its mask {base}{MASK_FOLDERS[0]}/{name}.png is missing"
            samples.append(sample)
    notes += left_out(set(on_disk.values()) - {sample.image for sample in samples}, "images that are in no image set")
    return Source([ClassInfo(name, name) for name in classes], samples, notes)


def _annotate(sample: Sample, annotation: Annotation, label_of: dict[str, int]) -> None:
    unknown = [item.name for item in annotation.items if fold(item.name) not in label_of]
    sample.fault = annotation.fault or (f"its object {unknown[0]!r} is not in labelmap.txt" if unknown else None)
    if not sample.fault:
        sample.frame = annotation.frame
        sample.tags = tuple(sorted({label_of[fold(item.name)] for item in annotation.items}))
        sample.boxes = tuple(
            Box(*item.box, label_of[fold(item.name)], difficult=item.difficult) for item in annotation.items if item.box
        )


def _augmented_lists(tree: Tree, base: str) -> list[str]:
    return [path for path in tree.named("train_aug.txt", "trainaug.txt") if path.startswith(base)]


def _extra_training_images(
    tree: Tree, base: str, splits: dict[str | None, list[str]], on_disk: Iterable[str]
) -> set[str]:
    """The papers' 10,582 are VOC's own, and SBD's (Hariharan et al. 2011) that are in no held-out split."""
    if _augmented_lists(tree, base) or "train" not in splits or "val" not in splits:
        return set()
    names = {stem(path) for path in tree.images if _EXTRA_MASK.search(path)}
    names |= {stem(path) for path in tree.others if _SBD_MASK.search(path)}
    return names.intersection(on_disk).difference(*splits.values())


def _splits(tree: Tree, base: str) -> dict[str | None, list[str]]:
    """The segmentation sets where there are any, else the detection sets."""
    augmented = _augmented_lists(tree, base)
    for task in ("Segmentation", "Main"):
        paths = {split: tree.find(base, "ImageSets", task, f"{split}.txt") for split in ("train", "val", "test")}
        if augmented:
            paths["train"] = augmented[0]
            paths["val"] = paths["val"] or tree.find(posixpath.dirname(augmented[0]), "val.txt")
        elif not paths["train"] and not paths["val"]:
            paths["train"] = tree.find(base, "ImageSets", task, "trainval.txt")
        if any(paths.values()):
            return {
                split: list(parse_lines(tree, path, "image_id", lambda line: [line], _image_id))
                for split, path in paths.items()
                if path
            }
    return {}


def _image_id(line: str) -> str:
    """Lists made for DeepLab give the paths of the image and its mask in place of the id."""
    match = re.search(r"jpegimages/(.+?)\.\w+(\s|$)", tidy(line), re.IGNORECASE)
    return match[1] if match else posixpath.splitext(line)[0] if is_image_name(line) else line


def _classes(
    tree: Tree, base: str, annotations: Iterable[Annotation], has_masks: bool
) -> tuple[list[str], tuple[Colour, ...]]:
    if path := tree.find(base, "labelmap.txt"):
        rows = dict(filter(None, parse_lines(tree, path, "name:red,green,blue::", lambda line: [line], _label_line)))
        background = rows.pop("background", voc_colour(0))
        return list(rows), (background, *rows.values())
    spellings = {fold(item.name): item.name for annotation in annotations for item in annotation.items}
    if not has_masks and set(spellings) != set(CLASSES):
        return [spellings[name] for name in sorted(spellings)], ()
    if others := sorted(set(spellings) - set(CLASSES)):
        raise UserError(
            f"{others[0]!r} is not one of VOC's classes, so the masks' values are unknown. "
            f"Add {tree.root / f'{base}labelmap.txt'}, with `name:red,green,blue::` for each class, in order."
        )
    return CLASSES, tuple(voc_colour(value) for value in range(len(CLASSES) + 1))


def _label_line(line: str) -> tuple[str, Colour] | None:
    if line.startswith("#"):
        return None
    name, colour, *_ = line.split(":")
    red, green, blue = map(integer, colour.split(","))
    return name.strip(), (red, green, blue)
