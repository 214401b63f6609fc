"""Small files and runs that the tests share."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from data_prep.dataset.order import Order
from data_prep.dataset.reader import Dataset
from data_prep.errors import Stopped
from data_prep.events import Metrics, Note, Progress, TrainingProgress, silent
from data_prep.packing.pack import PackOptions, pack
from data_prep.storage import locate
from orchestrator.runs.resolve import resolve_spec
from orchestrator.tracking.store import open_store
from orchestrator.workspace import Workspace
from wsl_models import run
from wsl_models.context import RunContext
from wsl_models.inference import labelling
from wsl_models.methods.registry import all_recipes, find_method
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.training.batches import Batches
from wsl_models.training.loop import backward, distribute

ROOT = Path(__file__).parent.parent
SMALL = {"crop": 32, "resize": 40, "test_size": 48, "batch_size": 6}
SMALL_LTG = {"crop": 40, "local_crop": 16, "steps": 4, "warmup_steps": 2, "contrast_start": 1, "segmentation_start": 2}


def picture(seed=0, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write(folder, files):
    """Text, bytes, an image as a PNG, or a number as the seed of a JPEG."""
    for name, content in files.items():
        if isinstance(content, int):
            content = encoded(picture(content))
        elif isinstance(content, Image.Image):
            content = encoded(content, "PNG")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def packed(source, target, **options):
    return pack(locate(str(source)), locate(str(target)), PackOptions(**options))


def rows(dataset):
    return {row["name"]: row for row in dataset.index.to_pylist()}


def tags(dataset):
    return {name: [dataset.class_names[tag] for tag in row["tags"]] for name, row in rows(dataset).items()}


def edges(row):
    return [[box[edge] for edge in ("x0", "y0", "x1", "y1")] for box in row["boxes"]]


def find(dataset, name):
    """A sample's split, and its row there."""
    split = dataset.split(rows(dataset)[name]["split"])
    return split, split.rows["name"].to_pylist().index(name)


def mask_of(dataset, name):
    split, row = find(dataset, name)
    return split.truth(row).mask


def wsol_files(sizes, classes=3):
    files, seed = {}, 0
    for split, count in sizes.items():
        names = [f"{split}/c{at % classes}/{at}.jpg" for at in range(count)]
        files |= {name: (seed := seed + 1) for name in names}
        files[f"metadata/{split}/image_ids.txt"] = "\n".join(names)
        files[f"metadata/{split}/class_labels.txt"] = "\n".join(f"{n},{at % classes}" for at, n in enumerate(names))
        if split != "train":
            files[f"metadata/{split}/localization.txt"] = "\n".join(f"{name},4,3,34,27" for name in names)
    return files


def voc_files():
    """12 images to learn from, of which 2 have masks, and 5 to score."""
    files = {}
    for split, count, masked in (("train", 12, 2), ("val", 5, 5)):
        files[f"ImageSets/Segmentation/{split}.txt"] = "\n".join(f"{split}{at}" for at in range(count))
        for at in range(count):
            name, value = [("cat", 8), ("dog", 12), ("person", 15)][at % 3]
            files[f"JPEGImages/{split}{at}.jpg"] = 100 * count + at
            files[f"Annotations/{split}{at}.xml"] = f"<annotation><object><name>{name}</name></object></annotation>"
            if at < masked:
                mask = files[f"SegmentationClass/{split}{at}.png"] = Image.new("L", (40, 30))
                mask.paste(255, (4, 2, 36, 28))
                mask.paste(value, (6, 4, 34, 26))
    return files


class Recorder:
    def __init__(self, interrupt_at=None, on_progress=silent):
        self.curves, self.notes, self.interrupt_at, self.on_progress = {}, [], interrupt_at, on_progress

    def __call__(self, event):
        match event:
            case Metrics(self.interrupt_at):
                raise KeyboardInterrupt
            case Metrics(step, values):
                for key, value in values.items():
                    self.curves.setdefault(key, {})[step] = value
            case Note(text):
                self.notes.append(text)
            case Progress():
                self.on_progress(event)


def stop_after(images):
    def on_progress(event):
        if isinstance(event, TrainingProgress) and event.done == images:
            raise Stopped

    return Recorder(on_progress=on_progress)


def spec_for(dataset, recipe="trilite", **settings):
    return resolve_spec(recipe, settings, dataset, silent)


def small_run(method, backbone, **settings):
    """The method's first recipe, and those settings for a run of a moment that its config has."""
    name, recipe = next(item for item in all_recipes().items() if item[1].config.method == method)
    small = SMALL_LTG | SMALL | {"steps": 10, "backbone": backbone, "precision": "fp32", "sam": "none"} | settings
    return name, {key: value for key, value in small.items() if key in type(recipe.config).model_fields}


def small_spec(method, dataset, backbone, **settings):
    recipe, settings = small_run(method, backbone, **settings)
    return spec_for(dataset, recipe, **settings)


def context_for(dataset, folder, reporter=None, device="cpu"):
    group = WorkerGroup.current(torch.device(device))
    return RunContext(Dataset(dataset.location), locate(folder / "features"), group, reporter or silent)


def trained(spec, dataset, folder, name="run", reporter=None):
    files = run.RunFiles(locate(folder / name))
    run.train_and_score(spec, files, context_for(dataset, folder, reporter))
    return files.model.load()


def gradients(spec, dataset, folder, device="cpu"):
    context, split = context_for(dataset, folder, device=device), dataset.split("train")
    method = find_method(spec.config.method)(spec, context)
    order = Order(split.shard_sizes, spec.config.batch_size, 0)
    batches = Batches(split, len(spec.classes), method.training_inputs(split), order, context.group)
    torch.manual_seed(0)
    model = method.build(spec, method.precision, pretrained=True).to(device)
    model.start(batches)
    wrapped = distribute(model, context.group)
    backward(wrapped, next(batches([5])), context.group, model.micro_batch)
    return {name: weights.grad for name, weights in model.named_parameters() if weights.requires_grad} | dict(
        model.named_buffers()
    )


def whole_run(spec, dataset, folder, device):
    """Interrupted, resumed, scored with pictures, and used on a photo."""
    files, recorder = run.RunFiles(locate(folder / "run")), Recorder()
    with pytest.raises(KeyboardInterrupt):
        run.train(spec, files, context_for(dataset, folder, Recorder(interrupt_at=3), device))
    run.train_and_score(spec, files, context := context_for(dataset, folder, recorder, device))
    labelling.train_and_label(spec, files, context)
    return recorder.curves["loss"], json.loads(files.scores.read())["images"], maps_of_a_photo(files, device).shape


def maps_of_a_photo(files, device):
    pipeline = run.load_pipeline(files.model, WorkerGroup(torch.device(device)), "predict")
    (prediction,) = pipeline.predict(pipeline.photo_views([photo := np.array(picture())])).cpu().each()
    pipeline.objects(photo, (40, 30), prediction)
    return prediction.maps_BKHW


def _ranked(rank, size, folder, function, arguments, backend):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    torch.save(function(*arguments), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
    # After DDP, gloo's threads outlive the group. One that frees a tensor while Python shuts down aborts the process.
    os._exit(0)


def on_ranks(size, folder, function, *arguments, backend="gloo"):
    """Each rank's result of a function, from real processes."""
    torch.multiprocessing.spawn(_ranked, (size, folder, function, arguments, backend), size)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(size)]


def command(*arguments):
    return [sys.executable, "-m", "orchestrator", *map(str, arguments)]


def run_wslab(*arguments, **options):
    """Run the command in a process of its own, and require success."""
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done


def own_method_example():
    return (ROOT / "docs/own-method.md").read_text().partition("```python\n")[2].partition("```")[0]


def as_settings(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def tracked_runs():
    client, experiment = open_store(Workspace.at())
    return client, client.search_runs([experiment])
