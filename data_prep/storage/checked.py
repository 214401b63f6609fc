"""Files of a cache, each with a checksum. One that is damaged counts as absent, and is made again."""

import zlib

from data_prep.storage.location import Location


def _checksum(data: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(data)


def write_checked(file: Location, data: bytes) -> None:
    file.write(_checksum(data) + data)


def read_checked(file: Location) -> bytes | None:
    try:
        stated, line_end, data = file.read().partition(b"\n")
    except FileNotFoundError:
        return None
    return data if stated + line_end == _checksum(data) else None
