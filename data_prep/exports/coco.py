"""COCO's instances file. With boxes only, CVAT imports each object as a rectangle."""

import json
from collections.abc import Iterator
from typing import Any

from pycocotools import mask as coco_masks

from data_prep.exports.labels import Labels, labeller_of
from data_prep.exports.writing import json_list
from data_prep.storage.output_folder import OutputFolder


def _annotations(labels: Labels, masks: bool) -> Iterator[dict[str, Any]]:
    pairs = ((photo, found) for photo in labels.photos for found in photo.objects)
    for number, (photo, found) in enumerate(pairs, start=1):
        x0, y0, x1, y1 = found.box
        yield {
            "id": number,
            "image_id": labels.identities[photo.row].id,
            "category_id": labels.category_ids[found.label],
            "bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)],
            "score": found.score,
            "area": int(coco_masks.area(found.rle)) if masks else (x1 - x0) * (y1 - y0),
            "iscrowd": 0,
            "labelled_by": labeller_of(found),
            "segmentation": found.rle if masks else [],
        }


def write(labels: Labels, out: OutputFolder, top: str, masks: bool) -> None:
    def text() -> Iterator[str]:
        yield f'{{"info": {json.dumps({"description": "Model-labelled by wslab"})}, "licenses": [],\n"categories": '
        categories = zip(labels.category_ids, labels.classes, strict=True)
        yield from json_list({"id": key, "name": name, "supercategory": ""} for key, name in categories)
        yield ',\n"images": '
        yield from json_list(
            labels.identities[p.row]._asdict()
            | {"width": p.size[0], "height": p.size[1], "labelled_by": labeller_of(p)}
            for p in labels.photos
        )
        yield ',\n"annotations": '
        yield from json_list(_annotations(labels, masks))
        yield "}\n"

    out.write(top, text())
