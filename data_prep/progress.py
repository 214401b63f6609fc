"""How long work says where it is, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the images done, and the images in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Show nothing."""
