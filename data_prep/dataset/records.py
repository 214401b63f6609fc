"""A record: one sample's files, as they lie together in a tar shard."""

import json
import tarfile
from typing import Any

from PIL import Image

from data_prep import images
from data_prep.dataset.index import image_hash
from data_prep.errors import BadFile
from data_prep.geometry import RELATIVE, Size, fit, place_box, same_shape, turn_image, turn_size
from data_prep.masks import IGNORE, Read, encode_mask
from data_prep.sources.sample import Sample

BLOCK = tarfile.BLOCKSIZE
END_OF_SHARD = bytes(2 * BLOCK)
MASK = "mask.png"
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_REST_SUM = sum(_BLANK[135:148] + b" " * 8 + _BLANK[156:])


def encode(sample: Sample, read: Read, classes: int, max_side: int | None) -> tuple[bytes, dict[str, Any]]:
    """Check a sample, and return its record and its row of the index."""
    if sample.fault:
        raise BadFile(sample.fault)
    data = read(sample.image)
    info = images.inspect(data)
    size = fit(info.size, max_side)
    files = {info.extension: data} if size == info.size else {"jpg": images.shrink(data, size)}
    stored_hash = image_hash(next(iter(files.values())))

    boxes = []
    if sample.boxes:
        frame = sample.frame or turn_size(info.size, info.orientation)
        turn = 1 if frame == RELATIVE else _turn_for(frame, info)
        if turn_size(frame, turn)[::-1] == info.size and not same_shape(turn_size(frame, turn), info.size):
            raise BadFile(_mismatch("boxes are for", frame, info))
        boxes = [place_box(box, frame, turn, size)._asdict() for box in sample.boxes]

    tags = sample.tags or ()
    if sample.mask:
        labels = sample.mask.render(read)
        if sample.tags is None:
            tags = tuple(label - 1 for label in set(labels[labels != IGNORE].tolist()) if label)
        drawn = Image.fromarray(labels)
        mask = turn_image(drawn, _turn_for(drawn.size, info))
        if not same_shape(mask.size, info.size):
            raise BadFile(_mismatch("mask is", drawn.size, info))
        if size != info.size:
            mask = mask.resize(size, Image.Resampling.NEAREST)
        files[MASK] = encode_mask(mask, classes)

    name = as_unicode(sample.name)
    metadata = {"name": name, "tags": sorted(set(tags)), "width": size[0], "height": size[1], "boxes": boxes}
    orientation = info.orientation if size == info.size else 1
    files["json"] = json.dumps(metadata | {"orientation": orientation, "source_size": info.size}).encode()
    key = sample.key
    record = b"".join(part for extension, content in files.items() for part in _member(f"{key}.{extension}", content))
    return record, metadata | {"key": key, "split": sample.split, "image_hash": stored_hash, "has_mask": MASK in files}


def as_unicode(name: str) -> str:
    """A file name as valid Unicode, whatever bytes the file system gave."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _turn_for(frame: Size, info: images.ImageInfo) -> int:
    """Benchmarks annotate the stored pixels. A frame that fits only the upright photo was drawn on that."""
    fits_stored = same_shape(turn_size(frame, info.orientation), info.size)
    return 1 if same_shape(frame, info.size) and not fits_stored else info.orientation


def _mismatch(what: str, frame: Size, info: images.ImageInfo) -> str:
    return f"it is {info.size[0]}x{info.size[1]}, but its {what} {frame[0]}x{frame[1]}"


def _member(name: str, content: bytes) -> tuple[bytes, bytes, bytes]:
    """The header is tarfile's for this name and size, made in a fifth of the time."""
    start = b"%s%s%011o" % (name.encode().ljust(100, b"\0"), _BLANK[100:124], len(content))
    checksum = b"%06o" % (sum(start) + _REST_SUM)
    return start + _BLANK[135:148] + checksum + _BLANK[154:], content, bytes(-len(content) % BLOCK)


def members(record: bytes) -> dict[str, bytes]:
    """A checked record's files by extension. The image comes first."""
    files, at = {}, 0
    while at < len(record) and record[at]:
        name = record[at : at + 100].rstrip(b"\0").decode()
        size = int(record[at + 124 : at + 135], 8)
        files[name.partition(".")[2]] = record[at + BLOCK : at + BLOCK + size]
        at += BLOCK + size + -size % BLOCK
    return files
