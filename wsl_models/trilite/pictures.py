"""A picture of one result: the photo with predicted and true boxes, then each region's map."""

import io

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from data_prep.masks import IGNORE
from data_prep.reader import Truth
from wsl_models.metrics.boxes import largest_box
from wsl_models.metrics.protocol import FRAME, normalise, to_levels
from wsl_models.trilite.model import REGIONS

WIDTH, CAPTION, GAP = 280, 24, 4
TRUE, PREDICTED = (0, 230, 90), (255, 40, 40)


def draw(photo: Image.Image, maps_RSS: NDArray[np.float32], threshold: float, truth: Truth) -> bytes:
    size = (WIDTH, min(max(round(WIDTH * photo.height / photo.width), WIDTH // 4), 2 * WIDTH))
    photo = photo.resize(size, Image.Resampling.BILINEAR)
    panels = {"predicted: red, true: green": _with_boxes(photo, maps_RSS[0], threshold, truth)}
    for region, scores in zip(REGIONS, maps_RSS, strict=False):
        levels = (255 * cv2.resize(scores, size, interpolation=cv2.INTER_CUBIC).clip(0, 1)).astype(np.uint8)
        heat = Image.fromarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1])
        panels[region] = Image.blend(photo.convert("L").convert("RGB"), heat, 0.75)

    sheet = Image.new("RGB", (len(panels) * (WIDTH + GAP) - GAP, size[1] + CAPTION), "white")
    for at, (caption, panel) in enumerate(panels.items()):
        sheet.paste(panel, (at * (WIDTH + GAP), CAPTION))
        ImageDraw.Draw(sheet).text((at * (WIDTH + GAP) + 4, 3), caption, "black", ImageFont.load_default(15))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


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
