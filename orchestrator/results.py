"""The folder that `label` and `predict` fill."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from data_prep.exports import choose_exports
from data_prep.exports.labels import Doubt, Labels
from data_prep.manifest import Skipped
from data_prep.output_folder import OutputFolder
from data_prep.storage import locate
from orchestrator import report


class Destination:
    """Making one refuses a folder that cannot be used, before any work is done."""

    def __init__(self, address: str, formats: Iterable[str]) -> None:
        self.folder, self.exports = locate(address), choose_exports(formats)
        self.files = [*(export.top for export in self.exports), report.PAGE]
        self._open()

    def _open(self) -> OutputFolder:
        return OutputFolder(self.folder, [*self.files, report.PICTURES])

    def fill(
        self, labels: Labels, doubts: Mapping[int, Doubt], skipped: Sequence[Skipped], notes: Sequence[str] = ()
    ) -> dict[str, Any]:
        counts = [(len(photo.objects), photo.name if photo.row in doubts else "", photo.row) for photo in labels.photos]
        with self._open() as out:
            for export in self.exports:
                export.write(labels, out, export.top)
            report.write(labels, doubts, [*notes, *(f"Skipped {bad.name}: {bad.cause}" for bad in skipped)], out)

        def named(label: int | None) -> str | None:
            return None if label is None else labels.classes[label]

        return {
            "out": str(self.folder),
            "files": self.files,
            "photos": len(counts),
            "objects": sum(count for count, *_ in counts),
            "empty": sum(not count for count, *_ in counts),
            "likely_wrong_tags": [
                {"photo": name, "tag": named(doubts[row].tag), "looks_like": named(doubts[row].instead)}
                for _, name, row in counts
                if row in doubts
            ],
            "skipped": [{"photo": bad.name, "cause": bad.cause} for bad in skipped],
            "notes": list(notes),
        }
