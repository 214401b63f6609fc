"""A run's model as an MLflow pyfunc model: our checkpoint and our code, with nothing pickled."""

from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.errors import UserError
from data_prep.storage import locate
from data_prep.storage.partial import temporary_folder
from orchestrator.tracking.version import PACKAGES
from wsl_models.methods import own
from wsl_models.training.checkpoint import Checkpoint

NAME = "model"


def _requirements() -> list[str]:
    """Ours, without the project itself: the model holds its code, and an index's `wslab` would be a stranger's."""
    wanted = ["filelock", "huggingface-hub", "numba", "numpy", "opencv-python-headless", "pillow", "pillow-heif"]
    wanted += ["psutil", "pyarrow", "pycocotools", "pydantic", "pyyaml", "safetensors", "timm", "torch"]
    return [
        f"{name}=={found.version.partition('+')[0]}" for name in wanted for found in metadata.distributions(name=name)
    ]


def _method_of(stored: Checkpoint) -> str:
    return str(stored.metadata()["config"]["method"]).partition("@")[0]


def log_model(client: Any, experiment: str, run_id: str, stored: Checkpoint) -> None:
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model
    from mlflow.pyfunc import save_model

    earlier = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
    logged = earlier[0] if earlier else client.create_logged_model(experiment, NAME, run_id)
    if logged.status == "READY":
        return
    with temporary_folder() as folder:
        data, target = locate(folder) / "checkpoint", Path(folder, NAME)
        for entry in stored.folder.walk():
            (data / entry.path).write((stored.folder / entry.path).read())
        save_model(
            target,
            loader_module=__name__,
            data_path=str(data),
            code_paths=[*PACKAGES, *own.in_use([_method_of(stored)])[0]],
            pip_requirements=sorted(set(_requirements())),
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
            signature=False,
        )
        client.log_model_artifacts(logged.model_id, str(target))
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    client.finalize_logged_model(logged.model_id, "READY")


class _Loaded:
    def __init__(self, folder: str) -> None:
        from orchestrator.predictor import Predictor

        if ":" in (method := _method_of(stored := Checkpoint(locate(folder)))):
            own.use(method, remember=False)  # Loading an MLflow model is trusting the code in it.
        self.predictor = Predictor(stored)

    def predict(self, photos: Any, params: Any = None) -> dict[str, Any]:
        """From 8-bit RGB images, as one array or a list of any sizes, to `maps` and `classes`."""
        pixels = [np.asarray(photo) for photo in (next(iter(photos.values())) if isinstance(photos, dict) else photos)]
        if not all(photo.ndim == 3 and photo.dtype.kind in "iu" for photo in pixels):
            raise UserError("The model takes a list of 8-bit RGB images, each of height, width and 3.")
        return self.predictor.maps([photo.astype(np.uint8) for photo in pixels])


def _load_pyfunc(folder: str) -> _Loaded:
    """MLflow calls this by name."""
    return _Loaded(folder)
