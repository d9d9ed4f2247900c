"""CSV that is streamed a page of rows at a time, and whose text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from channels.db import database_sync_to_async
from django.db.models import Model, QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone

from console.paging import page_of
from runs.core.budget import money

M = TypeVar("M", bound=Model)
Row = Iterable[object]
ROWS_PER_READ = 1000
# A formula, also after a `;`, where some locales split; or what would become a date or lose digits.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")
_NUMBER_LIKE = re.compile(r"0\d+|\d{12,}|\d+[eE][-+]?\d+|\d+([-/.:,]\d+)+")


def of_rows(name: str, header: Row, rows: Iterable[Row]) -> StreamingHttpResponse:
    async def chunks() -> AsyncIterator[str]:
        yield "\ufeff" + text

    text = _text([header, *rows], timezone.get_current_timezone())
    return _response(name, chunks())


def of_table(
    name: str, table: QuerySet[M], columns: dict[str, Callable[[M], object]]
) -> StreamingHttpResponse:
    """Newest first. No connection is held while the client reads."""
    zone = timezone.get_current_timezone()

    def read(after: str | None) -> tuple[str, str | None]:
        items, cursor = page_of(table, after, ROWS_PER_READ, newest_first=True)
        return _text(([get(item) for get in columns.values()] for item in items), zone), cursor

    async def chunks() -> AsyncIterator[str]:
        # The mark tells Excel that it is UTF-8.
        yield "\ufeff" + _text([columns], zone)
        cursor: str | None = ""
        while cursor is not None:
            text, cursor = await database_sync_to_async(read)(cursor)
            yield text

    return _response(name, chunks())


def _response(name: str, chunks: AsyncIterator[str]) -> StreamingHttpResponse:
    response = StreamingHttpResponse(chunks, content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = f'attachment; filename="{name}-{timezone.localdate()}.csv"'
    return response


def _text(rows: Iterable[Row], zone: Any) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value, zone) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: object, zone: Any) -> object:
    if isinstance(value, datetime):
        return value.astimezone(zone).isoformat(" ", "seconds")
    if isinstance(value, Decimal):
        return money(value)
    if not isinstance(value, str):
        return value
    return f"'{value}" if _NUMBER_LIKE.fullmatch(value) else _FORMULA.sub(r"\1'", value)
