"""The folder that `label` and `predict` fill."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from data_prep.dataset.manifest import Skipped
from data_prep.exports import EXPORTS, choose_exports
from data_prep.exports.labels import MIN_SCORE, Labels, TagIssue
from data_prep.sources.annotations.corrections import COCO, Corrections
from data_prep.storage import Location, locate
from data_prep.storage.output_folder import LEDGER, OutputFolder, read_ledger
from orchestrator.reports import gallery
from wsl_models.inference.class_audit import Doubt

SKIPPED_SHOWN = 100


def _has_files(place: Location) -> bool:
    return place.exists() or any(place.walk())


class Destination:
    """Making one refuses a folder that cannot be used, before any work is done."""

    def __init__(
        self,
        address: str | os.PathLike[str],
        formats: Iterable[str],
        command: str,
        min_score: float = MIN_SCORE,
        corrections: Corrections | None = None,
    ) -> None:
        """Formats that the folder already has are written again, so that none is left from another run."""
        self.folder, asked = locate(address), [formats] if isinstance(formats, str) else list(formats)
        earlier = {path.partition("/")[0] for path in read_ledger(self.folder / LEDGER).files}
        there = [name for name, (top, _) in EXPORTS.items() if top in earlier and _has_files(self.folder / top)]
        self.exports = choose_exports([*asked, *there])
        self.files = [*(export.top for export in self.exports), gallery.PAGE]
        self.min_score, self.corrections = min_score, corrections
        taken_in = {COCO: corrections.edits} if corrections and corrections.edits is not None else {}
        self.out = OutputFolder(self.folder, [*self.files, gallery.PICTURES], f"`{command}`", taken_in=taken_in)

    def fill(
        self,
        labels: Labels,
        tag_issues: Mapping[int, TagIssue],
        skipped: Sequence[Skipped],
        notes: Sequence[str] = (),
        doubts: Sequence[Doubt] = (),
    ) -> dict[str, Any]:
        found = sum(len(photo.objects) for photo in labels.photos)
        labels = replace(labels, photos=replace(labels.photos, min_score=self.min_score))
        photos = [(photo.row, photo.name, len(photo.objects)) for photo in labels.photos]
        with (out := self.out).replacing():
            if self.corrections:
                self.corrections.remember(labels.photos, labels.classes)
            for export in self.exports:
                export.write(labels, out, export.top)
            shown = [*notes, *(f"Skipped {bad.name}: {bad.cause}" for bad in skipped[:SKIPPED_SHOWN])]
            shown += [f"Skipped in all: {len(skipped):,}. --json lists them."] * (len(skipped) > SKIPPED_SHOWN)
            gallery.write(labels, tag_issues, shown, out, doubts)
        names, issues = dict[int | None, str](enumerate(labels.classes)), tag_issues
        return {
            "out": str(self.folder),
            "files": self.files,
            "photos": len(photos),
            "objects": sum(count for *_, count in photos),
            "too_faint": found - sum(count for *_, count in photos),
            "empty": sum(not count for *_, count in photos),
            "likely_wrong_tags": [
                {"photo": name, "tag": names.get(issues[row].tag), "looks_like": names[issues[row].instead]}
                for row, name, _ in photos
                if row in issues
            ],
            "skipped": [{"photo": bad.name, "cause": bad.cause} for bad in skipped],
            "notes": list(notes),
        }
