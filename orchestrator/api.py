"""The functions that `import wslab` gives, and that the command line calls.

Each checks what it can before it imports torch, so that importing them, and a mistake, are quick.
"""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from data_prep.errors import UserError
from data_prep.events import Reporter, silent
from data_prep.sources.tags import TagOptions
from data_prep.storage import locate
from orchestrator import results
from orchestrator.workspace import Workspace
from wsl_models.config import Device, as_typed, check_device
from wsl_models.methods.registry import find_recipe, recipe_name

Address = str | os.PathLike[str]
"""A path or an s3:// URL. For a dataset, a string may also be its name in the workspace."""
Settings = Mapping[str, Any]


@contextlib.contextmanager
def _reporting(quiet: bool) -> Iterator[Reporter]:
    from orchestrator.compute.job_queue.status import storing_status
    from orchestrator.reports.display import Display

    with contextlib.nullcontext(silent) if quiet else Display() as report:
        yield storing_status(report)


def _dataset(address: Address) -> str:
    return address if isinstance(address, str) else os.path.abspath(address)


def _typed(settings: Settings | None, more: Settings) -> dict[str, str]:
    return {key: as_typed(value) for key, value in {**(settings or {}), **more}.items()}


def with_config(
    config: Address | None, typed: dict[str, str], grid: bool = False, seeds: bool = False
) -> dict[str, str]:
    """The file's settings, under those that are typed. A list in it may be a `grid`, and `seeds` replaces its seed."""
    if config is None:
        return typed
    from orchestrator.runs.config_file import read_settings

    replaced = {key for axis in typed for key in axis.split("/")} | ({"seed"} if seeds else set())
    stored = read_settings(locate(config), "," if grid else "+")
    return {key: value for key, value in stored.items() if key not in replaced} | typed


def _tag_options(column: str | int | None, separator: str | None, none: str | Sequence[str] | None) -> TagOptions:
    names = none.split(",") if isinstance(none, str) else none
    nothing = None if names is None else tuple(filter(None, map(str.strip, names)))
    return TagOptions(None if column is None else str(column), separator, nothing)


def _require_within(low: float, high: float = math.inf, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not low <= value <= high:
            raise UserError(f"{name}={value} must be at least {low}{f' and at most {high}' * (high < math.inf)}.")


def _min_score(given: float | None) -> float:
    from data_prep.exports.labels import MIN_SCORE

    _require_within(0, 1, min_score=given)
    return MIN_SCORE if given is None else given


def pack(
    source: Address,
    dataset: Address,
    *,
    format: str | None = None,
    tags: Address | None = None,
    tag_column: str | int | None = None,
    tag_separator: str | None = None,
    none: str | Sequence[str] | None = None,
    year: int | str | None = None,
    max_side: int | None = None,
    select: float | None = None,
    skip_damaged: bool = False,
    replace: bool = False,
    workspace: Address | None = None,
    quiet: bool = False,
) -> results.PackResult:
    """Pack a folder or a table of tagged images into a dataset.

    `format` and `year` choose a layout where it is not found by itself. `max_side` shrinks larger images, and `select`
    makes a select split of that share of the annotated ones. Without `replace`, a different dataset is refused.
    `tags` is a table or COCO file that lies elsewhere. `none` replaces the names that mean no object, such as "good".
    """
    from data_prep.dataset.summary import summarise
    from data_prep.packing.pack import PackOptions
    from orchestrator.commands.pack import pack_anywhere

    _require_within(16, max_side=max_side)
    _require_within(0.001, 0.9, select=select)
    reading = locate(tags) if tags else None, _tag_options(tag_column, tag_separator, none)
    options = PackOptions(format, str(year) if year else None, max_side, select, skip_damaged, replace, *reading)
    with _reporting(quiet) as report:
        packed = pack_anywhere(locate(source), _dataset(dataset), options, Workspace.at(workspace), report)
    return results.PackResult.from_dict(summarise(packed))


@overload
def train(
    recipe: str, data: Address, settings: Settings | None = None, *, dry_run: Literal[True], **options: Any
) -> results.Plan: ...
@overload
def train(recipe: str, data: Address, settings: Settings | None = None, **options: Any) -> results.TrainResult: ...
def train(
    recipe: str,
    data: Address,
    settings: Settings | None = None,
    *,
    name: str | None = None,
    score: bool = True,
    config: Address | None = None,
    dry_run: bool = False,
    workspace: Address | None = None,
    quiet: bool = False,
    **more_settings: Any,
) -> results.TrainResult | results.Plan:
    """Train a recipe on a dataset and, with `score`, score it. The same call again resumes.

    Settings are keywords, such as `epochs=5`, or a mapping. With no `name`, the run's is made from them and the data.
    `config` is a YAML file of more. `recipe` may be your own method, as "FILE.py:Class".
    """
    changes = with_config(config, _typed(settings, more_settings))
    find_recipe(recipe := recipe_name(recipe)).config.changed(changes)

    from orchestrator.commands import train as command

    with _reporting(quiet) as report:
        if dry_run:
            return results.Plan.from_dict(
                command.train(recipe, _dataset(data), name, changes, Workspace.at(workspace), report, score, True)
            )
        found = command.train(recipe, _dataset(data), name, changes, Workspace.at(workspace), report, score)
    return results.TrainResult.from_dict(found)


def evaluate(
    run: Address,
    settings: Settings | None = None,
    *,
    data: Address | None = None,
    split: str | None = None,
    workers: int | None = None,
    device: Device = "auto",
    masks: Address | None = None,
    pseudo_labels: Address | None = None,
    maps: Address | None = None,
    min_score: float | None = None,
    save: str | None = None,
    workspace: Address | None = None,
    quiet: bool = False,
    **more_settings: Any,
) -> results.EvalResult:
    """Score a trained run, by default on its own dataset's scored split.

    Settings such as `test_size=448` change how it is run. `masks` and `pseudo_labels` are folders for PNGs.
    Where the split has boxes, `details["objects"]` has the scores of the objects from `min_score` up.
    `maps` is a folder for what `wslab score --maps` reads, and `save` a name for the scores, for `wslab compare`.
    """
    check_device(device)
    _require_within(1, workers=workers)
    folders = [locate(folder) if folder else None for folder in (masks, pseudo_labels, maps)]
    if twice := next((folder for folder in folders if folder and folders.count(folder) > 1), None):
        raise UserError(f"{twice} is given twice. Give each kind of mask a folder of its own.")

    from orchestrator.commands import evaluate as command
    from wsl_models.scoring.base import Outputs

    changes, space, dataset = _typed(settings, more_settings), Workspace.at(workspace), _dataset(data) if data else None
    outputs, least = Outputs(None, *folders), _min_score(min_score)
    with _reporting(quiet) as report:
        found = command.evaluate(
            _dataset(run), dataset, split, workers, device, changes, outputs, least, save, space, report
        )
    return results.EvalResult.from_dict(found)


def score(
    truth: Address,
    labels: Address,
    *,
    split: str | None = None,
    skip_corrected: bool = False,
    save: str | None = None,
    workspace: Address | None = None,
) -> results.ObjectScores:
    """Score anyone's objects on the photos that a truth covers. Each may be COCO, YOLO, VOC or Label Studio's JSON.

    The truth may also be a dataset, or its `split`. `skip_corrected` leaves out the photos that are the user's work.
    """
    from data_prep.dataset.manifest import Manifest
    from data_prep.sources.annotations.reading import is_dataset, read_annotations
    from orchestrator.runs.results import Result
    from wsl_models.metrics.object_files import score_objects

    place, space = locate(truth), Workspace.at(workspace)
    if isinstance(truth, str) and not place.exists() and not any(place.walk()):
        with contextlib.suppress(UserError):
            place = named if is_dataset(named := space.dataset(truth)) else place
    digest = Manifest.load(place).digest if is_dataset(place) else ""
    saved = Result(save or "", str(locate(labels)), save or "", space.reference(place), digest, {}, {})
    if save:
        saved.require_room(space)
    found = score_objects(read_annotations(place, split), read_annotations(locate(labels)), skip_corrected)
    if save:
        saved.save(space, found | ({"split": split} if split else {}))
    return results.ObjectScores.from_dict(found)


@overload
def sweep(
    recipe: str, data: Address, settings: Settings | None = None, *, name: str, dry_run: Literal[True], **options: Any
) -> results.Plan: ...
@overload
def sweep(
    recipe: str, data: Address, settings: Settings | None = None, *, name: str, **options: Any
) -> results.SweepResult: ...
def sweep(
    recipe: str,
    data: Address,
    settings: Settings | None = None,
    *,
    name: str,
    seeds: int | None = None,
    trials: int | None = None,
    asha: bool = False,
    metric: str | None = None,
    parallel: int | None = None,
    config: Address | None = None,
    dry_run: bool = False,
    workspace: Address | None = None,
    quiet: bool = False,
    **more_settings: Any,
) -> results.SweepResult | results.Plan:
    """Train and score a recipe at many settings, each on `seeds` seeds. The same call again resumes.

    A list is a grid, as `alpha=[1, 10]`, and `alpha="1:100:log"` is a range, in which Optuna tries `trials` values.
    `asha` ends trials that fall behind on `metric`. An incomplete sweep raises SweepFailed or SweepInterrupted.
    """
    from orchestrator.sweeps.space import Space

    _require_within(1, parallel=parallel, trials=trials)
    _require_within(1, 1000, seeds=seeds)
    given = {**(settings or {}), **more_settings}
    listed = {key: ",".join(map(as_typed, values)) for key, values in given.items() if isinstance(values, list | range)}
    changes = with_config(config, _typed(given, listed), grid=True, seeds=bool(seeds))
    space = Space.parse(changes, find_recipe(recipe := recipe_name(recipe)).config, seeds)

    from orchestrator.sweeps import sweep as command
    from orchestrator.sweeps.plan import Options

    with _reporting(quiet) as report:
        options = Options(trials, asha, metric, parallel)
        if dry_run:
            return results.Plan.from_dict(
                command.dry_run(recipe, _dataset(data), name, space, options, Workspace.at(workspace), report)
            )
        found = command.sweep(recipe, _dataset(data), name, space, options, Workspace.at(workspace), report)
    if (result := results.SweepResult.from_dict(found)).state == "finished":
        return result
    kind = results.SweepFailed if result.state == "failed" else results.SweepInterrupted
    error = kind(result.summary)
    error.result = result
    raise error


@overload
def label(
    photos: Address, out: Address, settings: Settings | None = None, *, dry_run: Literal[True], **options: Any
) -> results.Plan: ...
@overload
def label(photos: Address, out: Address, settings: Settings | None = None, **options: Any) -> results.LabelResult: ...
def label(
    photos: Address,
    out: Address,
    settings: Settings | None = None,
    *,
    tags: Address | None = None,
    layout: str | None = None,
    tag_column: str | int | None = None,
    tag_separator: str | None = None,
    none: str | Sequence[str] | None = None,
    formats: str | Sequence[str] = (),
    corrections: Address | None = None,
    min_score: float | None = None,
    recipe: str | None = None,
    name: str | None = None,
    config: Address | None = None,
    dry_run: bool = False,
    workspace: Address | None = None,
    quiet: bool = False,
    **more_settings: Any,
) -> results.LabelResult | results.Plan:
    """Train on tagged photos, and write their boxes and masks to the folder `out`, as COCO and a gallery.

    `photos` has a folder for each class, or a table of tags. It is read as by `pack`, with `layout` for `format`.
    `formats` adds others, such as "yolo". The default `recipe` is detect. Objects under `min_score` are left out.
    `corrections` is the report's file, or annotations of some photos. The model learns from them, and `out` keeps them.
    """
    from data_prep.packing.pack import PackOptions
    from data_prep.sources.annotations.corrections import Corrections
    from orchestrator.commands import label as command
    from orchestrator.commands.destination import Destination

    recipe = recipe_name(recipe or command.default_recipe())
    changes, space, least = (
        with_config(config, _typed(settings, more_settings)),
        Workspace.at(workspace),
        _min_score(min_score),
    )
    corrected = Corrections(locate(out), locate(corrections) if corrections else None)
    destination = Destination(out, formats, "label", least, corrected)
    find_recipe(recipe).config.changed(changes)
    how = _tag_options(tag_column, tag_separator, none)
    reading = PackOptions(layout, tags=locate(tags) if tags else None, tag_options=how)
    with _reporting(quiet) as report:
        if dry_run:
            return results.Plan.from_dict(
                command.dry_run(locate(photos), reading, recipe, name, changes, space, report)
            )
        found = command.label(locate(photos), reading, destination, recipe, name, changes, space, report)
    return results.LabelResult.from_dict(found)


def predict(
    run: Address,
    images: Address | Sequence[Address],
    out: Address,
    settings: Settings | None = None,
    *,
    formats: str | Sequence[str] = (),
    min_score: float | None = None,
    split: str | None = None,
    device: Device = "auto",
    workspace: Address | None = None,
    quiet: bool = False,
    **more_settings: Any,
) -> results.PredictResult:
    """Write a run's objects in untagged files, folders or a dataset, as `label` does. `Predictor` takes one photo."""
    from orchestrator.commands.destination import Destination
    from orchestrator.commands.photo_sets import find_photos

    check_device(device)
    space, destination = Workspace.at(workspace), Destination(out, formats, "predict", _min_score(min_score))
    given = [images] if isinstance(images, str | os.PathLike) else images
    photos = find_photos(list(map(_dataset, given)), split, space)

    from orchestrator.commands import predict as command

    with _reporting(quiet) as report:
        found = command.predict(
            _dataset(run), photos, destination, device, _typed(settings, more_settings), space, report
        )
    return results.PredictResult.from_dict(found)


def export(
    run: Address,
    out: Address,
    settings: Settings | None = None,
    *,
    size: tuple[int, int] | None = None,
    replace: bool = False,
    workspace: Address | None = None,
    **more_settings: Any,
) -> results.ExportResult:
    """Write a run's network as an ONNX file. `size` is its input's width and height, where photos keep their shape."""
    _require_within(1, size=min(size or [1]))
    if any((file := locate(out)).walk()):
        raise UserError(f"{file} is a folder. Give a file.")
    file.parent.require_writable()

    from orchestrator.commands import export as command

    found = command.export(Workspace.at(workspace).find_run(run), file, size, replace, _typed(settings, more_settings))
    return results.ExportResult.from_dict({"file": str(file), **found})


def draw_demo(folder: Address) -> Path:
    """Draw the demo's synthetic images, with their tags and the test boxes, in a new folder that `pack` takes."""
    from orchestrator.commands.demo import draw_dataset

    if any(locate(folder).walk()):
        raise UserError(f"{folder} is in use. Give a new or empty folder.")
    draw_dataset(path := Path(folder).expanduser(), {"train": 160, "test": 48})
    return path
