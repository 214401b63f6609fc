"""Results on standard output, for a person or as JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from orchestrator.cli.options import parse_settings
from orchestrator.reports.tables import FRACTIONS
from orchestrator.results import SweepFailed, SweepInterrupted

EXAMPLES = 5
CLASS_FIGURES = ("box_ap50", "mask_ap50", "corloc", "precision", "recall")
"""Those that the table of classes has room for."""
Result = dict[str, Any]


def show(result: Result, as_json: bool, lines: str | Callable[[Result], Iterable[str]]) -> None:
    from orchestrator.reports.display import printable

    text = json.dumps(result) if as_json else printable(lines if isinstance(lines, str) else "\n".join(lines(result)))
    print(text, flush=True)


def call_api(name: str, arguments: dict[str, Any], lines: Callable[[Result], Iterable[str]]) -> None:
    """Call the API's function with a command's arguments, which have the same names, and show its result."""
    from orchestrator import api

    given = {key: parse_settings(value) if key == "settings" else value for key, value in arguments.items()}
    as_json = bool(given.pop("as_json"))
    if given.get("dry_run"):
        lines = plan_lines
    try:
        result = getattr(api, name)(**{key: value for key, value in given.items() if value is not None})
    except (SweepFailed, SweepInterrupted) as error:
        show(error.result.as_dict(), as_json, lines)
        raise
    show(result.as_dict(), as_json, lines)


def in_bytes(count: float) -> str:
    unit = min(len(str(int(count))) - 1, 14) // 3
    return f"{count / 1000**unit:.{int(unit > 0)}f} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


def plan_lines(result: Result) -> Iterator[str]:
    from wsl_models.config import as_typed

    yield f"{result['name']}: {result['recipe']}" + (f", {result['trials']:,} trials" if "trials" in result else "")
    yield from (f"  {key}={as_typed(value)}" for key, value in result["settings"].items())
    yield f"Steps: {result['steps']:,}"
    yield f"Workers: {result['workers']}, on {result['device']}"
    yield f"Feature cache: {in_bytes(result['cache_bytes'])}, of which {in_bytes(result['new_cache_bytes'])} is new"


def table(rows: Sequence[Sequence[object]], left: int = 1) -> Iterator[str]:
    """The first `left` columns are text, and the rest figures."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell!s:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row))
        yield "  " + "  ".join(cells).rstrip()


def _figure_lines(result: Result) -> Iterator[str]:
    baseline = result.get("whole_image", {})
    rows: list[Sequence[object]] = [("", "score", "95% interval", "whole image" * bool(baseline))]
    for name, (low, high) in result["intervals"].items():
        form = ".4f" if name in FRACTIONS else ".1f"
        whole = f"{baseline[name]:.1f}" if name in baseline else ""
        rows.append((name, f"{result[name]:{form}}", f"{low:{form}} - {high:{form}}", whole))
    yield from table(rows)


def object_lines(result: Result) -> Iterator[str]:
    yield f"Objects in {result['photos']:,} photos: {result['objects']:,} found, {result['true_objects']:,} true"
    yield from _figure_lines(result)

    def cell(row: Result, name: str) -> str:
        return "{:.1f} ({:.0f}-{:.0f})".format(row[name], *row["intervals"][name]) if name in row else "-"

    names = [name for name in CLASS_FIGURES if name in result]
    rows = [(r["class"], r["objects"], r["true_objects"], *(cell(r, n) for n in names)) for r in result["per_class"]]
    yield from ("", *table([("class", "found", "true", *names), *rows]), *result.get("notes", ()))


def score_lines(result: Result) -> Iterator[str]:
    if result.get("intervals"):
        yield f"Split {result['split']}: {result['images']:,} images"
        yield from _figure_lines(result)
    if "per_class" in result and result["intervals"]:
        rows = [[f"{v:.1f}" if isinstance(v, float) else v or "-" for v in row.values()] for row in result["per_class"]]
        yield from ("", *table([list(result["per_class"][0]), *rows]))
    elif result.get("best_threshold") is not None:
        own = "" if result["threshold"] is None else f"the model's own {result['threshold']:g}, "
        yield f"Thresholds: {own}the best here {result['best_threshold']:g}. Contours: {result['contours']}."
    elif "split" in result and "objects" not in result:
        yield "There is no ground truth to score localization against."
    if "objects" in result:
        yield from ("", *object_lines(result["objects"]))
    if cost := result.get("cost"):
        size = f"{cost['parameters']:,} parameters, {cost['trained_parameters']:,} of them trained"
        yield f"Model: {size}, {cost['seconds_an_image']:.3g} s an image on one worker"
    if "folder" in result:
        yield f"Run: {result['folder']}"
        yield from [f"Pictures: {result['pictures']}"] if result["pictures"] else []
        yield "Curves: wslab ui"


def summary_lines(result: Result) -> Iterator[str]:
    splits = result["splits"]
    yield f"Packed {result['dataset']} (layout {result['layout']}, {len(result['classes']):,} classes)"
    columns = {"images": "samples", "with boxes": "with_boxes", "with masks": "with_masks"}
    columns |= {"untagged": "untagged", "shards": "shards"}
    rows = [(name, info["role"], *(f"{info[key]:,}" for key in columns.values())) for name, info in splits.items()]
    yield from table([("split", "role", *columns), *rows], left=2)

    counts = [(name, *(info["class_counts"][name] for info in splits.values())) for name in result["classes"]]
    if len(counts) > 30:
        counts.sort(key=lambda row: -sum(row[1:]))
        gap = (f"({len(counts) - 2 * EXAMPLES:,} more: see --json)", *[""] * len(splits))
        counts = [*counts[:EXAMPLES], gap, *counts[-EXAMPLES:]]
    yield ""
    yield from table([("class", *splits), *counts])
    yield ""
    for title, key in (("Groups of exact duplicates", "duplicates"), ("Images in two splits", "in_two_splits")):
        yield f"{title}: {len(result[key]):,}"
        for group in result[key][:EXAMPLES]:
            yield "  " + ", ".join(f"{row['name']} ({row['split']})" for row in group[:EXAMPLES])
    if result["skipped"]:
        yield f"Skipped, and recorded in the manifest: {len(result['skipped']):,}"
        yield from (f"  {item['name']}: {item['cause']}" for item in result["skipped"])
    yield from result["notes"]


def damage_lines(result: Result) -> Iterator[str]:
    for damage in result["damaged"]:
        names = ", ".join(damage["samples"][:EXAMPLES]) + (", ..." if len(damage["samples"]) > EXAMPLES else "")
        yield f"{damage['shard']}: {damage['cause']}. Unreadable samples: {len(damage['samples']):,} ({names})"
    if not result["damaged"]:
        yield f"{result['dataset']} is whole: {result['samples']:,} samples checked."
