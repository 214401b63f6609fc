"""Tokens that keep a photo's shape."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.helpers import encoded, picture
from wsl_models import backbone
from wsl_models.features.shaped import ShapedView, TwoDepthBackbone, grid_for, grid_of, last_layer
from wsl_models.features.views import Augmentation, resized


@given(st.integers(1, 20_000), st.integers(1, 20_000), st.integers(2, 146))
def test_a_grid_nearly_fills_its_row_and_is_its_own_grid(width, height, side):
    rows, columns = grid_for((width, height), side**2)

    assert side**2 - min(rows, columns) < rows * columns <= side**2
    assert (rows <= columns) if width >= height else (rows >= columns)
    assert grid_for((columns, rows), side**2) == (rows, columns)


def test_usual_photos_keep_their_shape():
    assert [grid_for(size, 1024) for size in ((2048, 1024), (375, 500), (90, 90))] == [(23, 44), (36, 28), (32, 32)]


def test_a_batch_of_several_shapes_gives_each_photos_own_tokens(tiny_backbone):
    info, device = backbone.describe(str(tiny_backbone)), torch.device("cpu")
    view, photos = ShapedView(40, patch=info.patch), [np.array(picture(1, s)) for s in ((90, 20), (30, 70), (30, 72))]
    tokens = TwoDepthBackbone(info, device, "fp32")(torch.from_numpy(np.stack(list(map(view.patchify, photos)))))

    assert tokens.shape == (3, 26, 2 * info.width + 1)
    assert [grid_of(one[None]) for one in tokens] == [(2, 12), (8, 3), (8, 3)]
    for photo, one in zip(photos, tokens, strict=True):
        image = torch.from_numpy(resized(photo, *view.size_for(photo.shape[1::-1])))
        (plain,) = backbone.FrozenBackbone(info, device, "fp32")(image[None])
        assert_close(last_layer(one)[1:25], plain[1:], atol=2e-3, rtol=2e-3)
        assert_close(one[25], one[1])


def test_an_augmented_view_follows_from_its_seed_and_row():
    data = encoded(picture(0, (80, 40)))
    first, again, other = (ShapedView(32, Augmentation(48, (0, 1)), patch=8).of(data, row) for row in (3, 3, 4))

    assert (first == again).all()
    assert (first != other).any()
