"""A pipeline's network as one ONNX file, from 8-bit pixels to maps. B batch, H and W pixels."""

import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from data_prep.errors import UserError
from data_prep.geometry import Size
from wsl_models.inference.pipeline import Pipeline


class _Network(nn.Module):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.encoder, self.model, self.predict = pipeline.encoder(), pipeline.model, pipeline.predict_traceably

    def forward(self, images_BHW3: Tensor) -> tuple[Tensor, Tensor]:
        return self.predict(self.encoder(images_BHW3).float(), (images_BHW3.shape[2], images_BHW3.shape[1]))[:2]


def input_size(pipeline: Pipeline, asked: Size | None) -> Size:
    sizes = pipeline.input_sizes(asked or (pipeline.side, pipeline.side))
    if len(sizes) > 1:
        raise UserError("An ONNX file takes one size of image, and this run averages several. Add test_scales=1.")
    if asked and asked != sizes[0]:
        raise UserError(f"This run resizes such a photo to {sizes[0][0]}x{sizes[0][1]}. Give that --size, or none.")
    return sizes[0]


def description(pipeline: Pipeline, size: Size) -> dict[str, Any]:
    """What someone needs to know to use the network without wslab."""
    return {
        "classes": pipeline.spec.class_names,
        "preprocessing": {
            "size": list(size),
            "steps": "Turn upright, convert to RGB, and resize the whole photo, bilinear with antialiasing",
            "layout": "uint8: batch, height, width, channel. The network normalises it",
        },
        "maps": f"{pipeline.maps_meaning}. Each spans the whole photo",
        "thresholds": pipeline.thresholds,
        "config": pipeline.spec.config.identity(),
    }


def to_onnx(pipeline: Pipeline, size: Size, source: str) -> bytes:
    """`source` stands for the weights and the settings."""
    from timm.models import vision_transformer

    network, example = _Network(pipeline).eval(), torch.zeros(2, *size[::-1], 3, dtype=torch.uint8)
    resample, by_grid = vision_transformer.resample_abs_pos_embed, dict[tuple[int, ...], Tensor]()

    def as_a_constant(embedding: Tensor, new_size: Sequence[int], **options: Any) -> Tensor:
        """Runtimes differ in how they would resize the position embedding."""
        if (grid := tuple(new_size)) not in by_grid:
            by_grid[grid] = resample(embedding, new_size, **options).detach().clone()
        return by_grid[grid]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        mock.patch.object(vision_transformer, "resample_abs_pos_embed", as_a_constant),
    ):
        network(example[:1])
        names: dict[str, Any] = {"input_names": ["images"], "output_names": ["maps", "classes"]}
        program = torch.onnx.export(network, (example,), **names, dynamic_shapes=({0: "batch"},), verbose=False)
    assert program is not None
    metadata = description(pipeline, size) | {"source": source}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Tracebacks, with this machine's paths.
    return bytes(program.model_proto.SerializeToString())
