"""The methods, by the name that a config gives."""

from typing import Any

from wsl_models.ltg.method import LtgMethod
from wsl_models.method import Method
from wsl_models.segment.method import SegmentMethod
from wsl_models.trilite.method import TriLiteMethod

METHODS: dict[str, type[Method[Any, Any]]] = {"trilite": TriLiteMethod, "ltg": LtgMethod, "segment": SegmentMethod}
