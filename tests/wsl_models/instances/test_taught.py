"""What a few corrections teach, on tokens that show two kinds of thing."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from data_prep.exports.instances import outline
from data_prep.exports.labels import LabelledPhoto
from data_prep.sources.annotations.corrections import Correction, Drawn
from wsl_models.instances import drawn, stored
from wsl_models.instances.box_head import Lesson
from wsl_models.instances.close_ups import WHOLE
from wsl_models.instances.evidence import box_overlaps
from wsl_models.instances.proposals import Proposal
from wsl_models.instances.taught import Taught, trust_of

GRID, PATCH = (12, 18), 10
SIZE = (GRID[1] * PATCH, GRID[0] * PATCH)
LOOKS = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))


def inside(box):
    mask = np.zeros(SIZE[::-1], bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def scene(row):
    """The tag means the thing on the left, and the model took the one on the right, surely."""
    random, kinds = np.random.default_rng(row), np.zeros(GRID, int)
    boxes = []
    for kind, left in ((1, 1), (2, 10)):
        x, y, side = left + random.integers(3), random.integers(1, 7), random.integers(3, 5)
        kinds[y : y + side, x : x + side] = kind
        boxes.append((PATCH * np.array([x, y, x + side, y + side])).tolist())
    units = functional.normalize(LOOKS[kinds] + 0.3 * torch.from_numpy(random.normal(size=(*GRID, 32))).float(), dim=2)
    found = [outline(inside(boxes[1]), SIZE, label, 0.9) for label in (0, 1)]
    return LabelledPhoto(row, str(row), SIZE, found, [0, 1]), Correction([Drawn(0, boxes[0], None)], []), units


def test_corrections_teach_which_thing_is_meant_and_leave_other_classes_alone():
    torch.manual_seed(0)
    taught, scenes = Taught(32, [0]), list(map(scene, range(30)))
    taught.judge([one[:2] for one in scenes[:20]])
    kinds = [taught.lesson(*one) for one in scenes[:20]], [taught.lesson(p, None, units) for p, _, units in scenes[20:]]
    taught.head.fit(kinds, 80, 0, lambda step: None)
    nothing = stored.load_shortlist(stored.dump_shortlist(stored.Shortlist([], {0: np.zeros(0)}, {0: 1})))

    assert taught.trust_C.tolist() == [0]
    for photo, correction, units in scenes[20:]:
        true = correction.objects[0].box
        pixels = np.repeat(200 * inside(true)[..., None], 3, axis=2).astype(np.uint8)
        found = taught.objects(photo.objects, nothing, units, SIZE, pixels.copy)
        best, *rest = (one for one in found if one.label == 0)
        assert box_overlaps(np.array([best.box]), np.array([true]))[0] >= 0.5
        assert best.mask()[inside(true)].mean() > 0.5
        assert all(one.score < 0.5 * best.score for one in rest)
        assert [one for one in found if one.label == 1] == photo.objects[1:]


def test_trust_is_each_classs_own_and_a_class_left_to_the_model_says_nothing():
    photo, correction, _ = scene(0)
    both = correction._replace(objects=[*correction.objects, Drawn(1, photo.objects[1].box, None)])
    wrong, right = trust_of([(photo, both)] * 20, [0, 1])

    assert (wrong < 0.05, right > 0.95) == (True, True)
    assert trust_of([(photo, both._replace(objects=both.objects[1:], to_find=[0]))], [0, 1]) == pytest.approx([1, 1])


@given(st.integers(1, 14), st.integers(1, 14), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_the_patch_at_a_boxs_centre_is_taught_that_box(rows, columns, edges):
    box = np.sort(np.reshape(edges, (2, 2)), axis=0).ravel() * 0.98 + [0, 0, 0.02, 0.02]
    lesson = Lesson(torch.zeros(rows, columns, 2), np.array([0]), box[None], np.ones(1), np.ones(1))
    centres, *rest = lesson.crop(np.random.default_rng(0))[1]
    y, x = np.unravel_index(centres.argmax(), centres.shape)
    across, down, width, height, weight = (values[y, x] for values in rest)

    assert (centres.max(), weight > 0) == (pytest.approx(1), True)
    assert [(x + 0.5 + across) / columns, (y + 0.5 + down) / rows] == pytest.approx((box[:2] + box[2:]) / 2)
    assert [width, height] == pytest.approx(np.maximum((box[2:] - box[:2]) * [columns, rows], 0.1))


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_mask_for_any_box_has_a_pixel_and_stays_in_it(edges):
    box, blank = np.sort(np.reshape(edges, (2, 2)), axis=0).ravel(), -np.ones((8, 8), np.float32)
    photo = np.random.default_rng(0).integers(256, size=(*SIZE[::-1], 3), dtype=np.uint8)
    for mask in (drawn.by_colour(photo, box, SIZE), drawn.within(Proposal(blank, WHOLE, WHOLE, blank), box, SIZE)):
        down, across = np.nonzero(mask)
        edges = box * np.tile(SIZE, 2)
        assert edges[0] - 1 <= across.min() <= across.max() <= edges[2] + 0.5
        assert edges[1] - 1 <= down.min() <= down.max() <= edges[3] + 0.5
