"""report.html: a gallery of results that needs no server or network."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from data_prep.dataset.index import image_hash
from data_prep.exports.labels import LabelledPhoto, Labels, TagIssue
from data_prep.geometry import fit
from data_prep.images import shrink
from data_prep.storage.output_folder import OutputFolder
from wsl_models.inference.class_audit import Doubt

PAGE, PICTURES = "report.html", "report-pictures"
PICTURE_SIDE, PICTURE_QUALITY = 480, 75


def write(
    labels: Labels,
    tag_issues: Mapping[int, TagIssue],
    notes: Sequence[str],
    out: OutputFolder,
    doubts: Sequence[Doubt] = (),
) -> None:
    def entry(photo: LabelledPhoto) -> dict[str, Any]:
        data, size = labels.image(photo.row), fit(photo.size, PICTURE_SIDE)
        picture = f"{PICTURES}/{image_hash(data).hex()}.jpg"
        if not out.keep(picture):
            out.write(picture, shrink(data, size, PICTURE_QUALITY))

        def scaled(points: Sequence[float]) -> list[int]:
            return (np.reshape(points, (-1, 2)) * size / photo.size).round().astype(int).ravel().tolist()

        return {
            "name": photo.name,
            "picture": picture,
            "size": size,
            "tags": photo.tags or [],
            "certainty": photo.certainty,
            "tagIssue": tag_issues.get(photo.row),
            "objects": [[o.label, o.score, scaled(o.box), list(map(scaled, o.polygons))] for o in photo.objects],
        }

    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.from_string(resources.files(__package__).joinpath(PAGE).read_text("utf-8"))
    data = {"classes": labels.classes, "photos": labels.each(entry)}
    out.write(PAGE, template.generate(title=labels.folder, notes=notes, doubts=doubts, data=data))
