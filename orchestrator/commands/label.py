"""`label`: pack tagged photos, train on them, and write each one's boxes and masks."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.compute as pc

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.packing.pack import PackOptions
from data_prep.serialization import digest_of
from data_prep.storage import Location
from data_prep.storage.partial import temporary_folder
from orchestrator.commands.destination import Destination
from orchestrator.commands.pack import pack_anywhere
from orchestrator.commands.photo_sets import of_dataset
from orchestrator.compute.placement import IMAGES_A_WORKER
from orchestrator.tracking.address import is_server, tracking_uri
from orchestrator.tracking.store import open_for_runs
from orchestrator.workspace import Workspace, as_name
from wsl_models.inference.class_audit import audit_classes
from wsl_models.methods.registry import all_recipes, find_method

EVIDENCE = {
    "subject": "the subject of their photos",
    "detail": "details, which photos without the tag lack",
    "unclear": "the subject, though they may be details",
}
NAMED = 12
CANNOT_LEARN = (
    "Only detect, with SAM, learns from corrections and outlines drawn boxes. The other photos stay as they were."
)


def default_recipe() -> str:
    return next(name for name, recipe in all_recipes().items() if recipe.labels)


def evidence_notes(evidence: Mapping[str, str]) -> Iterator[str]:
    for kind, meaning in EVIDENCE.items():
        if names := [name for name, chosen in evidence.items() if chosen == kind]:
            listed = ", ".join(names[:NAMED]) + f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
            yield f"Taken as {meaning}: {listed}."


def _names(source: Location, reading: PackOptions) -> tuple[Location, str, str]:
    """The photos' folder, the start of a run's name, and the dataset's name."""
    folder = source.parent if source.exists() else source
    stem = as_name(f"label-{folder.name}")[:80]
    return folder, stem, f"{stem}-{digest_of([str(source), str(reading.tags)])[:8]}"


def _pack(source: Location, data: str, reading: PackOptions, workspace: Workspace, report: Reporter) -> Dataset:
    options = dataclasses.replace(reading, skip_damaged=True, replace=True, to_label=True)
    dataset = pack_anywhere(source, data, options, workspace, report)
    if not pc.any(pc.greater(pc.list_value_length(dataset.index["tags"]), 0)).as_py():
        mend = "Put the photos in a folder for each class, or give a table with --tags."
        raise UserError(" ".join(["No photo has a tag.", *dataset.manifest.notes[:1], mend]))
    return dataset


def dry_run(
    source: Location,
    reading: PackOptions,
    recipe: str,
    name: str | None,
    settings: Mapping[str, str],
    workspace: Workspace,
    report: Reporter,
) -> dict[str, Any]:
    """The photos are packed in a temporary folder."""
    with temporary_folder() as folder:
        dataset = _pack(source, "photos", reading, Workspace.at(folder), report)

        from orchestrator.runs.dry_run import plan_of
        from orchestrator.runs.resolve import named_spec, resolve_spec

        spec = resolve_spec(recipe, settings, dataset, report)
        name, spec = named_spec(name, _names(source, reading)[1], recipe, spec, settings, workspace)
        return plan_of(name, recipe, [spec], dataset, workspace, "train")


def label(
    source: Location,
    reading: PackOptions,
    destination: Destination,
    recipe: str,
    name: str | None,
    settings: Mapping[str, str],
    workspace: Workspace,
    report: Reporter,
) -> dict[str, Any]:
    folder, stem, data = _names(source, reading)
    workspace.run(name or stem)
    workspace.create()
    if is_server(tracking_uri(workspace)):
        open_for_runs(workspace)
    with (workspace.features / data).lock_when_free():  # Another `label` of these photos might replace the dataset.
        dataset = _pack(source, data, reading, workspace, report)
        photos, split = of_dataset(dataset)._replace(folder=folder.name), dataset.split(dataset.name_of("train"))

        # These come after packing, whose processes should not be forks of torch.
        from orchestrator.commands.correct import corrected_labels
        from orchestrator.runs.execute import execute_run
        from orchestrator.runs.resolve import named_spec, resolve_spec
        from orchestrator.runs.run import set_aside
        from orchestrator.runs.stages import Task
        from wsl_models.inference.labelling import StoredLabels, train_and_label

        notes = list(dataset.manifest.notes)
        spec = resolve_spec(recipe, settings, dataset, lambda note: notes.append(str(note)))
        (pipeline := find_method(spec.config.method).pipeline_type).fetch(spec)
        assert destination.corrections is not None
        corrections, said = destination.corrections.settle(split, photos.identities, spec.class_names)
        notes += said + [CANNOT_LEARN] * bool(corrections and not pipeline.learns(spec))
        if name and (aside := set_aside(workspace, name, data, spec.dataset_digest)):
            notes.append(f"The photos have changed, so the earlier run {name!r} is now {aside!r}.")
        name, spec = named_spec(name, stem, recipe, spec, settings, workspace)
        report(Note(f"Labelling {len(dataset.index):,} photos of {len(spec.classes):,} classes with {recipe}."))
        for note in notes:
            report(Note(note))
        workers = math.ceil(len(dataset.index) / IMAGES_A_WORKER)
        task = Task(train_and_label, lambda run: StoredLabels(run.files).is_whole(len(dataset.index)), "train", workers)
        run, tracked = execute_run(task, name, recipe, spec, dataset, workspace, report)
        stored = StoredLabels(run.files)
        found = corrected_labels(run, corrections, dataset, workspace, report) if corrections else stored.photos
        summary = stored.summary()
        evidence = dict(zip(spec.class_names, summary.evidence, strict=False))
        for note in evidence_notes(evidence):
            notes.append(note)
            report(Note(note))
        doubts = audit_classes(found, spec.class_names, list(evidence.values()), pipeline.learns(spec))
        issues = {row: issue for row, issue in summary.tag_issues.items() if row not in corrections}
        written = destination.fill(photos.labels(spec.classes, found), issues, dataset.manifest.skipped, notes, doubts)
    judged = {
        "corrected": len(corrections),
        "evidence": evidence,
        "doubtful_classes": [doubt._asdict() for doubt in doubts],
    }
    return {"run": run.folder.name, "recipe": recipe, "mlflow_run": tracked} | written | judged
