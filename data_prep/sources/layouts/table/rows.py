"""Finding the table in a file: its separator, its header, and the column that names the images."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.errors import UserError
from data_prep.images import is_image_name
from data_prep.sources.layouts.table.cells import as_cell
from data_prep.sources.tree import Tree, tidy
from data_prep.sources.words import plain

SEPARATORS = ",;\t|"
TEXT, JSON_LINES, PARQUET = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".parquet",)
PROBE_ROWS = 200
_IMAGE_HEADER = re.compile(r"(image|img|file|photo|picture)?(s|name|filename|path|id|file)?")
_ID_HEADER = re.compile(r".+(id|name)")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    where: str
    header: Row | None
    image_column: int
    rows: list[Row]

    def error(self, row: Row, message: str) -> UserError:
        return UserError(f"{self.where} line {row.line}: {message}")


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        stripped = [cell.strip(" \t\r\n\xa0\u200b\ufeff\x1a\0") for cell in cells]
        if any(stripped):
            yield Row(reader.line_num, stripped)


def _is_image_header(cell: str) -> bool:
    return bool(plain(cell) and _IMAGE_HEADER.fullmatch(plain(cell)))


def _is_id_header(cell: str) -> bool:
    return bool(_ID_HEADER.fullmatch(plain(cell)))


def _votes(tree: Tree, rows: Iterable[Row]) -> Counter[int]:
    """For the column that names the images."""
    votes, titled, of_ids = Counter[int](), set[int](), set[int]()
    for row in itertools.islice(rows, PROBE_ROWS):
        for column, cell in enumerate(row.cells):
            named = is_image_name(cell)
            # A bare id could be any number or word, so it counts only under a header such as `image`.
            is_id = column in titled or (column in of_ids and not cell.isdigit() and not cell.isalpha())
            if cell and (named or is_id) and tree.search(tidy(cell), droppable=len(cell)):
                votes[column] += PROBE_ROWS * (1 + named) * min(len(row.cells), 2)
            elif named and len(row.cells) > 1:  # Its images are missing, which `pack` will say.
                votes[column] += 1
            elif _is_image_header(cell):
                titled.add(column)
            elif column not in votes and _is_id_header(cell):
                of_ids.add(column)
    return votes


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif not isinstance(value, bytes):
            yield prefix + key, as_cell(value)


def _records(tree: Tree, path: str) -> dict[int, dict[str, str]]:
    """By their lines."""
    records, line = {}, 0
    try:
        if path.lower().endswith(PARQUET):
            batches = pq.ParquetFile(pa.BufferReader(tree.read(path))).iter_batches(1024)
            return {at: dict(_flat(row)) for at, row in enumerate((r for b in batches for r in b.to_pylist()), 1)}
        for line, text in enumerate(tree.text(path).split("\n"), start=1):
            if text.strip(" \t\r\x1a"):
                records[line] = dict(_flat(json.loads(text)))
    except ValueError, AttributeError, RecursionError, pa.ArrowException:
        cause = f"line {line} is not a JSON object" if line else "is not valid Parquet"
        raise UserError(f"{tree.root / path} {cause}. Mend it, or export it again.") from None
    return records


def _of_records(tree: Tree, path: str) -> Table | None:
    records = _records(tree, path)
    header = Row(0, list(dict.fromkeys(key for record in records.values() for key in record)))
    rows = [Row(line, [record.get(key, "") for key in header.cells]) for line, record in records.items() if record]
    votes = _votes(tree, [header, *rows[:PROBE_ROWS]])
    return Table(str(tree.root / path), header, votes.most_common(1)[0][0], rows) if votes else None


def find_table(tree: Tree, path: str) -> Table | None:
    """None where no column names images."""
    if path.lower().endswith(JSON_LINES + PARQUET):
        return _of_records(tree, path)
    text, where = tree.text(path), str(tree.root / path)
    try:
        each = {separator: _votes(tree, _rows(text[:1_000_000], separator)) for separator in SEPARATORS}
        if not (votes := Counter({(s, column): n for s, some in each.items() for column, n in some.items()})):
            return None
        separator, column = votes.most_common(1)[0][0]
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise UserError(f"{where} is not a valid table ({error}). Look for a quote that is never closed.") from None

    first = next((at for at, row in enumerate(rows) if is_image_name(row.at(column))), None)
    if first is None:
        titles = [at for at, row in enumerate(rows[:PROBE_ROWS]) if _is_image_header(row.at(column))]
        first = 1 + (titles[-1] if titles else next(at for at, row in enumerate(rows) if _is_id_header(row.at(column))))
    above = [row for row in rows[:first] if sum(map(bool, row.cells)) > 1]
    header = next((row for row in reversed(above) if _is_image_header(row.at(column))), above[-1] if above else None)
    start = rows.index(header) + 1 if header and _is_image_header(header.at(column)) else first
    table = Table(where, header, column, [row for row in rows[start:] if not header or row.cells != header.cells])
    for row in table.rows:
        if any(separator in cell and "\n" in cell and re.search(r"\n.*\.\w{3,4}\b", cell) for cell in row.cells):
            raise table.error(row, "a cell has swallowed the rows below it. Close its quote.")
    return table
