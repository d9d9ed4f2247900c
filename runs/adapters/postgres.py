"""Running a SQL tool's statement on Postgres, in a transaction and a connection of its own."""

import json
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from runs.adapters import http_clients
from runs.core.cel import expressions
from runs.core.tools import responses
from runs.core.tools.responses import Ending, Response
from runs.core.values import jsontext
from runs.core.values.sentences import counted
from runs.system import event_loop

# The SQLSTATEs of errors that may pass: a lost connection, a deadlock, no resources, a lock that
# was not available, a shutdown.
_PASSING = ("08", "40", "53", "55P03", "57P")
_TIMED_OUT = "57014"
# Our words for libpq's errors, whose own may quote a part of the address, and so of its password.
_CAUSES = {
    "authentication failed": "refused its user name or password",
    "no password supplied": "wants a password",
    "pg_hba.conf": "does not admit this machine",
    "does not exist": "has no such role or database",
    "permission denied": "does not let this role connect",
}
_NUMBERS = ("int2", "int4", "int8", "float4", "float8", "numeric", "oid")


@dataclass(frozen=True, repr=False)
class Statement:
    """A statement to run, with its database's address and the limits on its result."""

    url: str
    # The SQL, with `$1`, `$2` and so on in the places of `values`.
    text: str
    values: list[Any]
    is_effect: bool
    # Whether the model wrote the SQL, and not an admin.
    is_free: bool
    max_rows: int
    max_bytes: int


class _Verbatim(str):
    """JSON, as the database wrote it."""


class _VerbatimLoader(TextLoader):
    def load(self, data: Any) -> str:
        text = bytes(data).decode(errors="replace")
        return text if text in ("NaN", "Infinity", "-Infinity") else _Verbatim(text)


async def execute(
    statement: Statement, *, seconds: float, may_send: Callable[[], bool]
) -> Response:
    """Run a statement, and return its result or how it failed. Only an effect is committed.

    `may_send` is asked before the statement is sent, and again before the commit.
    """
    is_committing = False

    async def transaction() -> Response:
        nonlocal is_committing
        link = await psycopg.AsyncConnection.connect(
            statement.url,
            connect_timeout=http_clients.CONNECT_SECONDS,
            client_encoding="UTF8",
            fallback_application_name="loopwarden",
            cursor_factory=psycopg.AsyncRawCursor,
            prepare_threshold=None,
        )
        try:
            await link.set_read_only(not statement.is_effect)
            # Once a transaction has run a query, it can no longer be made read-write.
            await link.execute(
                "SELECT set_config('statement_timeout', $1, true), "
                "set_config('idle_in_transaction_session_timeout', $1, true)",
                [str(max(1, int(seconds * responses.SHARE_OF_DEADLINE * 1000)))],
            )
            if not may_send():
                return responses.not_sent(responses.TOO_LATE)
            if not statement.is_effect:
                return await _read(link, statement)
            written = await _write(link, statement)
            if not may_send():
                return responses.not_sent(responses.TOO_LATE)
            is_committing = True
            await link.commit()
            return written
        finally:
            await link.close()

    try:
        return await event_loop.within(seconds, transaction())
    except TimeoutError:
        return responses.timed_out(seconds, may_have_acted=is_committing)
    except psycopg.Error as error:
        return _failed(error, statement, is_committing=is_committing)
    except (UnicodeError, ValueError):
        return responses.not_sent("The database's address cannot be used. Check its secret.")


async def _read(link: psycopg.AsyncConnection[Any], statement: Statement) -> Response:
    """Run a query, and return as many of its rows as the limits allow."""
    # As a subquery it can only be a SELECT, and a vast row is cut before it is sent.
    query = re.sub(r";[;\s]*(--[^\n']*\s*)*$", "", statement.text)
    wrapped = (
        f"SELECT left(row_to_json(found.*)::text, {statement.max_bytes + 1}) "
        f"FROM (\n{query}\n) AS found LIMIT {statement.max_rows + 1}"
    )
    values = await _values(link, statement, wrapped)
    rows: list[str] = []
    room, note = statement.max_bytes, ""
    # A stream always uses the extended protocol, which takes one statement only.
    stream: Any = link.cursor().stream(wrapped.encode(), values)
    async with aclosing(stream):
        async for (row,) in stream:
            room -= len(str(row).encode())
            if len(rows) == statement.max_rows or room < 0:
                note = f"Cut after {counted(len(rows), 'row')}; there are more. Ask for less."
                break
            rows.append(str(row))
    names = (
        json.loads(rows[0], parse_int=str, object_pairs_hook=lambda pairs: [k for k, _ in pairs])
        if rows
        else []
    )
    if twice := [name for name in names if names.count(name) > 1]:
        return Response(
            Ending.ERROR, words=f"Two columns are called {twice[0]}. Name them with AS."
        )
    return _result({"complete": not note} | ({"note": note} if note else {}), rows)


async def _write(link: psycopg.AsyncConnection[Any], statement: Statement) -> Response:
    """Run an effect's statement without committing, and return its count and any rows."""
    values, cursor = await _values(link, statement, statement.text), link.cursor()
    for name in (*_NUMBERS, "json", "jsonb"):
        cursor.adapters.register_loader(name, _VerbatimLoader)
    for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "bytea"):
        cursor.adapters.register_loader(name, TextLoader)
    # A pipeline also takes one statement only, so none can commit behind our back.
    async with link.pipeline():
        await cursor.execute(statement.text.encode(), values)
    # A procedure has no count, and 0 would invite a repeat.
    head: dict[str, Any] = {"changed": cursor.rowcount} if cursor.rowcount >= 0 else {"done": True}
    if not cursor.description:
        return Response(Ending.OK, jsontext.dumps(head))
    names = [column.name for column in cursor.description]
    rows = [
        _json(dict(zip(names, r, strict=True))) for r in await cursor.fetchmany(statement.max_rows)
    ]
    rows = rows if sum(map(len, rows)) <= statement.max_bytes else []
    return _result(
        head | {"complete": len(rows) >= max(1, cursor.rowcount) or not cursor.rowcount}, rows
    )


async def _values(link: psycopg.AsyncConnection[Any], statement: Statement, text: str) -> list[Any]:
    """Return the statement's values, with each list as the array or JSON that its place takes.

    The database is asked which it is, because `[]` sent as an array would be read as the JSON `{}`.
    """
    as_json = {int(number) for number in re.findall(r"\$(\d+)\s*::\s*jsonb?\b(?!\[)", text)}
    if any(isinstance(value, list) for value in statement.values):
        with suppress(psycopg.ProgrammingError):
            async with link.transaction(), link.pipeline():
                await link.execute(f"PREPARE typed AS {text}".encode())
                asked = await link.execute(
                    "SELECT parameter_types::text[] FROM pg_prepared_statements"
                )
                types = (await asked.fetchall())[0][0]
            as_json |= {n for n, name in enumerate(types, 1) if name in ("json", "jsonb")}
    return [
        jsontext.dumps(value) if number in as_json and isinstance(value, list) else _typed(value)
        for number, value in enumerate(statement.values, 1)
    ]


def _typed(value: Any) -> Any:
    """Return a JSON value in the form in which psycopg should send it."""
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        # As text, Postgres reads each item as whatever type the statement needs.
        return [None if item is None else expressions.as_text(item) for item in value]
    return Jsonb(value, jsontext.dumps) if isinstance(value, dict | list) else value


def _json(value: Any) -> str:
    """Return a row's value as JSON, with numbers and JSON exactly as the database wrote them."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{jsontext.dumps(k)}:{_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, _Verbatim):
        return value
    return jsontext.dumps(value if value is None or isinstance(value, bool) else str(value))


def _result(head: dict[str, Any], rows: list[str]) -> Response:
    """Return a response with the head and the rows, joined as text so that nothing is rounded."""
    body = f'{jsontext.dumps(head)[:-1]},"rows":[{",".join(rows)}]}}'
    return Response(Ending.OK, body, is_partial=not head["complete"])


def _failed(error: psycopg.Error, statement: Statement, *, is_committing: bool) -> Response:
    """Return the response for a database error.

    Until COMMIT is sent, nothing was changed, whatever went wrong.
    """
    state, about = error.sqlstate or "", error.diag
    said = " ".join(filter(None, (about.message_primary, about.message_detail, about.message_hint)))
    if not state and isinstance(error, psycopg.ProgrammingError | psycopg.DataError):
        # psycopg's own text may quote a part of the address.
        words = (
            "The statement was not sent. Check the database's address, and the arguments' types."
        )
        return Response(Ending.ERROR, words=words)
    if (
        not state
        and (cause := next((c for sign, c in _CAUSES.items() if sign in str(error)), None))
        and not is_committing
    ):
        return Response(Ending.ERROR, words=f"The database {cause}, which only a person can fix.")
    if not state or state.startswith(_PASSING):
        is_rolled_back = state.startswith("40") and state != "40003"
        ending = Ending.LOST if is_committing and not is_rolled_back else Ending.NOT_DONE
        is_outage = not state.startswith(("40", "55"))
        words = (
            "The database is not available." if is_outage else "The database gave way to another."
        )
        return Response(ending, said, words, is_services_fault=is_outage)
    if state == _TIMED_OUT:
        return Response(Ending.ERROR, said, "The statement took too long, and changed nothing.")
    is_no_query = statement.is_free and state in ("42601", "0A000", "25006")
    note = "This tool is read-only, and takes one SELECT statement." if is_no_query else ""
    return Response(Ending.ERROR, said, "The database refused the statement.", note=note)
