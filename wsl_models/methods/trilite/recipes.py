"""Our recipe for boxes, and the paper's three."""

from collections.abc import Mapping
from typing import Any

from wsl_models.config import RunConfig
from wsl_models.methods.recipes import Recipe, SmallCropRecipe
from wsl_models.methods.trilite.config import TriLiteConfig


class PaperRecipe(Recipe):
    """The paper chose its alpha for the benchmark's number of classes."""

    def configure(self, settings: Mapping[str, Any], classes: int) -> tuple[RunConfig, list[str]]:
        config = self.config.changed(settings)
        paper_alpha = None if "alpha" in settings else getattr(config, "alpha", None)
        if not paper_alpha or not self.paper_classes or classes >= self.paper_classes:
            return config, []
        alpha = paper_alpha * classes / self.paper_classes
        note = f"alpha is {alpha:g}: the paper's {paper_alpha:g}, scaled from {self.paper_classes} classes"
        return config.changed({"alpha": alpha}), [f"{note} to {classes}."]


_PAPER = TriLiteConfig(features="live", start="random", use_select=True, test_size=448, classifier_rate_factor=10)

RECIPES = {
    "trilite": SmallCropRecipe(
        "Boxes for any tagged dataset, from tags alone, trained from cached features",
        TriLiteConfig(crop=196, quantize=True),
    ),
    "trilite_cub": PaperRecipe(
        "TriLite on CUB-200-2011. Reported: Top-1 / Top-5 / GT-known Loc of 87.3 / 96.7 / 98.5",
        _PAPER.changed({"epochs": 30, "batch_size": 128, "learning_rate": 5e-5, "alpha": 100}),
        paper_classes=200,
        paper_images=(5994, 5794),
        reported={"top1_loc_max": 87.3, "top5_loc_max": 96.7, "gt_loc_max": 98.5},
    ),
    "trilite_imagenet": PaperRecipe(
        "TriLite on ImageNet-1K. Reported: Top-1 / Top-5 / GT-known Loc of 65.5 / 75.6 / 77.9",
        _PAPER.changed(
            {"epochs": 20, "batch_size": 256, "learning_rate": 5e-6, "classifier_rate_factor": 50, "alpha": 500}
            | {"map_dropout": 0.25, "class_dropout": 0.25, "contours": "all", "classifier": "pretrained"}
        ),
        paper_classes=1000,
        paper_images=(1_281_167, 50_000),
        reported={"top1_loc_max": 65.5, "top5_loc_max": 75.6, "gt_loc_max": 77.9},
    ),
    "trilite_openimages": PaperRecipe(
        "TriLite on the OpenImages WSOL benchmark. Reported: PxAP of 73.3",
        _PAPER.changed(
            {"epochs": 30, "batch_size": 32, "learning_rate": 1e-5, "alpha": 3}
            | {"map_dropout": 0, "resize": 480, "crop": 448}
        ),
        paper_classes=100,
        paper_images=(29_819, 5000),
        reported={"pxap": 73.3},
    ),
}
