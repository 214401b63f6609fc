"""Users' own methods. Code is imported only if it is installed as an entry point, or if this user has named it.

A stored run holds a name such as `module:Class`, and never a path. So it can ask for code, but not bring or find any.
"""

import ast
import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import UserError
from data_prep.serialization import digest_of, read_json
from data_prep.storage import Location, locate

if TYPE_CHECKING:
    from wsl_models.methods.base import Method

GROUP, VARIABLE = "wslab.methods", "WSLAB_METHODS"
SENT = "WSLAB_SENT_METHODS"
"""Methods whose code came with this job or worker. It is on the path, and takes the place of the user's own files."""
_loaded: dict[str, type[Method]] = {}


class UnnamedMethod(UserError):
    """A stored run needs code that this user has neither named nor installed."""


def installed() -> dict[str, str]:
    return {point.name: point.value for point in metadata.entry_points(group=GROUP)}


def _memory(name: str) -> Location:
    """In the user's home, since a workspace may be anyone's."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return locate(state) / f"wslab/methods/{digest_of(name)}.json"


def _parse(reference: str) -> tuple[str, Path | None]:
    """Its name, and the folder to import it from, unless it is on the path."""
    place, _, attribute = reference.rpartition(":")
    if is_file := place.endswith(".py"):
        if not (file := Path(place).expanduser().resolve()).is_file():
            raise UserError(f"There is no file {file}. Check the path.")
        folder, parts = file.parent, [file.stem] * (file.stem != "__init__")
        while (folder / "__init__.py").is_file():
            folder, parts = folder.parent, [folder.name, *parts]
    else:
        folder, parts = Path.cwd(), place.split(".")
    if not all(part.isidentifier() for part in (*parts, attribute)):
        raise UserError(
            f"{reference!r} does not name a method. Write FILE.py:Class or MODULE:Class, in Python's names."
        )
    here = is_file or (folder / f"{parts[0]}.py").is_file() or (folder / parts[0] / "__init__.py").is_file()
    return f"{'.'.join(parts)}:{attribute}", folder if here else None


def _load(name: str, target: str, folder: Path | None) -> type[Method]:
    from wsl_models.methods.base import Method

    module, _, attribute = target.partition(":")
    if folder:
        sys.path += [str(folder)] * (str(folder) not in sys.path)
        importlib.invalidate_caches()
        found = importlib.util.find_spec(top := module.partition(".")[0])
        if found and not Path(found.origin or "/").resolve().is_relative_to(folder):
            raise UserError(f"Another module is called {top}, in {found.origin}. Rename yours, in {folder}.")
    try:
        method = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(f"The method {name} needs the module {error.name}. Install it, or check the name.") from None
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"{module} has no subclass of wslab's Method that is called {attribute}. Check the name.")
    _loaded[name] = method
    return method


def _was_sent(name: str) -> bool:
    return name in os.environ.get(SENT, "").split(",")


def use(reference: str, remember: bool = True) -> str:
    """Import what the user names, as FILE.py:Class or MODULE:Class. Returns the name that runs know it by."""
    if _was_sent(reference):
        _load(reference, reference, None)
        return reference
    name, folder = _parse(reference)
    _load(name, name, folder)
    if remember:
        with contextlib.suppress(OSError):  # With no home to write in, each command must name it.
            _memory(name).write(json.dumps({"name": name, "folder": folder and str(folder)}).encode())
    return name


def find(name: str) -> type[Method]:
    if name in _loaded:
        return _loaded[name]
    if target := name if _was_sent(name) else installed().get(name):
        return _load(name, target, None)
    for own, folder in map(_parse, filter(None, os.environ.get(VARIABLE, "").split(","))):
        if own == name:
            return _load(name, name, folder)
    if (memory := _memory(name)).exists():
        return _load(name, name, (folder := read_json(memory)["folder"]) and Path(folder))
    raise UnnamedMethod(
        f"The method {name!r} is not one of wslab's, and code is imported only once you name it. If you trust it, "
        f"install it, or set {VARIABLE}=FILE.py:Class."
    )


def version(method: type[Method]) -> str:
    """A hash of the code in its file, and in those beside it in a package, without their comments and layout."""
    file = Path(inspect.getfile(method))
    files = sorted(file.parent.glob("*.py")) if file.with_name("__init__.py").exists() else [file]
    return digest_of([ast.unparse(ast.parse(one.read_bytes())) for one in files])[:8]


def in_use(among: Collection[str] | None = None) -> tuple[list[str], dict[str, str]]:
    """What another process needs to find this one's methods: their files or packages, and variables."""
    names = [name for name in _loaded if ":" in name and (among is None or name in among)]
    tops = [sys.modules[name.partition(":")[0].partition(".")[0]] for name in names]
    code = {str(next(iter(top.__path__)) if hasattr(top, "__path__") else top.__file__) for top in tops}
    return sorted(code), {SENT: ",".join(names)} if names else {}
