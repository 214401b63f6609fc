"""TriLite's losses. With one tag an image they are the paper's. An image with no tag adds nothing."""

from torch import Tensor

EPSILON = 1e-7


def background_loss(logits_BC: Tensor, tags_BC: Tensor) -> Tensor:
    """Penalise the probability that the background gives to the image's own tags (Eq. 4)."""
    elsewhere_B = (logits_BC.softmax(dim=1) * (1 - tags_BC)).sum(dim=1)
    return -((elsewhere_B + EPSILON).log() * tags_BC.amax(dim=1)).mean()
