"""The methods for masks learn where drawn objects are, from tags alone."""

import numpy as np
import pytest
from PIL import Image

from data_prep.storage import locate
from orchestrator.commands.demo import CLASSES, draw_scene
from tests.helpers import context_for, encoded, packed, spec_for, write
from wsl_models import run

SETTINGS = {
    "segment": {"crop": 112, "test_size": 112, "steps": 150, "batch_size": 16},
    "ltg_voc": {"backbone": "deit", "image_size": 64, "crop": 64, "local_crop": 32, "local_crops": 2, "steps": 60}
    | {"warmup_steps": 5, "contrast_start": 40, "segmentation_start": 20, "micro_batch": 4, "learning_rate": 3e-5}
    | {"head_rate_factor": 70, "cam_scales": "1", "test_scales": "1", "flips": False}
    | {"refine": True},
}


def scenes(folder, classes):
    random = np.random.default_rng(0)
    names = ["background", *classes]
    files = {"labelmap.txt": "".join(f"{name}:{60 * at},0,0::\n" for at, name in enumerate(names))}
    for split, count in (("train", 48), ("val", 16)):
        files[f"ImageSets/Segmentation/{split}.txt"] = "\n".join(f"{split}{at}" for at in range(count))
        for at in range(count):
            pixels, inside = draw_scene(tag := classes[at % len(classes)], random)
            files[f"JPEGImages/{split}{at}.jpg"] = encoded(Image.fromarray(pixels))
            files[f"Annotations/{split}{at}.xml"] = f"<annotation><object><name>{tag}</name></object></annotation>"
            if split == "val":
                files[f"SegmentationClass/val{at}.png"] = Image.fromarray(inside.astype(np.uint8) * names.index(tag))
    return packed(write(folder / "source", files), folder / "dataset")


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "classes"), [("segment", CLASSES), ("ltg_voc", ("checked", "striped"))])
def test_masks_are_learned(recipe, classes, tmp_path):
    """All background scores under 30, and an untrained model under 20. Seeds and rounding give 57 to 85."""
    dataset = scenes(tmp_path, classes)
    files, context = run.RunFiles(locate(tmp_path / "run")), context_for(dataset, tmp_path)
    run.train(spec_for(dataset, recipe, **SETTINGS[recipe]), files, context)
    scores = run.evaluate(files, context, "val")

    assert min(scores["miou"], scores["cam_miou"]) >= 45
