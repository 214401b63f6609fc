"""COCO, YOLO, VOC, Label Studio's JSON and packed datasets, as files, folders or the zips that tools export."""

import contextlib
import io
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator

from data_prep.dataset import manifest
from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.geometry import RELATIVE, Box
from data_prep.limits import MAX_ANNOTATION_BYTES
from data_prep.sources.annotations import label_studio
from data_prep.sources.annotations.types import AnnotatedPhoto, Annotation, Annotations, box_round
from data_prep.sources.layouts import coco, yolo
from data_prep.sources.layouts.voc_xml import read_annotations as read_xml
from data_prep.sources.tree import Tree, stem, tidy
from data_prep.storage import MARKER, LocalLocation, Location, locate
from data_prep.storage.partial import temporary_folder

FORMS = "COCO JSON, YOLO, VOC, Label Studio's JSON or a packed dataset"
_TEXT = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels")
_NOT_LABELS = re.compile(
    r"classes|corrected|train|val|valid|validation|test|default|labelmap|(readme|licen[cs]e).*", re.I
)


def of_coco(document: coco.Document) -> Annotations:
    """In the order of the images' ids, by which pycocotools ranks objects of one score."""
    by_image = defaultdict[str, list[Annotation]](list)
    for item in document.items:
        if box := item.edges or (item.outline and box_round(item.outline)):
            name = document.categories[item.category]
            by_image[item.image].append(Annotation(name, box, item.outline, item.score, item.crowd))
    if unlisted := by_image.keys() - document.images.keys():
        raise ValueError(f"an annotation has the image {min(unlisted)}, which is not listed")
    photos = []
    for key, image in sorted(document.images.items(), key=lambda item: (isinstance(item[1].id, str), item[1].id)):
        to_find, frame = (
            tuple(document.categories[category] for category in image.to_find),
            image.frame if min(image.frame) > 0 else None,
        )
        photos.append(AnnotatedPhoto(image.file_name, frame, by_image[key], image.hash, to_find, image.by_user))
    return Annotations(list(document.categories.values()), photos)


def of_json(data: bytes, where: Location) -> Annotations:
    if data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"["):
        return label_studio.read(data, where)
    with coco.valid(where):
        return of_coco(coco.parse(data))


def of_dataset(dataset: Dataset, split: str | None) -> Annotations:
    """By default, of every split that has boxes."""
    names, photos = dataset.class_names, []
    for name in [split] if split else [name for name, info in dataset.manifest.splits.items() if info.with_boxes]:
        for row in dataset.split(name).rows.select(["name", "width", "height", "tags", "boxes"]).to_pylist():
            if row["boxes"] or not row["tags"]:
                objects = [of_box(Box(**box), names) for box in row["boxes"]]
                photos.append(AnnotatedPhoto(row["name"], (row["width"], row["height"]), objects))
    return Annotations(names, photos)


def of_box(box: Box, names: list[str]) -> Annotation:
    return Annotation(names[box.label], box[:4], crowd=box.crowd or box.difficult)


def _voc(tree: Tree, paths: list[str]) -> Annotations:
    photos = []
    for path, (items, frame, fault) in read_xml(tree, paths).items():
        if fault:
            raise UserError(f"In {tree.root}, {fault.removeprefix('its ')}. Export it as COCO, YOLO or VOC.")
        objects = [Annotation(item.name, item.box, None, item.score, item.difficult) for item in items if item.box]
        photos.append(AnnotatedPhoto(f"{posixpath.splitext(path)[0]}.jpg", frame, objects))
    return Annotations(sorted({one.name for photo in photos for one in photo.objects}), photos)


def _yolo(tree: Tree) -> Annotations:
    """An image with no label file has no object."""
    description, photos = yolo.describe(tree), []
    files = [path for path in tree.others if path.lower().endswith(".txt") and not _NOT_LABELS.fullmatch(stem(path))]
    for path in files:
        objects = [
            Annotation(description.names[line.key], line.box, (line.polygon,) if line.polygon else None, line.score)
            for line in yolo.read_labels(tree, path, description)
        ]
        photos.append(AnnotatedPhoto(f"{path[:-4]}.jpg", RELATIVE, objects))
    stems = set(map(stem, files))
    photos += [AnnotatedPhoto(image, RELATIVE, []) for image in tree.images if stem(image) not in stems]
    return Annotations(list(description.names.values()), photos)


def _of_folder(folder: Location, shown: Location) -> Annotations:
    tree = Tree(folder, with_ours=True)
    if files := coco.coco_files(tree):
        if len(files) > 1 and not coco.has_usual_names(tree) and not all(map(coco.split_of, files)):
            files = [path for path in files if path == "coco.json"] or files
            if len(files) > 1:
                raise UserError(f"{shown} holds several COCO files: {', '.join(files[:5])}. Give one of them.")
        each = [of_json(tree.read(path), shown / path) for path in files]
        classes = dict.fromkeys(name for one in each for name in one.classes)
        return Annotations(list(classes), [photo for one in each for photo in one.photos])
    if paths := [path for path in tree.others if path.lower().endswith(".xml")]:
        return _voc(tree, paths)
    if yolo.descriptions(tree):
        return _yolo(tree)
    raise UserError(f"{shown} has no annotations that wslab reads. Give {FORMS}. YOLO needs its list of classes.")


@contextlib.contextmanager
def _unzipped(file: Location) -> Iterator[Location]:
    """Without the images."""
    with temporary_folder() as folder:
        try:
            with zipfile.ZipFile(file.path if isinstance(file, LocalLocation) else io.BytesIO(file.read())) as archive:
                members = [one for one in archive.infolist() if tidy(one.filename).lower().endswith(_TEXT)]
                _require_small(file, sum(one.file_size for one in members))
                archive.extractall(folder, members)
        except zipfile.BadZipFile, RuntimeError, EOFError:
            raise UserError(f"{file} is not a zip that can be opened. Export it again, or unpack it.") from None
        if not members:
            raise UserError(f"{file} has no annotations. Give {FORMS}.")
        yield locate(folder)


def _require_small(file: Location, size: int) -> None:
    if size > MAX_ANNOTATION_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES / 1e9:g} GB. Split it.")


def is_dataset(place: Location) -> bool:
    return not place.exists() and (place / MARKER).exists() and (place / manifest.FILE).exists()


def read_annotations(place: Location, split: str | None = None) -> Annotations:
    """`split` is of a packed dataset."""
    if is_dataset(place):
        return of_dataset(Dataset(place), split)
    if split:
        raise UserError(f"--split is for a packed dataset, and {place} is none. Drop it.")
    if (size := place.size()) is None:
        return _of_folder(place, place)
    if (name := place.name.lower()).endswith(".zip"):
        with _unzipped(place) as folder:
            return _of_folder(folder, place)
    _require_small(place, size)
    if name.endswith(".json"):
        return of_json(place.read(), place)
    if name.endswith(".xml"):
        return _voc(Tree(place, with_ours=True), [place.name])
    if name.endswith((".yaml", ".yml")) or name in yolo.NAME_LISTS:
        return _yolo(Tree(place.parent, with_ours=True))
    raise UserError(f"{place} is not {FORMS}. For YOLO or VOC, give the folder.")
