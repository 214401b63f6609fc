"""`rm`: choosing what may go, and removing it with its MLflow runs."""

import contextlib
from collections.abc import Sequence

from data_prep.dataset import manifest
from data_prep.errors import UserError
from data_prep.sources.words import listed
from orchestrator.runs.inventory import Inventory, Item
from orchestrator.runs.results import MODEL, SCORES
from orchestrator.tracking.removal import TrackedRuns

ORDER = ("sweeps", "runs", "scores", "features", "datasets")
"""Each before what it needs, so that a kill leaves nothing without that."""


def choose(inventory: Inventory, patterns: Sequence[str], caches: bool) -> list[Item]:
    """A sweep takes its trials along. With `caches`, so do the caches that nothing else uses."""
    chosen = dict[str, Item]()
    for pattern in patterns:
        if not (found := inventory.named(pattern)):
            raise UserError(f"Nothing in {inventory.workspace.root} is called {pattern!r}. `wslab ls` lists what is.")
        if len({item.name for item in found}) == 1 < len(found):
            raise UserError(f"{pattern!r} is {' and '.join(item.key for item in found)}. Give one of those.")
        chosen |= {item.key: item for item in found}
    trials = {key for item in chosen.values() if item.kind == "sweeps" for key in item.needs if key.startswith("runs/")}
    chosen |= {key: inventory.items[key] for key in trials}
    users = inventory.users()
    for item in chosen.values():
        if item.state == "running":
            raise UserError(f"{item.key} is running. Stop it first.")
        left = [user for user in users[item.key] if user.key not in chosen]
        # Only work that is under way needs a cache, since any other makes it again.
        if needing := [user.key for user in left if item.kind != "features" or user.state == "running"]:
            raise UserError(f"{item.key} is still needed by {listed(sorted(needing))}. Remove those too.")
    if caches:
        idle = (item for item in inventory.of_kind("features") if all(user.key in chosen for user in users[item.key]))
        chosen |= {item.key: item for item in idle}
    return sorted(chosen.values(), key=lambda item: (ORDER.index(item.kind), item.name))


def _delete(item: Item) -> None:
    """What marks it as whole goes first, and what names it last."""
    if item.kind == "features":
        (item.place.parent / f"members/{item.place.name}").delete()
    for path in item.marks & {SCORES, MODEL, manifest.FILE}:
        (item.place / path).delete()
    for top in {entry.path.partition("/")[0] for entry in item.place.walk()} - item.marks - {".lock"}:
        (item.place / top).delete()
    item.place.delete()


def remove(inventory: Inventory, items: Sequence[Item]) -> None:
    """A copy of a run shares its MLflow run, which stays for as long as either does."""
    keys, tracked_kinds = {item.key for item in items}, ("runs", "sweeps")
    ids = {item.id for item in items if item.id and item.kind in tracked_kinds}
    tracked = TrackedRuns(
        inventory.workspace, ids - {one.id for one in inventory.items.values() if one.key not in keys}
    )
    for item in items:
        is_link = item.place.is_link()
        with contextlib.nullcontext() if is_link or item.kind in ("scores", "features") else item.place.lock():
            if item.id and item.kind in tracked_kinds:
                tracked.delete(item.id)
            item.place.delete() if is_link else _delete(item)
