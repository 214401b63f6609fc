"""Pictures of results: captioned panels side by side."""

import io

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from data_prep.dataset.reader import Truth
from data_prep.exports.labels import LabelledPhoto
from data_prep.masks import IGNORE, PALETTE, Mask
from wsl_models.metrics.boxes import largest_box
from wsl_models.metrics.protocol import FRAME, normalise, to_levels

PICTURES = 8
"""How many images of the scored split a run draws."""
TRUE, PREDICTED = (0, 230, 90), (255, 40, 40)
WIDTH, CAPTION, GAP = 280, 24, 4


def thumbnail(photo: Image.Image) -> Image.Image:
    height = min(max(round(WIDTH * photo.height / photo.width), WIDTH // 4), 2 * WIDTH)
    return photo.resize((WIDTH, height), Image.Resampling.BILINEAR)


def over(photo: Image.Image, colours: Image.Image) -> Image.Image:
    return Image.blend(photo.convert("L").convert("RGB"), colours.convert("RGB"), 0.75)


def heat(photo: Image.Image, scores: NDArray[np.float32]) -> Image.Image:
    """Scores from 0 to 1, over the photo."""
    levels = (255 * cv2.resize(scores, photo.size, interpolation=cv2.INTER_CUBIC).clip(0, 1)).astype(np.uint8)
    return over(photo, Image.fromarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]))


def side_by_side(panels: dict[str, Image.Image]) -> bytes:
    height = max(panel.height for panel in panels.values())
    page = Image.new("RGB", (len(panels) * (WIDTH + GAP) - GAP, height + CAPTION), "white")
    for at, (caption, panel) in enumerate(panels.items()):
        page.paste(panel, (at * (WIDTH + GAP), CAPTION))
        ImageDraw.Draw(page).text((at * (WIDTH + GAP) + 4, 3), caption[:38], "black", ImageFont.load_default(15))
    buffer = io.BytesIO()
    page.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _painted(photo: Image.Image, mask: Mask) -> Image.Image:
    colours = Image.fromarray(mask.astype(np.uint8)).resize(photo.size, Image.Resampling.NEAREST)
    colours.putpalette(PALETTE)
    return over(photo, colours)


def of_masks(photo: Image.Image, tags: list[str], cam: NDArray[np.float32], masks: dict[str, Mask | None]) -> bytes:
    photo = thumbnail(photo)
    panels = {f"tags: {', '.join(tags)}": photo, "CAM": heat(photo, cam)}
    return side_by_side(
        panels | {caption: _painted(photo, mask) for caption, mask in masks.items() if mask is not None}
    )


def of_objects(photo: Image.Image, found: LabelledPhoto, names: list[str]) -> bytes:
    photo, numbers = thumbnail(photo), found.numbered()
    tags = ", ".join(names[tag] for tag in found.tags or ())
    return side_by_side({f"tags: {tags}": photo, f"objects: {len(found.objects)}": _painted(photo, numbers)})


def of_boxes(photo: Image.Image, maps: dict[str, NDArray[np.float32]], threshold: float, truth: Truth) -> bytes:
    photo = thumbnail(photo)
    boxes = {"predicted: red, true: green": _with_boxes(photo, next(iter(maps.values())), threshold, truth)}
    return side_by_side(boxes | {name: heat(photo, scores) for name, scores in maps.items()})


def _with_boxes(photo: Image.Image, foreground: NDArray[np.float32], threshold: float, truth: Truth) -> Image.Image:
    pixels = np.array(photo)
    if truth.mask is not None:
        inside = ((truth.mask > 0) & (truth.mask != IGNORE)).astype(np.uint8)
        inside_here = cv2.resize(inside, photo.size, interpolation=cv2.INTER_NEAREST)
        cv2.drawContours(pixels, cv2.findContours(inside_here, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, TRUE, 2)
    picture = Image.fromarray(pixels)
    boxes = [(np.array(box[:4]) / (truth.size * 2), TRUE) for box in truth.boxes]
    boxes.append((largest_box(to_levels(normalise(foreground)), threshold) / FRAME, PREDICTED))
    for edges, colour in boxes:
        ImageDraw.Draw(picture).rectangle((edges * (photo.size * 2)).tolist(), outline=colour, width=2)
    return picture
