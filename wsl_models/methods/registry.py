"""The methods. Each is a package with `recipes.RECIPES`, which needs no torch, and `method.METHOD`."""

import difflib
from importlib import import_module
from typing import TYPE_CHECKING

from data_prep.errors import UserError
from wsl_models.methods import own
from wsl_models.methods.recipes import Recipe

if TYPE_CHECKING:
    from wsl_models.methods.base import Method

METHODS = {
    "trilite": "wsl_models.methods.trilite",
    "segment": "wsl_models.methods.segment",
    "detect": "wsl_models.methods.detect",
    "ltg": "wsl_models.methods.ltg",
    "cam": "wsl_models.methods.cam",
    "lost": "wsl_models.methods.lost",
    "tokencut": "wsl_models.methods.tokencut",
}
"""By the name in their configs' `method`."""


def find_method(name: str) -> type[Method]:
    """The name of a user's own may end in `@` and its version."""
    if name not in METHODS:
        return own.find(name.partition("@")[0])
    method: type[Method] = import_module(f"{METHODS[name]}.method").METHOD
    return method


def all_recipes() -> dict[str, Recipe]:
    """wslab's own."""
    each = (import_module(f"{package}.recipes").RECIPES for package in METHODS.values())
    return {name: recipe for recipes in each for name, recipe in recipes.items()}


def recipe_name(given: str) -> str:
    """Only for what the user typed, since FILE.py:Class and MODULE:Class are imported."""
    return own.use(given) if ":" in given else given


def find_recipe(name: str) -> Recipe:
    """A user's own method has one recipe: its config's defaults."""
    if name in (recipes := all_recipes()):
        return recipes[name]
    if ":" not in name and name not in own.installed():
        nearest = difflib.get_close_matches(name, [*recipes, *own.installed()], n=1, cutoff=0)[0]
        raise UserError(f"There is no recipe {name!r}. Did you mean {nearest!r}? `wslab recipes` lists them.")
    method = own.find(name)
    summary = (method.__doc__ or "A method of your own").strip().partition("\n")[0]
    return Recipe(summary, method.config_type(method=f"{name}@{own.version(method)}"))
