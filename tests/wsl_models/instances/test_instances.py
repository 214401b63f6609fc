"""From maps to separate objects, with the real SAM 2."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_prep.errors import UserError
from wsl_models.instances import Choice, stored
from wsl_models.instances.close_ups import COARSE, FINE, MAX_COARSE, plan_close_ups
from wsl_models.instances.evidence import Evidence, pieces
from wsl_models.instances.proposals import Proposal, propose
from wsl_models.instances.sam import Sam, fetch_folder
from wsl_models.methods.detect.config import DetectConfig

spots = st.lists(st.tuples(st.integers(0, 175), st.integers(0, 91), st.integers(1, 60)), min_size=1, max_size=30)


def drawn(each, shape=(92, 176)):
    scores = np.zeros(shape, np.float32)
    for x, y, radius in each:
        cv2.circle(scores, (x, y), radius, 1, -1)
    return scores


def find_instances(sam, photo, size, evidence, units):
    return Choice.of(evidence, propose(sam, photo, [evidence]), units, None).instances(size)


@given(spots)
def test_every_piece_lies_in_one_close_up_and_their_cost_is_bounded(each):
    found = pieces(drawn(each))
    planned = plan_close_ups(found)

    assert sorted(id(piece) for one in planned for piece in one.pieces) == sorted(map(id, found))
    assert sum(one.side**2 for one in planned) <= FINE**2 + MAX_COARSE * COARSE**2
    for one in planned:
        for box in (one.box, *(one.within(piece.box) for piece in one.pieces)):
            assert -1e-9 <= box.min() <= box.max() <= 1 + 1e-9


@given(st.floats(0, 0.99), st.floats(0.001, 1), st.integers(1, 300), st.integers(1, 300))
def test_a_mask_is_never_empty(corner, side, width, height):
    logits = np.full((56, 56), -9, np.float32)
    logits[20, 20:22] = 1
    window = np.array([corner, corner, min(corner + side, 1), min(corner + side, 1)])

    assert Proposal(logits, window, window, logits).mask((width, height)).any()


def test_stored_proposals_keep_their_masks_and_numbers():
    random = np.random.default_rng(0)
    proposals = [
        Proposal(
            60 * drawn([(20, 30, side // 5)], (side, side)) - 30,
            *random.random((2, 4)),
            drawn([(9, 9, 5)]),
            0.9,
            0.8,
            3,
            0.5,
        )
        for side in (56, 112, 56)
    ]

    assert stored.loads(stored.dumps([])) == []
    for before, after in zip(proposals, stored.loads(stored.dumps(proposals)), strict=True):
        np.testing.assert_equal((after.logits > 0, *after[1:]), (before.logits > 0, *before[1:]))


@pytest.mark.slow
def test_touching_objects_come_apart_with_their_own_edges():
    sam = Sam(DetectConfig().sam, torch.device("cpu"), "fp32")
    balls, (down, across) = [(130, 200, 80), (285, 170, 82), (225, 315, 75)], np.indices((448, 448))
    photo = np.full((448, 448, 3), 245, np.uint8)
    for x, y, radius in balls:
        light = 1 - 0.35 * np.hypot(across - x + 20, down - y + 20) / radius
        inside = np.hypot(across - x, down - y) < radius
        photo[inside] = light[inside, None] * [255, 140, 20]
    scores = cv2.GaussianBlur(cv2.resize(drawn(balls, (448, 448)), (320, 320)), (0, 0), 5)
    units = torch.from_numpy(np.stack([small := cv2.resize(scores, (32, 32)), 1 - small], axis=2))
    found = find_instances(sam, photo, (896, 896), Evidence.of_subject(0, scores, units, 1), units)

    assert len(pieces(scores)) == 1
    true = sorted([2 * (x - r), 2 * (y - r), 2 * (x + r), 2 * (y + r)] for x, y, r in balls)
    np.testing.assert_allclose(sorted(item.box for item in found), true, atol=8)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_speck_in_a_large_photo_gets_its_own_box_and_not_the_maps(precision):
    sam = Sam(DetectConfig().sam, torch.device("cpu"), precision)
    photo = np.random.default_rng(0).normal(150, 4, (1500, 2000, 3)).astype(np.uint8)
    cv2.ellipse(photo, (1500, 400), (22, 14), 0, 0, 360, (70, 40, 20), -1)
    down, across = np.indices((112, 144))
    scores = np.exp(-(np.hypot(across - 107.5, down - 29.4) ** 2) / 40).astype(np.float32)
    found = find_instances(sam, photo, (2000, 1500), Evidence(0, scores, scores, 1), torch.ones(28, 36, 2))

    np.testing.assert_allclose(found[0].box, [1478, 386, 1523, 415], atol=3)


def test_a_folder_with_another_model_is_refused(tiny_backbone):
    with pytest.raises(UserError, match="is not a SAM 2 model"):
        fetch_folder(str(tiny_backbone))
