"""report.html: a gallery in which results are reviewed and corrected. It needs no server or network."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

import jinja2

from data_prep.dataset.index import image_hash
from data_prep.exports.labels import LabelledPhoto, Labels, TagIssue
from data_prep.geometry import fit
from data_prep.images import plain_jpeg, shrink
from data_prep.serialization import digest_of
from data_prep.storage.output_folder import OutputFolder
from orchestrator.reports.review_order import review_order
from wsl_models.inference.class_audit import Doubt

PAGE, PICTURES = "report.html", "report-pictures"
PICTURE_SIDE, PICTURE_QUALITY = 480, 75


def _scripts(folder: Traversable) -> dict[str, str]:
    """By name, as addresses that hold them. A page on a disk may not import a file."""
    files = sorted((file for file in folder.iterdir() if file.name.endswith(".js")), key=lambda file: file.name)
    return {f.name[:-3]: f"data:text/javascript;base64,{base64.b64encode(f.read_bytes()).decode()}" for f in files}


def write(
    labels: Labels,
    tag_issues: Mapping[int, TagIssue],
    notes: Sequence[str],
    out: OutputFolder,
    doubts: Sequence[Doubt] = (),
) -> None:
    def add(name: str, content: Callable[[], bytes]) -> None:
        """Names follow from the content, so a file of an earlier round need not be made again."""
        if not out.keep(path := f"{PICTURES}/{name}"):
            out.write(path, content())

    def entry(photo: LabelledPhoto) -> dict[str, Any]:
        key, small = image_hash(data := labels.image(photo.row)).hex(), fit(photo.size, PICTURE_SIDE)
        if large := small != photo.size:
            add(f"{key}.jpg", lambda: shrink(data, small, PICTURE_QUALITY))
        add(f"{key}{'-whole' * large}.jpg", lambda: plain_jpeg(data))
        masks = digest_of(counts := [one.rle["counts"] for one in photo.objects])
        if counts:
            add(f"{masks}.js", lambda: f'wslabMasks("{masks}", {json.dumps(counts)});\n'.encode())
        objects = [[one.label, one.score, one.box] for one in photo.objects]
        return {
            "name": photo.name,
            "hash": key,
            "size": photo.size,
            "large": large,
            "tags": photo.tags or [],
            "tagIssue": tag_issues.get(photo.row),
            "objects": objects,
            "masks": masks if counts else None,
            "corrected": digest_of([objects, masks]) if photo.by_user else None,
            "place": places[photo.row],
        }

    places = {row: place for place, row in enumerate(review_order(labels.photos))}
    page, environment = resources.files(__package__) / "page", jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.from_string((page / PAGE).read_text("utf-8")).generate(
        title=labels.folder,
        notes=notes,
        doubts=doubts,
        data={"classes": labels.classes, "photos": labels.each(entry), "pictures": PICTURES},
        style=(page / "style.css").read_text("utf-8"),
        libraries=_scripts(page / "vendor").values(),
        modules=_scripts(page),
    )
    out.write(PAGE, text)
