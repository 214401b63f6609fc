"""What a layout yields: descriptions of samples, with no image read yet.

A dataset's `plan` hashes the `repr`s of these classes, of `Box` and of the mask sources. Their names are stored format.
"""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from data_prep.geometry import Box, Size
from data_prep.masks import MaskSource


class ClassInfo(NamedTuple):
    name: str
    id: str
    """What the source calls the class: a number, a synset, or the name again."""


@dataclass(slots=True)
class Sample:
    name: str
    """The source's id for the image, unique within its split."""
    image: str
    """The file's path within the source."""
    split: str | None
    """None asks `pack` to choose."""
    tags: tuple[int, ...] | None
    """Indices into the classes. None takes them from the mask."""
    boxes: tuple[Box, ...] = ()
    frame: Size | None = None
    """The size of the image that the boxes were drawn on, where the source states one."""
    mask: MaskSource | None = None
    fault: str | None = None
    """Why the sample cannot be packed, where the layout already knows."""
    listed_as: tuple[int | str, str] | None = field(default=None, repr=False, compare=False)
    """Its id and file name in a COCO file."""

    @property
    def key(self) -> str:
        """The WebDataset key: safe for any name, and a fixed shuffle when sorted."""
        return hashlib.sha256(self.name.encode(errors="surrogateescape")).hexdigest()[:24]

    @property
    def files(self) -> tuple[str, ...]:
        return (self.image, *(self.mask.files if self.mask else ()))

    @property
    def annotated(self) -> bool:
        return bool(self.boxes or self.mask)


@dataclass
class Source:
    classes: list[ClassInfo]
    samples: list[Sample]
    notes: list[str] = field(default_factory=list)
    """What the user should know was left out."""
    origin: str = ""
    """Where the tags were found, unless the layout's name says it."""
