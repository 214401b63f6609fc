"""A Pascal VOC folder: XML boxes, palette PNGs of classes and of objects, and copies of the photos."""

import io
import re
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from data_prep.exports.labels import LabelledPhoto, Labels, labeller_of
from data_prep.exports.writing import flat_names
from data_prep.images import plain_jpeg
from data_prep.masks import MAX_IN_8_BITS, Mask, palette_png, voc_colour
from data_prep.storage.output_folder import OutputFolder


def xml_text(text: str) -> str:
    """XML has no way to write a control character."""
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text)


def _add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = xml_text(str(value))
    return element


def _annotation(photo: LabelledPhoto, file: str, classes: list[str]) -> bytes:
    root = _add(
        ElementTree.Element("all"),
        "annotation",
        folder="JPEGImages",
        filename=file,
        path=photo.name,
        segmented=1,
        labelled_by=labeller_of(photo),
    )
    _add(root, "size", width=photo.size[0], height=photo.size[1], depth=3)
    for found in photo.objects:
        x0, y0, x1, y1 = (round(edge) if edge == round(edge) else edge for edge in found.box)
        cut = int(0 in (x0, y0, photo.size[0] - x1, photo.size[1] - y1))
        item = _add(
            root,
            "object",
            name=classes[found.label],
            pose="Unspecified",
            truncated=cut,
            difficult=0,
            score=found.score,
            labelled_by=labeller_of(found),
        )
        _add(
            item, "bndbox", xmin=round(x0 + 1, 2), ymin=round(y0 + 1, 2), xmax=x1, ymax=y1
        )  # VOC counts pixels from 1.
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8"))


def _class_names(classes: list[str]) -> list[str]:
    """In labelmap.txt, a colon ends a name, `#` begins a comment, and the first class is `background`."""
    names, taken = [], {"background"}
    for name in (re.sub(r"^#|:", "_", xml_text(name).strip()) for name in classes):
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        names.append(name)
    return names


def _png(mask: Mask, most: int) -> bytes:
    """CVAT reads only 8 bits a channel, so past a palette's room the colours are written out."""
    if most <= MAX_IN_8_BITS:
        return palette_png(mask, most)
    present, places = np.unique(mask, return_inverse=True)
    colours = np.array(list(map(voc_colour, present.tolist())), np.uint8)
    Image.fromarray(colours[places]).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write(labels: Labels, out: OutputFolder, top: str) -> None:
    names, class_names = flat_names(labels.photos), _class_names(labels.classes)

    def one(photo: LabelledPhoto) -> None:
        name, objects = names[photo.row], photo.numbered()
        classes = np.array([0, *(found.label + 1 for found in photo.objects)], np.uint16)[objects]
        out.write(f"{top}/JPEGImages/{name}.jpg", plain_jpeg(labels.image(photo.row)))
        out.write(f"{top}/Annotations/{name}.xml", _annotation(photo, f"{name}.jpg", class_names))
        out.write(f"{top}/SegmentationClass/{name}.png", _png(classes, len(labels.classes)))
        out.write(f"{top}/SegmentationObject/{name}.png", _png(objects, len(photo.objects)))

    labels.each(one)
    for task in ("Main", "Segmentation"):
        out.write(f"{top}/ImageSets/{task}/train.txt", (f"{name}\n" for name in names.values()))
    each = enumerate(["background", *class_names])
    out.write(f"{top}/labelmap.txt", (f"{name}:{','.join(map(str, voc_colour(at)))}::\n" for at, name in each))
