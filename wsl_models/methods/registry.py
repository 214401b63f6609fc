"""The methods. Each is a package with `recipes.RECIPES`, which needs no torch, and `method.METHOD`."""

import difflib
from importlib import import_module
from typing import TYPE_CHECKING

from data_prep.errors import UserError
from wsl_models.methods.recipes import Recipe

if TYPE_CHECKING:
    from wsl_models.methods.base import Method

METHODS = {
    "trilite": "wsl_models.methods.trilite",
    "segment": "wsl_models.methods.segment",
    "detect": "wsl_models.methods.detect",
    "ltg": "wsl_models.methods.ltg",
}
"""By the name in their configs' `method`."""


def find_method(name: str) -> type[Method]:
    method: type[Method] = import_module(f"{METHODS[name]}.method").METHOD
    return method


def all_recipes() -> dict[str, Recipe]:
    each = (import_module(f"{package}.recipes").RECIPES for package in METHODS.values())
    return {name: recipe for recipes in each for name, recipe in recipes.items()}


def find_recipe(name: str) -> Recipe:
    if name not in (recipes := all_recipes()):
        nearest = difflib.get_close_matches(name, recipes, n=1, cutoff=0)[0]
        raise UserError(f"There is no recipe {name!r}. Did you mean {nearest!r}? `wslab recipes` lists them.")
    return recipes[name]
