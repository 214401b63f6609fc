"""A finder's network as one ONNX file, from 8-bit pixels to maps. B batch, S the input's side."""

import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from wsl_models.finder import Finder


class _Network(nn.Module):
    def __init__(self, finder: Finder[Any, Any]) -> None:
        super().__init__()
        self.encoder, self.model, self.read = finder.encoder(), finder.model, finder.read

    def forward(self, images_BSS3: Tensor) -> tuple[Tensor, Tensor]:
        maps, classes, _ = self.read(self.encoder(images_BSS3), None)
        return maps, classes


def description(finder: Finder[Any, Any]) -> dict[str, Any]:
    """What someone needs to know to use the network without wslab."""
    return {
        "classes": finder.card.class_names,
        "preprocessing": {
            "size": [finder.side, finder.side],
            "steps": "Turn upright, convert to RGB, and resize the whole photo, bilinear with antialiasing",
            "layout": "uint8: batch, height, width, channel. The network normalises it",
        },
        "maps": f"{finder.maps_meaning}. Each spans the whole photo",
        "thresholds": finder.thresholds,
        "config": finder.card.config.identity(),
    }


def to_onnx(finder: Finder[Any, Any]) -> bytes:
    """This changes the finder's backbone."""
    from timm.models import VisionTransformer

    network = _Network(finder).eval()
    for module in network.modules():
        if isinstance(module, VisionTransformer):  # Runtimes differ in how they would resize the position embedding.
            module.set_input_size(img_size=(finder.side, finder.side))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network,
            (torch.zeros(2, finder.side, finder.side, 3, dtype=torch.uint8),),
            input_names=["images"],
            output_names=["maps", "classes"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in description(finder).items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Tracebacks, with this machine's paths.
    return bytes(program.model_proto.SerializeToString())
