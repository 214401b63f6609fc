"""Pictures of results: captioned panels side by side."""

import io

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

PICTURES = 8
"""How many images of the scored split a run draws."""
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


def sheet(panels: dict[str, Image.Image]) -> bytes:
    height = max(panel.height for panel in panels.values())
    page = Image.new("RGB", (len(panels) * (WIDTH + GAP) - GAP, height + CAPTION), "white")
    for at, (caption, panel) in enumerate(panels.items()):
        page.paste(panel, (at * (WIDTH + GAP), CAPTION))
        ImageDraw.Draw(page).text((at * (WIDTH + GAP) + 4, 3), caption[:38], "black", ImageFont.load_default(15))
    buffer = io.BytesIO()
    page.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
