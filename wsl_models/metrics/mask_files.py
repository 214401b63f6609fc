"""Masks as palette PNGs: writing ours, and scoring anyone's."""

import posixpath
from collections import Counter

from data_prep.dataset.reader import Split
from data_prep.errors import BadFile, UserError
from data_prep.events import Reporter, with_progress
from data_prep.images import is_image_name
from data_prep.masks import ClassImage, Mask, voc_colour
from data_prep.parallel import thread_map
from data_prep.sources.files import SourceFiles
from data_prep.sources.tree import Tree
from data_prep.sources.words import fold
from data_prep.storage import Location
from wsl_models.metrics.map_files import find_maps
from wsl_models.metrics.segmentation import MaskCounts


def mask_names(split: Split) -> list[str]:
    """Each image's name with .png for its extension, or after it where two names differ in nothing else."""
    names = ["/".join(p for p in name.split("/") if p not in ("", "..")) for name in split.rows["name"].to_pylist()]
    stems = [posixpath.splitext(name)[0] if is_image_name(name) else name for name in names]
    uses = Counter(map(fold, stems))
    return [f"{stem if uses[fold(stem)] == 1 else name}.png" for name, stem in zip(names, stems, strict=True)]


def count_masks(masks: Location, split: Split, classes: int, report: Reporter) -> MaskCounts:
    folder, rows = Tree(masks), split.rows_with_masks()
    paths = find_maps(folder, split.name, [split.name_at(row) for row in rows], (".png",))
    colours = tuple(voc_colour(value) for value in range(classes + 1))

    def read(at: int) -> tuple[Mask, Mask]:
        true = split.truth(rows[at]).mask
        assert true is not None
        try:
            predicted = ClassImage(paths[at], colours).render(SourceFiles(folder.root).read)
        except BadFile as error:
            name = split.name_at(rows[at])
            raise UserError(f"Cannot score {name}: {error}. For score maps, add --kind maps.") from None
        if predicted.shape != true.shape:
            (height, width), file = true.shape, folder.root / paths[at]
            raise UserError(f"{file} is not {width}x{height}, the size of its true mask. Save masks at full size.")
        return true, predicted

    counts, pairs = MaskCounts.empty(classes), thread_map(read, range(len(rows)))
    for row, (true, predicted) in zip(rows, with_progress(pairs, report, "Scoring", len(rows)), strict=True):
        counts.count(row, true, predicted)
    return counts
