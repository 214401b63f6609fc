import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from data_prep import images
from data_prep.errors import BadFile
from data_prep.geometry import Box, place_box, turn_image, turn_size
from tests.helpers import edges, encoded, find, mask_of, picture, rows

pillow_heif.register_heif_opener()
ORANGE, GREY, WHITE = (200, 100, 50), (100, 100, 100), (255, 255, 255)
PLAIN = Image.new("RGB", (64, 48), ORANGE)
DEEP = Image.fromarray(np.full((48, 64), 100 * 257, np.uint16))
KINDS = {
    "grey.jpg": (encoded(Image.new("L", (64, 48), 100)), "jpg", GREY),
    "cmyk.jpg": (encoded(PLAIN.convert("CMYK")), "jpg", ORANGE),
    "progressive.JPG": (encoded(PLAIN, progressive=True), "jpg", ORANGE),
    "deep.png": (encoded(DEEP, "PNG"), "png", GREY),
    "deep.tif": (encoded(DEEP, "TIFF"), "tiff", GREY),
    "palette.png": (encoded(PLAIN.quantize(), "PNG"), "png", ORANGE),
    "palette_clear.png": (encoded(PLAIN.quantize(), "PNG", transparency=0), "png", WHITE),
    "opaque.png": (encoded(PLAIN.convert("RGBA"), "PNG"), "png", ORANGE),
    "clear.png": (encoded(Image.new("RGBA", (64, 48), (9, 9, 9, 0)), "PNG"), "png", WHITE),
    "grey_alpha.png": (encoded(Image.new("LA", (64, 48), (100, 255)), "PNG"), "png", GREY),
    "really_png.JPEG": (encoded(PLAIN, "PNG"), "png", ORANGE),
    "a.webp": (encoded(PLAIN, "WEBP"), "webp", ORANGE),
    "a.BMP": (encoded(PLAIN, "BMP"), "bmp", ORANGE),
    "a.tiff": (encoded(PLAIN, "TIFF"), "tiff", ORANGE),
    "IMG_1.HEIC": (encoded(PLAIN, "HEIF"), "heic", ORANGE),
    "two.dots and spaces.v2.jpg": (encoded(PLAIN), "jpg", ORANGE),
    "写真 фото صورة.jpg": (encoded(PLAIN), "jpg", ORANGE),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_file_is_stored_unchanged_and_decodes_to_its_colour(name, pack_files):
    data, extension, colour = KINDS[name]
    dataset = pack_files({f"thing/{name}": data})
    split, row = find(dataset, f"thing/{name}")

    assert split.image(row) == data
    assert images.inspect(data) == (extension, (64, 48), 1)
    np.testing.assert_allclose(images.decode(data), np.broadcast_to(colour, (48, 64, 3)), atol=4)


def marked():
    """Black, with a white object at x 8..24, y 4..12."""
    image = Image.new("RGB", (64, 48))
    image.paste(WHITE, (8, 4, 24, 12))
    return image


def bright_box(pixels):
    return list(Image.fromarray(np.asarray(pixels) > 127).getbbox())


def annotated(photo, frame=(64, 48), box=(9, 5, 24, 12), mask=None):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    size = f"<size><width>{frame[0]}</width><height>{frame[1]}</height></size>"
    item = f"<object><name>cat</name><bndbox>{corners}</bndbox></object>"
    return {
        "JPEGImages/a.jpg": photo,
        "Annotations/a.xml": f"<annotation>{size}{item}</annotation>",
        "SegmentationClass/a.png": (mask or marked()).convert("L").point(lambda value: 8 * (value > 0)),
    }


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_and_masks_stay_on_the_object_in_the_upright_photo(orientation, kind, pack_files):
    dataset = pack_files(annotated(encoded(marked(), kind, orientation)))
    split, row = find(dataset, "a")
    upright = images.decode(split.image(row))
    reference = marked()
    reference.getexif()[274] = orientation
    where = bright_box(ImageOps.exif_transpose(reference).convert("L"))

    assert upright.size == split.truth(row).size == ((48, 64) if orientation > 4 else (64, 48))
    assert bright_box(upright.convert("L")) == where
    assert edges(rows(dataset)["a"]) == [where]
    assert bright_box(255 * (mask_of(dataset, "a") == 8)) == where


def test_a_phones_turned_heic_is_upright():
    exif = Image.Exif()
    exif[274] = 6
    data = encoded(marked(), "HEIF", exif=exif.tobytes())

    assert images.inspect(data).size == (48, 64)
    assert bright_box(images.decode(data).convert("L")) == [36, 8, 44, 24]


def test_annotations_drawn_on_the_upright_photo_are_not_turned_again(pack_files):
    files = annotated(encoded(marked(), orientation=6), (48, 64), (37, 9, 44, 24), turn_image(marked(), 6))
    dataset = pack_files(files)

    assert edges(rows(dataset)["a"]) == [[36, 8, 44, 24]]
    assert bright_box(255 * (mask_of(dataset, "a") == 8)) == [36, 8, 44, 24]


def test_a_photo_turned_after_it_was_annotated_is_reported(refusal):
    assert "it is 48x64, but its boxes are for 64x48" in refusal(annotated(encoded(turn_image(marked(), 6))))


def test_max_side_shrinks_the_photo_with_its_annotations(pack_files):
    dataset = pack_files(annotated(encoded(marked(), orientation=6)), max_side=32)
    split, row = find(dataset, "a")

    assert images.inspect(split.image(row)) == ("jpg", (24, 32), 1)
    assert edges(rows(dataset)["a"]) == [[18, 4, 22, 12]]
    assert bright_box(images.decode(split.image(row)).convert("L")) == [18, 4, 22, 12]
    assert bright_box(255 * (mask_of(dataset, "a") == 8)) == [18, 4, 22, 12]


@given(st.integers(1, 8), st.lists(st.integers(0, 20), min_size=4, max_size=4, unique=True), st.integers(1, 3))
def test_a_placed_box_covers_the_same_pixels_as_the_turned_image(orientation, values, scale):
    (x0, x1), (y0, y1) = sorted(values[:2]), sorted(values[2:])
    image = Image.new("L", (21 * scale, 25 * scale))
    image.paste(255, (x0 * scale, y0 * scale, x1 * scale, y1 * scale))
    placed = place_box(Box(x0, y0, x1, y1, 0), (21, 25), orientation, turn_size(image.size, orientation))

    assert placed[:4] == turn_image(image, orientation).getbbox()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "HEIF"])
def test_a_cut_file_is_bad(kind):
    data = encoded(picture(size=(200, 150)), kind)
    with pytest.raises(BadFile):
        images.inspect(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    images.raise_pillows_limit()
    data = bytearray(encoded(picture(), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(BadFile, match="250 million pixels"):
        images.inspect(bytes(data))


@given(st.sampled_from(["RGB", "L", "CMYK"]), st.sampled_from([None, 1, 6]), st.booleans(), st.integers(1, 300))
def test_only_a_jpeg_that_nothing_could_turn_is_sized_without_pillow(mode, orientation, progressive, width):
    data = encoded(picture(size=(width, 7)).convert(mode), "JPEG", orientation, progressive=progressive, comment="x")

    assert images._bare_jpeg_size(data) == (None if orientation or mode == "CMYK" else (width, 7))
    assert images._bare_jpeg_size(data[: width % 60]) is None


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("suffix", "channels"), [(".png", 1), (".tif", 1), (".png", 3), (".tif", 3)])
def test_fewer_bits_in_a_16_bit_file_keep_their_contrast(bits, suffix, channels):
    true = np.array(picture())[..., :channels]
    data = cv2.imencode(suffix, (true[..., ::-1] * ((2**bits - 1) / 255)).round().astype(np.uint16))[1].tobytes()

    for pixels in (np.array(images.decode(data)), images.checked_pixels(data, 32)):
        np.testing.assert_array_equal(pixels, np.broadcast_to(true, (30, 40, 3)))


def test_twelve_bits_beside_an_alpha_channel_keep_their_contrast():
    true, alpha = np.array(picture()), np.full((30, 40, 1), 65535)
    values = np.dstack([(true[..., ::-1] * (4095 / 255)).round(), alpha]).astype(np.uint16)
    values[0, 0, 3], true[0, 0] = 0, 255

    np.testing.assert_array_equal(images.decode(cv2.imencode(".png", values)[1].tobytes()), true)
