"""A picture of one result: the photo with predicted and true boxes, then each region's map."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from data_prep.masks import IGNORE
from data_prep.reader import Truth
from wsl_models import sheets
from wsl_models.metrics.boxes import largest_box
from wsl_models.metrics.protocol import FRAME, normalise, to_levels
from wsl_models.trilite.model import REGIONS

TRUE, PREDICTED = (0, 230, 90), (255, 40, 40)


def draw(photo: Image.Image, maps_RSS: list[NDArray[np.float32]], threshold: float, truth: Truth) -> bytes:
    photo = sheets.thumbnail(photo)
    heat = {region: sheets.heat(photo, scores) for region, scores in zip(REGIONS, maps_RSS, strict=False)}
    return sheets.sheet({"predicted: red, true: green": _with_boxes(photo, maps_RSS[0], threshold, truth)} | heat)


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
