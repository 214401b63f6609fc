"""Settings in a YAML file: those that `--config` reads, and each run's own."""

import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from data_prep.errors import UserError
from data_prep.storage import Location
from wsl_models.config import RunConfig, as_typed

FILE = "config.yaml"
MAX_BYTES = 1_000_000


def _typed(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError(f"line {node.start_mark.line + 1} is nested")
    return "none" if node.tag.endswith(":null") else str(node.value)


def read_settings(file: Location, joint: str) -> dict[str, str]:
    """As they would be typed. `joint` stands between a list's items."""
    if (size := file.size()) is None or size > MAX_BYTES:
        raise UserError(f"There is no file {file}. Check the path." if size is None else f"{file} is over 1 MB.")
    settings = dict[str, str]()
    try:
        if not isinstance(root := yaml.compose(file.text(), yaml.SafeLoader), yaml.MappingNode):
            raise ValueError("it has no `key: value` lines")
        for key, node in root.value:
            value = joint.join(map(_typed, node.value)) if isinstance(node, yaml.SequenceNode) else _typed(node)
            if settings.setdefault(_typed(key), value) != value:
                raise ValueError(f"{key.value} is given twice")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "").split())[:200]
        raise UserError(f"{file} is not a list of settings: {cause}. Write a `key: value` on each line.") from None
    return settings


def as_settings(config: RunConfig) -> dict[str, Any]:
    """Those that shape the result. Scales are text, since a sweep would take a list for a grid."""
    each = config.identity().items()
    return {key: as_typed(value) if isinstance(value, list) else value for key, value in each if key != "method"}


def as_yaml(settings: Mapping[str, Any], recipe: str, dataset: str) -> bytes:
    command = " ".join(shlex.join(["wslab", "train", recipe, "--data", dataset, "--config", FILE]).split())
    return f"# {command}\n{yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)}".encode()
