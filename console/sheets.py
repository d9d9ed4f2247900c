"""Reading a batch's items from CSV or JSON Lines, as spreadsheets and people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from approvals.errors import Invalid
from runs import files
from runs.core import jsontext, schemas
from runs.core.text import shorten

MOST_ITEMS = 100_000
_PROBLEMS_SHOWN = 10
_ROWS_ABOVE_A_HEADER = 30
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# By decimal mark.
_NUMBERS = {
    ".": re.compile(r"[-+]?(\d+|[1-9]\d{0,2}([, ']\d{3})+|(?=\.))(\.\d+)?([eE][-+]?\d{1,2})?"),
    ",": re.compile(r"[-+]?(\d+|[1-9]\d{0,2}([. ']\d{3})+|(?=,))(,\d+)?([eE][-+]?\d{1,2})?"),
}

Rows = list[tuple[int, list[str]]]


@dataclass
class Sheet:
    items: list[Any] = field(default_factory=list)
    # What was passed over, as sentences.
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        records = (item for item in self.items if isinstance(item, dict))
        return list(dict.fromkeys(name for record in records for name in record))

    def take(self, place: str, item: Any, schema: schemas.Schema) -> None:
        if problem := schemas.problem(schema, item):
            self.problems.append(f"{place}: {problem}.")
        self.items.append(item)


def read(content: bytes, list_schema: schemas.Schema, decimal_mark: str = "") -> Sheet:
    """Raises `Invalid`, naming each row that is wrong. No part of such a file is used."""
    if not (text := files.text_of(content)) or not text.strip():
        how = "Save it as CSV first." if text is None else "It is empty."
        raise Invalid("invalid_file", f"This is not a CSV or JSON Lines file. {how}")
    schema = list_schema.get("items")
    schema = schema if isinstance(schema, dict) else {}
    schema = {key: list_schema[key] for key in ("$defs",) if key in list_schema} | schema
    is_json = re.match(r'\s*(\{\s*["}]|\[\s*[]{"\d]|\{.*\}\s*$)', text[:10_000], re.M)
    sheet = _from_json(text, schema) if is_json else _from_csv(text, schema, decimal_mark)
    if not (sheet.items or sheet.problems):
        sheet.problems.append("The file has no items.")
    if len(sheet.items) > MOST_ITEMS:
        sheet.problems.append(f"A file may have up to {MOST_ITEMS:,} items.")
    if more := sheet.problems[_PROBLEMS_SHOWN:]:
        sheet.problems[_PROBLEMS_SHOWN:] = [f"And {len(more):,} more."]
    if sheet.problems:
        raise Invalid("invalid_file", "\n".join(sheet.problems))
    return sheet


def _from_json(text: str, schema: schemas.Schema) -> Sheet:
    sheet = Sheet()
    if text.lstrip().startswith("[") and isinstance(jsontext.value_of(text), list):
        try:
            for number, item in enumerate(jsontext.loads(text), 1):
                sheet.take(f"Item {number}", item, schema)
        except jsontext.UnusableJson as error:
            sheet.problems.append(f"The file {error}.")
        return sheet
    # Not `splitlines`, which also cuts at characters that may stand inside a JSON string.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line := line.strip("\ufeff\x1a \t"):
                sheet.take(f"Line {number}", jsontext.loads(line), schema)
        except jsontext.UnusableJson as error:
            sheet.problems.append(
                f"Line {number} {re.sub(r'line 1 | .char [0-9]+.', '', str(error))}."
            )
    return sheet


def _from_csv(text: str, schema: schemas.Schema, decimal_mark: str) -> Sheet:
    fields: dict[str, Any] = schema.get("properties", {})
    known = {
        _plain(spelling): name
        for name, part in fields.items()
        for spelling in (name, part.get("title", name) if isinstance(part, dict) else name)
    }
    text = text.lstrip("\ufeff").rstrip("\x1a")
    tried = {mark: _header(_rows(text[:200_000], mark, strict=False), known) for mark in ",;\t|"}
    delimiter = max(tried, key=lambda mark: tried[mark][0])
    score, at, header = tried[delimiter]
    if not score:
        named = f" It should name {', '.join(fields)}." if fields else ""
        raise Invalid("invalid_file", f"No row looks like a header.{named}")

    rows = [(n, cells) for n, cells in _rows(text, delimiter, strict=True) if cells != header]
    sheet, is_open = Sheet(), not fields or schema.get("additionalProperties")
    if above := [number for number, _ in rows if number < at]:
        sheet.notes.append(f"The header is row {at}. The {len(above)} above it were passed over.")
    rows = [row for row in rows if row[0] > at]
    names = [known.get(_plain(cell), cell if is_open else "") for cell in header]
    if unused := [cell for cell, name in zip(header, names, strict=True) if cell and not name]:
        sheet.notes.append(f"These columns are not used: {shorten(', '.join(unused), 300)}.")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Invalid("invalid_file", f"Row {at}: two columns are called {name}.")
    for name in (name for name in schema.get("required", []) if name not in names):
        found = shorten(", ".join(filter(None, header)), 300)
        raise Invalid("invalid_file", f"Row {at}: no column is called {name}. It has {found}.")

    kinds = {name: _kind(fields.get(name)) for name in names}
    amounts = (
        cell
        for _, cells in rows
        for name, cell in zip(names, cells, strict=False)
        if kinds[name] in ("integer", "number")
    )
    marks = decimal_mark if decimal_mark in _NUMBERS else _possible_marks(amounts)
    for number, cells in rows:
        try:
            if len(cells) > len(header):
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(header)}")
            given = ((n, cell) for n, cell in zip(names, cells, strict=False) if n and cell)
            item = {name: _value(name, cell, kinds[name], marks) for name, cell in given}
            jsontext.check(item)
            sheet.take(f"Row {number}", item, schema)
        except ValueError as error:
            sheet.problems.append(f"Row {number}: {error}.")
    return sheet


def _rows(text: str, delimiter: str, *, strict: bool) -> Rows:
    """Numbered as in a spreadsheet, less the empty ones and any empty cells at the end."""
    rows, number = [], 0
    lines = io.StringIO(text, newline="")
    try:
        reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
        for number, cells in enumerate(reader, 1):
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            rows += [(number, cells)] if cells else []
    except csv.Error as error:
        if strict:
            cause = (
                "a cell is too long" if "limit" in str(error) else "a quotation mark is misplaced"
            )
            raise Invalid("invalid_file", f"Row {number + 1}: {cause}.") from None
    return rows


def _header(rows: Rows, known: dict[str, str]) -> tuple[int, int, list[str]]:
    """The first row that names most fields or, where none is known, that is as wide as the rest."""
    rows = [row for row in rows if not re.fullmatch(r"sep=.?", row[1][0])]
    usual = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0

    def score(cells: list[str]) -> int:
        if known:
            return len(known.keys() & set(map(_plain, cells)))
        return usual * (sum(map(bool, cells)) >= usual)

    scored = [(score(cells), number, cells) for number, cells in rows[:_ROWS_ABOVE_A_HEADER]]
    return max(scored, key=lambda row: row[0], default=(0, 0, []))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _kind(part: Any) -> str:
    named = part.get("type", "string") if isinstance(part, dict) else "string"
    kinds = [named] if isinstance(named, str) else [kind for kind in named if kind != "null"]
    return kinds[0] if len(kinds) == 1 else "string"


def _possible_marks(amounts: Iterator[str]) -> str:
    """One amount such as 12,50 settles how all of the file writes them."""
    readings = ({mark for mark in _NUMBERS if _number(cell, mark) is not None} for cell in amounts)
    proven = {mark for marks in readings if len(marks) == 1 for mark in marks}
    return proven.pop() if len(proven) == 1 else ".,"


def _number(cell: str, mark: str) -> Decimal | None:
    cell = re.sub(r"[\u00a0\u202f]", " ", cell).replace("\u2212", "-").replace("\u2019", "'")
    if not (cell.isascii() and _NUMBERS[mark].fullmatch(cell) and re.search(r"\d", cell)):
        return None
    return Decimal(re.sub(rf"[^-\deE{mark}]", "", cell).replace(",", "."))


def _value(name: str, cell: str, kind: str, marks: str) -> Any:
    """Raises `ValueError`. Text stays text, with its leading zeros."""
    said = f"{name} is “{shorten(cell, 60)}”"
    if kind in ("integer", "number"):
        readings = {n for mark in marks if (n := _number(cell, mark)) is not None}
        if len(readings) > 1:
            raise ValueError(f"{said}, which can be read in two ways; choose the decimal mark")
        if not readings:
            raise ValueError(f"{said}, which is not a number")
        number = readings.pop()
        return int(number) if number == int(number) else float(number)
    if kind == "boolean" and cell.casefold() not in _TRUTHS:
        raise ValueError(f"{said}, which is neither true nor false")
    if kind in ("array", "object"):
        return jsontext.value_of(cell)
    return _TRUTHS[cell.casefold()] if kind == "boolean" else cell
