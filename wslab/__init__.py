"""Learn where objects are from image-level tags alone.

    import wslab

    labels = wslab.label("photos", "labels")  # A folder for each class in; boxes and masks out.
    objects = wslab.Predictor.of(labels.run)("new.jpg")

Each function does what the command of its name does. `workspace` is where datasets and runs are kept, and `quiet` turns
off the progress on standard error. A mistake raises `UserError`, whose message has the cause and the mend.
"""

from data_prep.errors import UserError
from orchestrator.api import draw_demo, evaluate, export, label, pack, predict, score, sweep, train
from orchestrator.predictor import Object, Predictor
from orchestrator.results import (
    EvalResult,
    ExportResult,
    LabelResult,
    ObjectScores,
    PackResult,
    Plan,
    PredictResult,
    SweepFailed,
    SweepInterrupted,
    SweepResult,
    TrainResult,
)

__all__ = [
    "EvalResult",
    "ExportResult",
    "LabelResult",
    "Object",
    "ObjectScores",
    "PackResult",
    "Plan",
    "PredictResult",
    "Predictor",
    "SweepFailed",
    "SweepInterrupted",
    "SweepResult",
    "TrainResult",
    "UserError",
    "draw_demo",
    "evaluate",
    "export",
    "label",
    "pack",
    "predict",
    "score",
    "sweep",
    "train",
]
