"""A subject's map, sharpened by SAM's masks and shared out among its objects."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wsl_models.instances.close_ups import WHOLE
from wsl_models.instances.pixels import DOUBTED, share_out, sharpened
from wsl_models.instances.proposals import Proposal

boxes = st.tuples(st.integers(0, 59), st.integers(0, 39), st.integers(1, 40), st.integers(1, 30))


def filled(*each):
    inside = np.zeros((40, 60), bool)
    for x, y, width, height in each:
        inside[y : y + height, x : x + width] = True
    return inside


def proposal(inside):
    return Proposal(np.where(inside, 9, -9).astype(np.float32), WHOLE, WHOLE, inside, 0.95, 0.95)


def test_a_sure_mask_gives_a_blurred_map_its_edge_and_an_unsure_one_does_not():
    true, scores = filled((10, 10, 30, 20)), 0.9 * filled((13, 10, 30, 20)).astype(np.float32)
    sure = [proposal(true), proposal(~true)]

    np.testing.assert_equal(sharpened(scores, sure) > 0.5, true)
    np.testing.assert_equal(sharpened(scores, [one._replace(quality=0.4) for one in sure]), scores)


def test_a_mask_loses_the_background_and_gains_its_holes_and_a_missed_piece_is_an_object():
    body, other = filled((5, 5, 18, 18)), filled((40, 5, 10, 10))
    speckled = (body & ~filled((10, 10, 4, 4))) | filled((5, 23, 18, 10))
    found = share_out(
        (body | other).astype(np.float32), [(proposal(speckled), 0.8), (proposal(filled((30, 10, 20, 25))), 0.5)], 0.1
    )

    np.testing.assert_equal(found, [(body, 0.8), (other, 0.1)])


@given(st.lists(boxes, min_size=1, max_size=4), st.lists(boxes, max_size=5))
def test_objects_are_apart_and_inside_the_map_and_there_is_always_one(pieces, masks):
    scores = filled(*pieces).astype(np.float32)
    found = [mask for mask, _ in share_out(scores, ((proposal(filled(box)), 0.5) for box in masks), 0.1)]

    assert found
    assert all(mask.any() and scores[mask].min() > DOUBTED for mask in found)
    assert np.sum(found, axis=0).max() == 1
