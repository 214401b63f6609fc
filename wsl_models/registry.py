"""The methods, by the name that a config gives."""

from typing import Any

from wsl_models.method import Method
from wsl_models.trilite.method import TriLiteMethod

METHODS: dict[str, type[Method[Any, Any]]] = {"trilite": TriLiteMethod}
