"""A comparison as text: plain cells, Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

Table = dict[str, Any]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
HEADERS = {
    "gt_loc": "GT-known Loc", "top1_loc": "Top-1 Loc", "top5_loc": "Top-5 Loc", "top1_cls": "Top-1 Cls",
    "top5_cls": "Top-5 Cls", "max_box_acc": "MaxBoxAcc", "max_box_acc_v2": "MaxBoxAccV2", "pxap": "PxAP",
    "pixel_iou": "Pixel IoU", "miou": "mIoU", "cam_miou": "CAM mIoU", "object_miou": "Object mIoU", "corloc": "CorLoc",
    "box_ap50": "Box AP50", "box_ap": "Box AP", "mask_ap50": "Mask AP50", "mask_ap": "Mask AP", "mae": "MAE",
    "mse": "MSE", "rmse": "RMSE",
}  # fmt: skip
HEADERS |= {f"{name}_max": f"{HEADERS[name]} (max)" for name in ("gt_loc", "top1_loc", "top5_loc")}
ERRORS = ("mae", "mse", "rmse")
"""Lower is better."""
FRACTIONS = ("cosine_similarity", *ERRORS)
"""The scores that are not in percent."""


def _figure(name: str, spread: dict[str, Any] | None) -> str:
    form = ".4f" if name in FRACTIONS else ".1f"
    if not spread:
        return "-"
    return f"{spread['mean']:{form}}" + ("" if spread["deviation"] is None else f" ± {spread['deviation']:{form}}")


def _runs(row: dict[str, Any]) -> str:
    others = Counter(trial["state"] for trial in row["trials"] if trial["state"] != "finished")
    counts = ", ".join([str(row["finished"]), *(f"{count} {state}" for state, count in others.items())])
    return counts + (f" ({', '.join(row['saved'])})" if "saved" in row else "")


def cells(table: Table, figure: Callable[[str, dict[str, Any] | None], list[str]] | None = None) -> list[list[str]]:
    """The header, the rows, and then what papers report. `figure` may give several cells for each score."""
    figure = figure or (lambda name, spread: [_figure(name, spread)])
    keys, ranked = table["settings"] or [""], bool(table["ranked_by"])
    names = [*table["metrics"], *[f"select {table['ranked_by']}"] * ranked]
    heads = [head for name in names for head in (name, f"{name} deviation")[: len(figure(name, None))]]
    lines = [[*keys, "runs", *heads, *["rank"] * ranked]]
    for row in table["rows"]:
        spreads = [*map(row["scores"].get, table["metrics"]), *[row["select"]] * ranked]
        figures = [cell for some in map(figure, names, spreads, strict=True) for cell in some]
        lines.append(
            [*(row["settings"].get(k, "") for k in keys), _runs(row), *figures, *[str(row["rank"] or "-")] * ranked]
        )
    for recipe, scores in table["reported"].items():
        spreads = [{"mean": scores[name], "deviation": None} if name in scores else None for name in names]
        figures = [cell for some in map(figure, names, spreads, strict=True) for cell in some]
        lines.append([f"{recipe}, as reported", *[""] * len(keys), *figures, *[""] * ranked])
    return lines


def caption(table: Table) -> str:
    scores = f"Scores on {table['split']}: the mean ± the standard deviation over seeds. " if table["split"] else ""
    ranking = f"Ranked by {table['ranked_by']} on the select split." if table["ranked_by"] else "Unranked."
    return scores + ranking + " Reported figures are the paper's, on the whole benchmark." * bool(table["reported"])


def markdown(table: Table) -> str:
    head, *rows = ([re.sub(r"([\\|<>\[\]*`&!~]|(?<!\w)_)", r"\\\1", cell) for cell in line] for line in cells(table))
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---"] * len(head), *rows)) + f"\n{caption(table)}\n"


def as_csv(table: Table) -> str:
    def figure(name: str, spread: dict[str, Any] | None) -> list[str]:
        return ["" if not spread or spread[part] is None else f"{spread[part]:.4f}" for part in ("mean", "deviation")]

    def as_text(cell: str) -> str:
        """A spreadsheet would take these for formulas."""
        return "" if cell == "-" else f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(as_text, line) for line in cells(table, figure)
    )
    return text.getvalue()


def _header(name: str) -> str:
    if name.startswith("select "):
        return f"Select {_header(name.removeprefix('select '))}"
    return HEADERS.get(name) or name.replace("_", " ").capitalize()


def latex(table: Table) -> str:
    """For the package booktabs. Each score's best is in bold, among the rows that are not a paper's."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\~^±&%$#_{}<>|[]", lambda match: _LATEX.get(match[0], f"\\{match[0]}"), text)

    (head, *lines), left, ours = cells(table), len(table["settings"]) or 1, len(table["rows"])
    lines = [list(map(escaped, line)) for line in (map(_header, head), *lines)]
    for column, name in enumerate(table["metrics"], start=left + 1):
        shown = {
            at: float(line[column].split()[0])
            for at, line in enumerate(lines[: 1 + ours])
            if at and line[column] != "-"
        }
        for at, value in shown.items():
            if len(shown) > 1 and value == (min if name in ERRORS else max)(shown.values()):
                lines[at][column] = rf"\textbf{{{lines[at][column]}}}"
    text = [" & ".join(line) + r" \\" for line in lines]
    begin = rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(head) - left)}}}"
    body = [text[0], r"\midrule", *text[1 : 1 + ours], *[r"\midrule"] * bool(table["reported"]), *text[1 + ours :]]
    return "\n".join([f"% {caption(table)}", begin, r"\toprule", *body, r"\bottomrule", r"\end{tabular}", ""])


FORMATS = {"markdown": ("md", markdown), "csv": ("csv", as_csv), "latex": ("tex", latex)}
