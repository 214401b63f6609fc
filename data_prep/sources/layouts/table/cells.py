"""The tags in one cell, as people type them and as programs write their lists."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from data_prep.sources.tags import TagOptions

_USUAL = r"[,;|\n\t]"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})[\s,]*)*[\])}}]")
_NUMBERS = re.compile(r"\[[\d\s.]*\]")


def as_cell(value: Any) -> str:
    """A value of JSON or Parquet, as a CSV would hold it."""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return "" if value is None else str(value).strip()


def _from_json(value: Any) -> list[str]:
    while isinstance(value, dict) and len(value) == 1:  # Such as {"choices": [...]}.
        (value,) = value.values()
    return list(map(as_cell, value if isinstance(value, list) else [value]))


def _listed(cell: str) -> list[str] | None:
    with contextlib.suppress(ValueError, RecursionError):
        return _from_json(json.loads(cell))
    if _LIST.fullmatch(cell):  # Python's, or NumPy's, which has no commas.
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    if _NUMBERS.fullmatch(cell):
        return cell[1:-1].split()
    return [tag.strip(" '\"") for tag in re.split(_USUAL, cell[1:-1])] if cell[0] + cell[-1] == "[]" else None


def cell_tags(cell: str, options: TagOptions) -> list[str]:
    found = _listed(cell) if cell.startswith(("[", "{", "(")) else None
    return options.split(cell, _USUAL) if found is None else list(filter(None, map(str.strip, found)))
