"""Boxes, and how they and their images turn and scale."""

from typing import NamedTuple

from PIL import Image

Size = tuple[int, int]
"""Width and height."""
RELATIVE = (1, 1)
"""The frame of boxes that are given as shares of the upright photo's sides."""

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Box(NamedTuple):
    """Pixel edges: a box round a whole image is 0, 0, width, height."""

    x0: float
    y0: float
    x1: float
    y1: float
    label: int
    crowd: bool = False
    difficult: bool = False


def turn_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def turn_image(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def place_box(box: Box, frame: Size, orientation: int, size: Size) -> Box:
    """Take a box drawn in `frame` to the image of `size` that an EXIF orientation turns it into, and clip it."""
    xs, ys = (box.x0, box.x1), (box.y0, box.y1)
    if orientation >= 5:
        xs, ys = ys, xs
    width, height = turn_size(frame, orientation)
    x0, x1 = _place(xs, width, size[0], mirror=orientation in (2, 3, 6, 7))
    y0, y1 = _place(ys, height, size[1], mirror=orientation in (3, 4, 7, 8))
    return box._replace(x0=x0, y0=y0, x1=x1, y1=y1)


def _place(edges: tuple[float, float], old: int, new: int, mirror: bool) -> list[float]:
    return sorted(float(min(max((old - edge if mirror else edge) * new / old, 0), new)) for edge in edges)


def same_shape(one: Size, other: Size) -> bool:
    """Whether one size could be the other one resized, give or take rounding."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other) + 0.01 * one[0] * other[1]


def fit(size: Size, max_side: int | None) -> Size:
    """The size shrunk, if need be, so that its longer side is `max_side`."""
    if max_side is None or max(size) <= max_side:
        return size
    scale = max_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
