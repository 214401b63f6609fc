"""A class's usual objects, and how they decide between proposals."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wsl_models.instances import Choice
from wsl_models.instances.close_ups import WHOLE
from wsl_models.instances.evidence import Evidence
from wsl_models.instances.proposals import Proposal
from wsl_models.instances.usual import PHOTOS_A_CLASS, Example, Form, UsualObjects, example_photos


@given(st.floats(0, 180), st.floats(0.5, 2))
def test_a_form_is_the_same_whichever_way_it_is_turned_or_squeezed(angle, squeeze):
    inside = cv2.ellipse(np.zeros((400, 400), np.uint8), (200, 200), (160, 80), angle, 0, 360, 1, -1)
    squeezed = cv2.resize(inside, (round(400 * squeeze), 400), interpolation=cv2.INTER_NEAREST) > 0
    form = Form.of(squeezed, 1 / np.array(squeezed.shape[::-1]))

    assert form == pytest.approx((np.log(0.8), np.log(0.4), 1, np.pi / 4), abs=0.04)


def test_each_class_has_its_share_of_examples_however_rare():
    tags = np.array([[0, -1]] * 200 + [[0, 1]] * 3 + [[-1, -1]] * 50)
    photos = example_photos(tags, seed=0)
    places = [sorted(each[label] for each in photos.values() if label in each) for label in (0, 1)]

    assert places == [list(range(PHOTOS_A_CLASS)), [0, 1, 2]]
    assert max(photos) < 203
    assert photos == example_photos(tags, seed=0) != example_photos(tags, seed=1)


def block(x0, y0, x1, y1):
    cover = np.zeros((128, 128), np.float32)
    cover[y0:y1, x0:x1] = 1
    return Proposal(cover - 0.5, WHOLE, np.array([x0, y0, x1, y1]) / 128, cover, 0.9, 0.9, 2, 0.5)


def test_a_row_of_three_is_one_object_or_three_as_is_usual_for_its_class():
    row, members = block(10, 40, 100, 70), [block(x, 40, x + 30, 70) for x in (10, 40, 70)]
    evidence = Evidence(0, row.cover, row.cover, 1)

    def count(example):
        usual = UsualObjects(width=2, classes=2)
        usual.add(0, 5, [Example(0.9, np.array(example.form(), np.float32), np.ones(2, np.float32))])
        assert usual.of(1) is None
        return len(Choice.of(evidence, [row, *members], torch.ones(32, 32, 2), usual.of(0)).chosen)

    assert (count(block(0, 0, 28, 85)), count(block(90, 90, 121, 119))) == (1, 3)
