"""Label Studio's tasks with predictions, the interface that they fit, and copies of the photos that browsers show."""

from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from data_prep.exports.labels import LabelledPhoto, Labels
from data_prep.exports.voc import xml_text
from data_prep.exports.writing import flat_names, json_list
from data_prep.exports.yolo import one_ring
from data_prep.images import plain_jpeg
from data_prep.storage.output_folder import OutputFolder

TOOLS = {"box": "RectangleLabels", "outline": "PolygonLabels"}


def _results(photo: LabelledPhoto, classes: list[str]) -> Iterator[dict[str, Any]]:
    """Coordinates are in percent."""
    for number, found in enumerate(photo.objects):
        (x, y), (right, bottom) = (100 * np.reshape(found.box, (2, 2)) / photo.size).tolist()
        shapes = {
            "box": {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0},
            "outline": {"points": (100 * one_ring(found.polygons) / photo.size).round(3).tolist(), "closed": True},
        }
        for name, tool in TOOLS.items():
            yield {
                "id": f"{name}-{photo.row}-{number}",
                "from_name": name,
                "to_name": "image",
                "type": tool.lower(),
                "original_width": photo.size[0],
                "original_height": photo.size[1],
                "image_rotation": 0,
                "score": found.score,
                "value": shapes[name] | {tool.lower(): [classes[found.label]]},
            }


def write(labels: Labels, out: OutputFolder, top: str) -> None:
    classes = list(map(xml_text, labels.classes))
    files = {row: f"{top}/images/{name}.jpg" for row, name in flat_names(labels.photos).items()}
    labels.each(lambda photo: out.write(files[photo.row], plain_jpeg(labels.image(photo.row))))

    def task(photo: LabelledPhoto) -> dict[str, Any]:
        prediction = {"model_version": "wslab", "score": photo.certainty, "result": list(_results(photo, classes))}
        data = {"image": f"/data/local-files/?d={files[photo.row]}", "name": photo.name}
        if photo.by_user:
            return {"data": data, "annotations": [{"result": prediction["result"]}]}
        return {"data": data, "predictions": [prediction]}

    out.write(f"{top}/tasks.json", json_list(map(task, labels.photos)))
    choices = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in classes)
    tools = [f'  <{tool} name="{name}" toName="image">\n{choices}  </{tool}>\n' for name, tool in TOOLS.items()]
    out.write(f"{top}/config.xml", ['<View>\n  <Image name="image" value="$image"/>\n', *tools, "</View>\n"])
