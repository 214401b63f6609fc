"""A trained run as a Python function of photos. Importing this does not load torch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from data_prep import images
from data_prep.errors import BadFile
from data_prep.geometry import Size
from data_prep.parallel import Mapper
from data_prep.storage import locate
from orchestrator.workspace import Workspace
from wsl_models.config import Device, check_device

if TYPE_CHECKING:
    from data_prep.exports.instances import Instance
    from wsl_models.inference.prediction import Prediction
    from wsl_models.training.checkpoint import Checkpoint

Photo = NDArray[np.uint8]
Source = str | os.PathLike[str] | bytes | Image.Image | Photo


class Object(NamedTuple):
    """In the pixels of the upright photo."""

    name: str
    score: float
    box: list[int]
    """Pixel edges: x0, y0, x1, y1."""
    mask: NDArray[np.bool_]


class Predictor:
    """Finds a trained run's objects in a photo: `Predictor.of("my-run")("photo.jpg")`."""

    def __init__(self, stored: Checkpoint, device: str = "auto", settings: Mapping[str, Any] | None = None) -> None:
        from wsl_models.run import load_pipeline
        from wsl_models.runtime.devices import local_device
        from wsl_models.runtime.distributed import WorkerGroup

        check_device(device)
        self.pipeline = load_pipeline(stored, WorkerGroup(local_device(device)), "predict", settings)
        self.classes = self.pipeline.spec.class_names

    @classmethod
    def of(
        cls,
        run: str | os.PathLike[str],
        workspace: str | os.PathLike[str] | None = None,
        device: Device = "auto",
        **settings: Any,
    ) -> Predictor:
        """Load a run by its name or its folder. `settings` change how it is run, such as `test_size=448`."""
        from orchestrator.runs.run import Run

        return cls(Run.trained(Workspace.at(workspace).find_run(run)).files.model, device, settings)

    def __call__(self, photo: Source) -> list[Object]:
        """The objects in a file, its bytes, a Pillow image or an RGB array, the most certain first."""
        (found,) = self.find([self.open(photo)])
        return [Object(self.classes[item.label], item.score, item.box, item.mask()) for item in found]

    def open(self, photo: Source) -> tuple[Photo, Size]:
        """Upright pixels, which may be fewer than a large file has, and the photo's full size."""
        if isinstance(photo, str | os.PathLike):
            try:
                return self.open(locate(photo).read())
            except BadFile as error:
                raise BadFile(f"Cannot use {photo}: {error}.") from None
        if isinstance(photo, bytes):
            return np.array(images.decode(photo, self.pipeline.decoding_side)), images.upright_size(photo)
        upright = images.upright_rgb(photo if isinstance(photo, Image.Image) else Image.fromarray(photo))
        return np.array(upright), upright.size

    def _predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        for batch in batched(photos, self.pipeline.batch_size):
            yield from self.pipeline.predict(self.pipeline.photo_views(batch)).cpu().each()

    def find(self, photos: Sequence[tuple[Photo, Size]]) -> Iterator[list[Instance]]:
        """Several photos are refined on a core each. On a CPU, enough of them each go through the network there too."""
        from wsl_models.runtime.distributed import WorkerGroup, core_map

        if WorkerGroup(self.pipeline.device).has_a_core_each(len(photos)):
            return core_map(lambda photo: self.pipeline.objects(*photo, next(self._predict(photo[:1]))), photos)
        mapper: Mapper = core_map if len(photos) > 1 else map
        each = zip(photos, self._predict(pixels for pixels, _ in photos), strict=True)
        return mapper(lambda item: self.pipeline.objects(item[0][0], item[0][1], item[1]), each)

    def maps(self, photos: Source | Sequence[Source]) -> dict[str, NDArray[np.float32]]:
        """The network's `maps` and `classes`, as ONNX gives them. Maps of several shapes are resized to the largest."""
        from wsl_models.inference.refine import resize

        if isinstance(photos, str | os.PathLike | bytes | Image.Image) or getattr(photos, "ndim", 4) < 4:
            return self.maps([cast("Source", photos)])
        each = [one[:2] for one in self._predict(self.open(photo)[0] for photo in photos)]
        shape = tuple(max(sides) for sides in zip(*(maps.shape[1:] for maps, _ in each), strict=True))
        maps, classes = [resize(maps, shape).numpy() for maps, _ in each], [classes.numpy() for _, classes in each]
        return {"maps": np.array(maps), "classes": np.array(classes)}
