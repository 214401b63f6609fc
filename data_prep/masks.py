"""Masks as sources save them, and as shards store them.

A mask is an array of uint16: 0 for background, 1 + the class's index for an object, and IGNORE.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from data_prep.errors import BadFile
from data_prep.geometry import turn_image
from data_prep.images import opened, orientation_of, upright_size

IGNORE = 65535
MAX_IN_8_BITS = 254
"""Classes, beside the background and the ignored."""
Mask = NDArray[np.uint16]
Read = Callable[[str], bytes]
Colour = tuple[int, int, int]


class MaskSource(Protocol):
    """A mask not yet drawn. Its repr must hold all that shapes it, as that identifies a pack's work."""

    @property
    def files(self) -> tuple[str, ...]: ...

    def render(self, read: Read) -> Mask: ...


def voc_colour(index: int) -> Colour:
    """The VOC palette, which deals an index's bits out to red, green and blue from the top bit down."""
    red, green, blue = (sum((index >> (3 * bit + at) & 1) << (7 - bit) for bit in range(8)) for at in range(3))
    return red, green, blue


def _load(path: str, read: Read) -> Image.Image:
    try:
        with opened(read(path)) as image:
            image.load()
            return turn_image(image.copy(), orientation_of(image))
    except BadFile as error:
        raise BadFile(f"its mask {path}: {error}") from None


def _colours(image: Image.Image) -> NDArray[np.uint32]:
    """Each pixel as 0xRRGGBB, with transparent ones black."""
    rgba = np.asarray(image.convert("RGBA")).astype(np.uint32)
    return np.where(rgba[..., 3] > 0, rgba[..., 0] << 16 | rgba[..., 1] << 8 | rgba[..., 2], 0).astype(np.uint32)


@dataclass(frozen=True, slots=True)
class ClassImage:
    """One picture whose values or colours are classes, as in VOC. `colours` starts with the background's."""

    path: str
    colours: tuple[Colour, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path,)

    def render(self, read: Read) -> Mask:
        image = _load(self.path, read)
        by_value = {255: IGNORE, IGNORE: IGNORE} | {value: value for value in range(len(self.colours))}
        by_colour = {value * 0x010101: label for value, label in by_value.items() if value < 256}
        for label, (red, green, blue) in [(IGNORE, voc_colour(255)), *enumerate(self.colours)]:
            by_colour[red << 16 | green << 8 | blue] = label

        if len(image.getbands()) > 1:
            values, table = _colours(image), by_colour
        else:
            values, table = np.asarray(image).astype(np.uint32), by_value
        present = np.flatnonzero(np.bincount(values.ravel())) if table is by_value else np.unique(values)
        if image.mode == "P":
            # Editors renumber a palette and keep its colours. Scripts keep the numbers, and pick any colours.
            strip = image.crop((0, 0, len(present), 1))
            strip.frombytes(present.astype(np.uint8).tobytes())
            shown = _colours(strip)[0].tolist()
            distinct = len(set(shown)) == len(shown)
            if distinct and all(colour in by_colour for colour in shown) and set(shown) != {0, 0xFFFFFF}:
                table = {int(value): by_colour[colour] for value, colour in zip(present, shown, strict=True)}
        for value in present.tolist():
            if value not in table:
                what = f"colour #{value:06x}" if table is by_colour else f"value {value}"
                raise BadFile(f"its mask {self.path} has the {what}, which is none of the classes")
        labels = np.array([table[value] for value in present.tolist()], np.uint16)
        return labels[np.searchsorted(present, values)]


@dataclass(frozen=True, slots=True)
class InstanceImages:
    """One picture an object, and pictures of pixels to ignore, as in the OpenImages WSOL benchmark."""

    instances: tuple[str, ...]
    ignored: tuple[str, ...]
    label: int

    @property
    def files(self) -> tuple[str, ...]:
        return self.ignored + self.instances

    def render(self, read: Read) -> Mask:
        layers = [_colours(_load(path, read)) > 0 for path in self.files]
        height, width = layers[-1].shape
        mask = np.zeros((height, width), np.uint16)
        for path, layer in zip(self.files, layers, strict=True):
            covered = np.asarray(Image.fromarray(layer).resize((width, height), Image.Resampling.NEAREST))
            mask[covered] = self.label + 1 if path in self.instances else IGNORE
        return mask


@dataclass(frozen=True, slots=True)
class NoObjects:
    """The mask of a photo that is all background."""

    image: str

    @property
    def files(self) -> tuple[str, ...]:
        return ()

    def render(self, read: Read) -> Mask:
        return np.zeros(upright_size(read(self.image))[::-1], np.uint16)


def encode_mask(mask: Image.Image, classes: int) -> bytes:
    """A grey PNG whose highest value is ignored: 8 bits deep, or 16 where the classes need it."""
    buffer = io.BytesIO()
    stored = mask if classes > MAX_IN_8_BITS else Image.fromarray(np.asarray(mask).astype(np.uint8))
    stored.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def decode_mask(data: bytes) -> Mask:
    with opened(data) as image:
        stored = np.asarray(image)
    mask = stored.astype(np.uint16)
    mask[stored == np.iinfo(stored.dtype).max] = IGNORE
    return mask


PALETTE = [channel for value in range(256) for channel in voc_colour(value)]


def palette_png(mask: Mask, classes: int) -> bytes:
    """With VOC's palette, or as 16-bit grey where the classes outnumber it."""
    if classes > MAX_IN_8_BITS:
        return encode_mask(Image.fromarray(mask), classes)
    image, buffer = Image.fromarray(mask.astype(np.uint8)), io.BytesIO()
    image.putpalette(PALETTE)
    image.save(buffer, "PNG")
    return buffer.getvalue()
