"""Scoring anyone's maps from files, with no model."""

import io
import posixpath

import numpy as np
from numpy.typing import NDArray

from data_prep.dataset.reader import Dataset, Split
from data_prep.errors import BadFile, UserError
from data_prep.events import Reporter, with_progress
from data_prep.images import opened
from data_prep.parallel import thread_map
from data_prep.sources.lines import by_commas
from data_prep.sources.tree import Tree, tidy
from data_prep.sources.words import fold
from data_prep.storage import Location
from wsl_models.metrics.counts import Counts, count_image


def find_maps(folder: Tree, split: str, names: list[str], endings: tuple[str, ...]) -> list[str]:
    """Each image's file: its name with one of the endings added, or in place of its extension."""
    paths = [
        next(filter(None, (folder.find(stem + end) for stem in stems for end in endings)), "")
        for stems in ((name, posixpath.splitext(name)[0]) for name in names)
    ]
    if missing := sorted(name for name, path in zip(names, paths, strict=True) if not path):
        raise UserError(
            f"{folder.root} has no file for {len(missing):,} of the {len(names):,} images of {split}. "
            f"Add them, starting with {missing[0]}.png."
        )
    return paths


def read_map(file: Location) -> NDArray[np.generic]:
    try:
        if file.name.lower().endswith(".npy"):
            values = np.load(io.BytesIO(file.read()), allow_pickle=False).squeeze()
        else:
            with opened(file.read()) as image:
                values = np.asarray(image.convert("RGB") if image.mode == "P" or len(image.getbands()) > 1 else image)
            if values.ndim == 3 and (values == values[..., :1]).all():
                values = values[..., 0]
        if values.ndim != 2 or values.dtype.kind not in "buif" or not np.isfinite(values).all():
            raise BadFile("it is not one channel of finite numbers")
    except (BadFile, ValueError, EOFError) as error:
        raise UserError(f"Cannot score {file}: {error}. Save each map as a grey PNG or a 2-D array.") from None
    return np.asarray(values)


def read_predictions(file: Location, dataset: Dataset, split: Split) -> list[list[int]]:
    """Each image's ranked classes, from lines of `image,class,class,...`."""
    classes = dataset.manifest.classes
    label_of = {fold(key): at for part in ("id", "name") for at, c in enumerate(classes) if (key := getattr(c, part))}
    lines = [by_commas(line) for line in file.text().splitlines()]
    given = {fold(tidy(cells[0])): cells[1:] for cells in lines if cells}
    ranked = []
    for name in split.rows["name"].to_pylist():
        if not given.get(fold(name)):
            raise UserError(f"{file} has no line for {name}. Give `image,class,class,...` for every image.")
        if unknown := [key for key in given[fold(name)] if fold(key) not in label_of]:
            raise UserError(f"{file} gives {name} the class {unknown[0]!r}. Use the dataset's class names or ids.")
        ranked.append([label_of[fold(key)] for key in given[fold(name)]])
    return ranked


def count_maps(maps: Location, split: Split, ranked: list[list[int]] | None, report: Reporter) -> Counts:
    folder = Tree(maps)
    paths = find_maps(folder, split.name, split.rows["name"].to_pylist(), (".npy", ".png"))

    def count(row: int) -> Counts:
        return count_image(row, read_map(folder.root / paths[row]), ranked[row] if ranked else None, split.truth(row))

    return sum(with_progress(thread_map(count, range(len(split))), report, "Scoring", len(split)), Counts())
