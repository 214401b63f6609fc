"""Image bytes to upright 8-bit RGB, whatever the format, mode and EXIF orientation."""

import contextlib
import io
import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from data_prep.errors import BadFile
from data_prep.geometry import Size, turn_image, turn_size
from data_prep.limits import MAX_PIXELS

EXTENSIONS = {
    "JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp", "TIFF": "tiff", "GIF": "gif",
    "PPM": "ppm", "AVIF": "avif", "HEIF": "heic",
}  # fmt: skip
SUFFIXES = tuple(f".{name}" for name in (*EXTENSIONS.values(), "jpeg", "jpe", "jfif", "tif", "heif", "pgm"))
_PILLOW_FORMATS = [name for name in EXTENSIONS if name not in ("MPO", "HEIF")]
_JPEG_FRAMES = (0xFFC0, 0xFFC2)
_JPEG_BARE_SEGMENTS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFFE)
"""JFIF's, the two kinds of table, and a comment."""


class ImageInfo(NamedTuple):
    extension: str
    size: Size
    """Of the upright image."""
    orientation: int
    """The EXIF value that turns the stored pixels upright."""


def raise_pillows_limit() -> None:
    """To ours. The limit is the whole process's, so this is only for processes that are wslab's own."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `opened` refuses these.


def is_image_name(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def _open(data: bytes) -> Image.Image:
    if data[4:8] != b"ftyp":
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    import pillow_heif  # Slow to import, and only phones' photos need it.

    pillow_heif.register_heif_opener()
    return Image.open(io.BytesIO(data), formats=["AVIF", "HEIF"])


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open an image by its content. Any failure to decode it within the block is a BadFile."""
    too_large = f"it has more than {MAX_PIXELS // 10**6} million pixels, the limit"
    try:
        with _open(data) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadFile(too_large)
            yield image
    except Image.DecompressionBombError:
        lower = 2 * (Image.MAX_IMAGE_PIXELS or 0) < MAX_PIXELS  # Pillow refuses at twice its setting.
        raise BadFile("it is too large for PIL.Image.MAX_IMAGE_PIXELS" if lower else too_large) from None
    except UnidentifiedImageError:
        raise BadFile("it is not an image in a known format" if data else "the file is empty") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise BadFile(f"it is damaged ({error})") from None


def orientation_of(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _is_plain_jpeg(image: Image.Image) -> bool:
    return image.format == "JPEG" and image.mode in ("RGB", "L") and orientation_of(image) == 1


def upright_size(data: bytes) -> Size:
    with opened(data) as image:
        return image.size if image.format == "TIFF" else turn_size(image.size, orientation_of(image))


def inspect(data: bytes) -> ImageInfo:
    """Describe an image, having decoded all of it as cheaply as its format allows."""
    with opened(data) as image:
        orientation, size = orientation_of(image), image.size
        image.draft("L", (1, 1))
        image.load()
        # Pillow reports and loads a TIFF upright, and then drops its tag.
        return ImageInfo(EXTENSIONS[image.format or ""], turn_size(size, orientation_of(image)), orientation)


def decode(data: bytes, side: int | None = None) -> Image.Image:
    """The upright RGB image. Given the `side` it will be resized to, a far larger JPEG is decoded small."""
    with opened(data) as image:
        if side:
            image.draft("RGB", (2 * side, 2 * side))
        return _deep_colour(image, data) or upright_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    return turn_image(_to_rgb(image), orientation_of(image))


def _bare_jpeg_size(data: bytes) -> Size | None:
    """Of a grey or colour JPEG with no metadata that could turn it. Pillow would hold the GIL ten times as long."""
    at = 2 if data.startswith(b"\xff\xd8") else len(data)
    while at + 10 <= len(data):
        marker, length, _, height, width, channels = struct.unpack_from(">HHBHHB", data, at)
        if marker in _JPEG_FRAMES:
            return (width, height) if channels in (1, 3) else None
        if marker not in _JPEG_BARE_SEGMENTS:
            break
        at += 2 + length
    return None


def checked_pixels(data: bytes, side: int) -> NDArray[np.uint8]:
    """`decode` as an array, for an image known to be whole. OpenCV is twice as quick, but overlooks damage."""
    import cv2  # `pack` does without it.

    if (size := _bare_jpeg_size(data)) is None:
        with opened(data) as image:
            size = image.size if _is_plain_jpeg(image) else None
    if size and min(size) < 4 * side:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is not None:
            return np.asarray(pixels, np.uint8)
    return np.array(decode(data, side))


def _to_8_bits(values: NDArray) -> Image.Image:
    """Cameras keep 10, 12 or 14 bits in 16, and seldom say so. White is the least such limit that holds the image."""
    tops = (1, 255) if values.dtype.kind == "f" else (255, 1023, 4095, 16383, 65535)
    values = np.nan_to_num(values.astype(np.float32))
    white = next((top for top in tops if values.max() <= top), values.max())
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _deep_colour(image: Image.Image, data: bytes) -> Image.Image | None:
    """Of 16-bit colour, Pillow keeps only the upper bits."""
    if (
        image.format not in ("PNG", "TIFF")
        or image.mode not in ("RGB", "RGBA")
        or ";16" not in str(getattr(image, "tile", ""))
    ):
        return None
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if values is None:
        return None
    colour = _to_8_bits(values)
    if image.mode == "RGBA":
        colour.putalpha(turn_image(image.getchannel("A"), orientation_of(image)))
    return _to_rgb(colour)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to white.
        image = _to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def plain_jpeg(data: bytes) -> bytes:
    """The file itself if it is a JPEG that needs no turning, and otherwise one made from it."""
    with opened(data) as image:
        if _is_plain_jpeg(image):
            return data
    return shrink(data, upright_size(data))


def shrink(data: bytes, size: Size, quality: int = 95) -> bytes:
    """An upright JPEG of the image at a smaller size."""
    buffer = io.BytesIO()
    decode(data, max(size)).resize(size, Image.Resampling.LANCZOS).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
