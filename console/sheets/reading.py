"""Finding out which kind of file it is, and handing it to that kind's reader."""

import re

from console.sheets import delimited, json_lines, tables
from console.sheets.columns import Fields
from console.sheets.sheet import MOST_ITEMS, TOO_MANY, Options, Sheet, Unreadable
from runs.core.json_schema import schemas
from runs.core.values import decoding

ZIP = b"PK\x03\x04"
# The container of an .xls file, and of any workbook that has a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PROBLEMS_SHOWN = 10
ENCODINGS = {
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1257": "Baltic",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp874": "Thai",
    "cp932": "Japanese",
    "cp949": "Korean",
    "gb18030": "Chinese",
    "cp950": "Traditional Chinese",
    "mac_roman": "Western, Macintosh",
    "cp850": "Western, DOS",
    "utf-16le": "UTF-16",
}


def examine(content: bytes, list_schema: schemas.Schema, options: Options) -> Sheet:
    """Read a file in this process. If it has problems, the sheet has them and no items."""
    sheet = Sheet(options=options)
    try:
        _read(content, Fields(schemas.part_of(list_schema, list_schema.get("items"))), sheet)
    except Unreadable as error:
        sheet.problems += error.args
    if not (sheet.items or sheet.problems):
        sheet.problems.append("The file has no items.")
    if len(sheet.items) > MOST_ITEMS:
        sheet.problems.insert(0, TOO_MANY)
    sheet.problems = list(dict.fromkeys(sheet.problems))
    if more := sheet.problems[_PROBLEMS_SHOWN:]:
        sheet.problems[_PROBLEMS_SHOWN:] = [f"And {len(more):,} more."]
    if sheet.problems:
        sheet.items = []
    return sheet


def _read(content: bytes, fields: Fields, sheet: Sheet) -> None:
    if content.startswith(_COMPOUND_FILE):
        raise Unreadable(
            "This file is locked with a password, or is in the old .xls format. "
            "Save it as .xlsx or CSV, without a password."
        )
    if content.startswith(ZIP):
        from console.sheets import workbook  # Slow to import.

        tables.read(workbook.rows_of(content, sheet), fields, sheet, has_own_columns=True)
        return
    text = _text_of(content, sheet).lstrip("\ufeff").rstrip("\x1a")
    if re.match(r"(?i)\s*<(\?xml|!doctype|html|table)\b", text):
        raise Unreadable("This is a web page or XML, whatever its name. Save it as .xlsx or CSV.")
    # Drop a code fence copied from a chat. Its lines stay, empty, so rows keep their numbers.
    if fenced := re.fullmatch(r"```\w*([\r\n].*[\r\n])```\s*", text, re.DOTALL):
        text = fenced[1]
    if json_lines.is_json(text, fields):
        json_lines.read(text, fields.schema, sheet)
    else:
        tables.read(delimited.rows_of(text, fields), fields, sheet)


def _text_of(content: bytes, sheet: Sheet) -> str:
    chosen = sheet.options.encoding if sheet.options.encoding in ENCODINGS else None
    if (text := decoding.text_of(content, chosen=chosen)) is None:
        raise Unreadable(
            "This is not an .xlsx, CSV or JSON Lines file: it holds NUL characters. "
            "Save it as CSV first. If it is one, check the choice of encoding."
        )
    if not text.strip():
        raise Unreadable("This is not an .xlsx, CSV or JSON Lines file. It is empty.")
    if text.isascii():
        return text
    found = decoding.encoding_of(content)
    if not chosen:
        if not found.startswith("utf"):
            sheet.notes.append(
                "It is not Unicode, and was read as Western European. "
                "If letters look wrong, choose its encoding."
            )
    elif decoding.encoding_of(content, chosen=chosen) != chosen:
        raise Unreadable(f"It cannot be read as {ENCODINGS[chosen]}. Choose another encoding.")
    elif not chosen.startswith("utf"):
        sheet.notes.append(
            f"It looks like Unicode, but was read as {ENCODINGS[chosen]}, as you chose."
            if found.startswith("utf")
            else f"It is not Unicode, and was read as {ENCODINGS[chosen]}."
        )
    return text
