"""`export`: a run's network as an ONNX file."""

from collections.abc import Mapping
from typing import Any

import torch

from data_prep.errors import UserError
from data_prep.geometry import Size
from data_prep.serialization import digest_of
from data_prep.storage import Location
from orchestrator.runs.run import Run
from wsl_models.inference.onnx_export import description, input_size, to_onnx
from wsl_models.run import load_pipeline
from wsl_models.runtime.distributed import WorkerGroup


def export(
    run: Location, file: Location, size: Size | None, replace: bool, settings: Mapping[str, str]
) -> dict[str, Any]:
    """A file that the same command wrote is left as it is."""
    changes = {key: value for key, value in settings.items() if (key, value) != ("precision", "fp32")}
    model = Run.trained(run).files.model
    source = digest_of([model.metadata()["sha256"], changes, size])
    is_there = file.exists() and not replace
    if is_there and source.encode() not in file.read():
        raise UserError(f"{file} exists. Give another file, or add --replace.")
    pipeline = load_pipeline(model, WorkerGroup(torch.device("cpu")), "export", changes)
    size = input_size(pipeline, size)
    if not is_there:
        file.write(to_onnx(pipeline, size, source))
    return description(pipeline, size)
