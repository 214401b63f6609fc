"""Comparing names as people type them, and listing them in messages."""

import re
import unicodedata
from collections.abc import Iterable


def fold(text: str) -> str:
    """Text without the differences that file systems and typists add: letter case and Unicode form."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def plain(name: str) -> str:
    """`Image Name`, `image_name` and `imageName` alike."""
    return re.sub(r"[\W_]+", "", fold(name))


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
