"""Reading tags from a table's columns: several in a cell, a row for each, or a column for each class."""

import functools
import re
from collections import Counter
from typing import NamedTuple

from data_prep.errors import UserError
from data_prep.packing.splits import kind_of
from data_prep.sources.layouts.table.cells import cell_tags
from data_prep.sources.layouts.table.rows import Row, Table
from data_prep.sources.tags import PLACEHOLDERS, TagOptions, combination, refuse_syntax
from data_prep.sources.words import fold, listed, plain

_TAG_WORD = r"(tag|label|class|classe|category|categorie|keyword|choice)s?(name)?s?\d*"
_TAG_HEADERS = re.compile(rf"(image)?{_TAG_WORD}"), re.compile(rf".+{_TAG_WORD}")
"""The second, as in `Finding Labels`, counts only for a column that holds no marks."""
_SPLIT_HEADERS = {"split", "set", "subset", "partition"}
_OTHER_HEADER = re.compile(
    r"|(image|row)?(id|index|no|width|height|url)|unnamed\d*|notes?|comments?|remarks?|date|description|caption"
)
_PRESENCE_HEADER = re.compile(r"confidence|(is)?present|presence|exists|count")
_DENIAL_HEADER = re.compile(r"(is|was)?(absent|negative|empty|rejected|deleted|cancell?ed|wrong|incorrect)")
_UNLIKELY = re.compile(r"0[.,](?=\d*[1-9])[0-4]\d*")
_YES = {"1", "1.0", "1,0", "1.00", "1,00", "1e+00", "1.00e+00", "x", "y", "yes", "true", "wahr", "vrai", "✓"}
_ZERO = {"0", "0.0", "0,0", "0.00", "0,00", "0e+00", "0.00e+00", "n", "no", "false", "falsch", "faux"}
_NO = _ZERO | {"", *map(fold, PLACEHOLDERS)}
_NAME_IT = "Name the column of tags with --tag-column"


class TableTags(NamedTuple):
    classes: list[str]
    """Those that have a column, even if no image has them."""
    tags: list[list[str]]
    splits: list[str | None]
    origin: str
    notes: list[str]


class _Columns:
    """All but the images' and the split's."""

    def __init__(self, table: Table) -> None:
        width = max(len(row.cells) for row in (*table.rows, *filter(None, [table.header])))
        self.table, self.titles = table, {at: table.header.at(at) if table.header else "" for at in range(width)}
        del self.titles[table.image_column]
        self.values = {column: {fold(row.at(column)) for row in table.rows} for column in self.titles}
        self.split = next(filter(self._is_split, self.titles), None)
        self.filled = [c for c, title in self.titles.items() if c != self.split and (self.values[c] != {""} or title)]
        self.marks = [column for column in self.filled if self.values[column] <= _YES | _NO]

    def _is_split(self, column: int) -> bool:
        if self.table.header:
            return plain(self.titles[column]) in _SPLIT_HEADERS
        return len(self.titles) > 1 and len(self.values[column]) > 1 and all(map(kind_of, self.values[column]))

    def shown(self, columns: list[int]) -> str:
        return listed((repr(self.titles[column] or column + 1) for column in columns), most=12)

    def titled(self, pattern: re.Pattern[str]) -> list[int]:
        return [column for column in self.filled if pattern.fullmatch(plain(self.titles[column]))]

    def named(self, names: str) -> list[int]:
        by_name = {str(c + 1): c for c in self.titles} | {plain(title): c for c, title in self.titles.items() if title}
        asked = [names] if plain(names) in by_name and not names.replace(",", "").isdigit() else names.split(",")
        if unknown := [name for name in asked if plain(name) not in by_name]:
            raise UserError(
                f"{self.table.where} has no column {unknown[0]!r} of tags. "
                f"Give --tag-column one of: {self.shown(self.filled)}."
            )
        return [by_name[plain(name)] for name in asked]

    def _numbers_another(self, column: int, among: list[int]) -> bool:
        """As `label` does beside `class_name`."""
        return all(map(str.isdigit, self.values[column])) and any(
            not all(map(str.isdigit, self.values[other]))
            and len({(row.at(column), fold(row.at(other))) for row in self.table.rows}) == len(self.values[column])
            and len(self.values[other]) == len(self.values[column])
            for other in among
        )

    def _of_tags(self) -> list[int]:
        exact, worded = map(self.titled, _TAG_HEADERS)
        if len(exact) > 1 and set(exact) <= set(self.marks):  # Classes that are called class1, class2.
            return []
        found = exact or [column for column in worded if column not in self.marks]
        found = [column for column in found if not self._numbers_another(column, found)]
        if len({re.sub(r"s?\d*$", "", plain(self.titles[column])) for column in found}) > 1:
            raise UserError(f"{self.table.where} could have its tags under {self.shown(found)}. {_NAME_IT}.")
        return found

    def choose(self, names: str | None) -> tuple[list[int], bool]:
        """The columns to read, and whether each is a class, with marks."""
        if names:
            found = self.named(names)
            lone_tags = len(found) == 1 and found[0] in self.titled(_TAG_HEADERS[0])
            return found, bool(self.table.header) and set(found) <= set(self.marks) and not lone_tags
        if self.table.header is None:
            if len(self.marks) > 1:
                raise UserError(
                    f"{self.table.where} has columns of marks but no header. Add a row with the class names."
                )
            return self.filled, False
        if not (found := self._of_tags()):
            others = self.titled(_OTHER_HEADER)
            ticked = [c for c in self.marks if self.titles[c] and self.values[c] & _YES and len(self.table.rows) > 2]
            found = [column for column in self.filled if column not in others or column in ticked]
            if len(found) > 1 or set(found) & set(self.marks):
                return found, True
        last = max((column for column, title in self.titles.items() if title), default=-1)
        # Tags typed with commas and no quotes run on past the header.
        return found + [column for column in self.titles if column > last and last in found], False

    def presence(self, chosen: list[int]) -> int | None:
        """With a row for each tag, a column may say that the photo lacks it."""
        if titled := [column for column in self.titled(_PRESENCE_HEADER) if column not in chosen]:
            return titled[0]
        pairs = {(row.at(self.table.image_column), *map(row.at, chosen)) for row in self.table.rows}
        images, tags = len({pair[0] for pair in pairs}), len({pair[1:] for pair in pairs})
        others = [column for column in self.filled if column not in chosen and len(self.values[column]) > 1]
        if min(images, tags) < 2 or len(pairs) < images * tags or not others:
            return None
        if len(marks := [column for column in others if column in self.marks]) == 1:
            return marks[0]
        raise UserError(
            f"{self.table.where} has a row for every photo with every tag, so one of {self.shown(others)} must say "
            "which hold. Call that column `present`, with 1 and 0, or keep only the rows that hold."
        )


def read_tags(table: Table, options: TagOptions) -> TableTags:
    columns = _Columns(table)
    chosen, marked = columns.choose(options.column)
    if not chosen:
        raise UserError(f"{table.where} has no column of tags. {_NAME_IT}, or add one named `tags`.")
    splits = [_split(table, row, columns.split) for row in table.rows]
    origin = f"column{'s' * (len(chosen) > 1)} {columns.shown(chosen)}"
    if marked:
        return TableTags([columns.titles[c] for c in chosen], _marked(columns, chosen), splits, origin, [])

    parse = functools.cache(lambda cell: cell_tags(cell, options))
    tags, notes = [[tag for column in chosen for tag in parse(row.at(column))] for row in table.rows], []
    if (presence := columns.presence(chosen)) is not None:
        denials = _ZERO | {"-1"}
        if presence in columns.marks and not columns.values[presence] & _ZERO:  # Ticks, and empty cells.
            denials.add("")
        absent = [at for at, row in enumerate(table.rows) if fold(row.at(presence)) in denials]
        for at in absent:
            tags[at] = []
        notes += [f"Rows that {columns.shown([presence])} denies give no tag: {len(absent):,}."] if absent else []
    if not options.column:
        _refuse_contradictions(columns, tags, options)
    _refuse_nonsense(table, tags, options)
    return TableTags([], tags, splits, origin, notes)


def _split(table: Table, row: Row, column: int | None) -> str | None:
    name = "" if column is None else row.at(column).lower()
    if name and not kind_of(name):
        raise table.error(row, f"{name!r} is not a split. Use train, val or test.")
    return name or None


def _marked(columns: _Columns, chosen: list[int]) -> list[list[str]]:
    table, titles = columns.table, columns.titles
    for row in table.rows:
        for column in chosen:
            if fold(row.at(column)) not in _YES and fold(row.at(column)) not in _NO:
                raise table.error(
                    row,
                    f"{row.at(column)!r} under {titles[column]!r} is not a mark. With a column for each class, use "
                    f"1 and 0. Otherwise give --tag-column the columns of tags, among {columns.shown(chosen)}.",
                )
    return [[titles[column] for column in chosen if fold(row.at(column)) in _YES] for row in table.rows]


def _refuse_contradictions(columns: _Columns, tags: list[list[str]], options: TagOptions) -> None:
    denials = columns.titled(_DENIAL_HEADER)
    for column in denials + columns.titled(_PRESENCE_HEADER):
        for row, some in zip(columns.table.rows, tags, strict=True):
            denies = fold(row.at(column)) in _YES if column in denials else _UNLIKELY.fullmatch(row.at(column))
            if denies and not all(map(options.means_nothing, some)):
                raise columns.table.error(
                    row,
                    f"{row.at(column)!r} under {columns.titles[column]!r} speaks against the row's tag. "
                    f"Delete such rows. Or, to take every tag as it stands: {_NAME_IT.lower()}.",
                )


def _refuse_nonsense(table: Table, tags: list[list[str]], options: TagOptions) -> None:
    names, lengths = Counter(tag for some in tags for tag in some), {len(some) for some in tags}
    if len(lengths) == 1 and min(lengths) > 1 and all(re.fullmatch(r"[01](\.\d*)?|true|false", fold(n)) for n in names):
        raise UserError(
            f"{table.where} has a list of ones and zeros for each photo, and no names for the classes. "
            f"Write the names, or a column for each class. {_NAME_IT}, if it is another."
        )
    refuse_syntax((name for name in names if not options.separator or name[0] in "[{"), table.where)
    if not options.separator and (joined := combination(tags)):
        raise table.error(
            table.rows[tags.index([joined[0]])],
            f"{joined[0][:80]!r} could be one tag or several. Add --tag-separator {joined[1]} if it is several, "
            "or --tag-separator ';' if it is one.",
        )
