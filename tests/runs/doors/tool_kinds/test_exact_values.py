"""Numbers and text on their way to each kind of tool, and back."""

import sys
from decimal import Decimal

import pytest

from approvals.models import Request
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.launch import connection_tests
from tests.support.servers import Answer, calls
from tests.support.world import ADMIN, READ, schema

ID, RATE = "89441000301234567891", "1.123456789012345678"
NUMBERS = {"id": int(ID), "rate": Decimal(RATE)}
AS_JSON = f'{{"id":{ID},"rate":{RATE}}}'
TAKES = schema(id="integer", rate="number")


def result_of(world, tool, arguments):
    run = world.work(connection_tests.tool_try(ADMIN, tool, arguments))
    return world.entries(run, e.CallReceipt, e.CallResolved)[0].text


def add(world, **tool):
    usual = {"description": "Exact.", "effect": "read", "input_schema": TAKES}
    world.configure(tools={"exact": usual | tool})


@pytest.mark.parametrize(
    ("http", "path", "body"),
    [
        ({}, "/x", AS_JSON),
        ({"body": "{'id': args.id, 'rate': args.rate}"}, "/x", AS_JSON),
        ({"encoding": "form"}, "/x", f"id={ID}&rate={RATE}"),
        ({"method": "GET"}, f"/x?id={ID}&rate={RATE}", ""),
        ({"method": "GET", "url": "/x/{id}/{rate}"}, f"/x/{ID}/{RATE}", ""),
    ],
)
def test_http_carries_them_both_ways(world, http, path, body):
    http = {"method": "POST", "url": "/x"} | http
    add(world, http=http | {"url": world.service.url + http["url"], "include": {"status": True}})
    world.service.answers("/x", Answer(body=AS_JSON.encode()))
    assert result_of(world, "exact", NUMBERS) == f'{{"status":200,"body":{AS_JSON}}}'
    assert [(each.path, each.body.decode()) for each in world.service.arrivals] == [(path, body)]


def test_sql_carries_them_also_inside_json(world, warehouse):
    statement = "SELECT %(id)s AS id, %(rate)s AS rate, %(o)s->'rate' AS o, %(l)s::numeric[] AS l"
    takes = schema(id="integer", rate="number", o="object", l="array")
    add(world, input_schema=takes, sql={"url": "${secret:warehouse}", "statement": statement})
    said = result_of(world, "exact", NUMBERS | {"o": NUMBERS, "l": [*NUMBERS.values()]})
    assert f'[{{"id":{ID},"rate":{RATE},"o":{RATE},"l":[{ID},{RATE}]}}]' in said


FUNCTIONS = """
from decimal import Decimal
def exact(id: int, rate: Decimal, rest: dict):
    "Exact."
    return [id, rate, rest["rate"]]
def rough(rates: list[float]):
    "Rough."
"""


def test_a_function_gets_them_unless_its_float_would_round_them(world, functions):
    functions(FUNCTIONS, exact={"effect": "read"}, rough={})
    assert (
        result_of(world, "books__exact", NUMBERS | {"rest": NUMBERS}) == f'[{ID},"{RATE}","{RATE}"]'
    )
    for number in NUMBERS.values():
        assert f"rates holds {number}" in result_of(world, "books__rough", {"rates": [0.1, number]})
    assert not Request.objects.exists()


def test_the_sandbox_reads_them(world):
    world.configure(tools={"python": {"sandbox": {}}}, agents={"agent": {"tools": ["*"]}})
    world.service.answers("/read", Answer(body=AS_JSON.encode()))
    code = "r = result('read')\nprint(r['id'] + 1, r['rate'] + 1)"
    world.run(calls(READ), calls(("python", {"code": code})))
    assert world.model.results[1]["content"] == f"{int(ID) + 1} 2{RATE[1:]}"


def test_an_mcp_server_gets_a_long_id_and_no_rounded_decimal(world, mcp):
    mcp.offers("exact", TAKES)
    mcp.offers("write", TAKES)
    world.server("shop", tools={"exact": {"effect": "read"}, "write": {}})
    assert f"rate holds {RATE}" in result_of(world, "shop__write", NUMBERS)
    assert not Request.objects.exists()
    result_of(world, "shop__exact", NUMBERS | {"rate": 0.1})
    assert [call["arguments"] for call in mcp.calls] == [{"id": int(ID), "rate": 0.1}]


@pytest.mark.parametrize("as_events", [False, True])
def test_structured_content_over_http_is_not_rounded(world, mcp, as_events):
    mcp.as_events = as_events
    mcp.answers("look", {"result": {"content": [], "structuredContent": NUMBERS}})
    assert result_of(world, "shop__look", {"item": "a"}) == AS_JSON


def test_structured_content_over_stdio_is_not_rounded(world):
    command = [sys.executable, "tests/peers/verbatim.py", f'{{"structuredContent":{AS_JSON}}}']
    assert world.server("raw", command=command, tools={"look": {"effect": "read"}}) == []
    assert jsontext.parse(result_of(world, "raw__look", {})) == NUMBERS


@pytest.mark.parametrize(
    ("encoding", "kind"),
    [
        ("cp1252", "text/csv"),
        ("cp1252", "text/csv; charset=ISO-8859-1"),
        ("cp1252", "application/json"),
        ("utf-16", "text/plain"),
        ("utf-16", "application/octet-stream"),
        ("utf-16-be", "text/plain; charset=UTF-16BE"),
        ("utf-8-sig", "application/json"),
    ],
)
def test_an_http_result_is_read_in_its_own_encoding(world, encoding, kind):
    text = '{"name":"Müller","price":"€8.99"}'
    world.service.answers(
        "/read", Answer(body=text.encode(encoding), headers={"Content-Type": kind})
    )
    assert result_of(world, *READ) == text


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le"])
def test_the_mark_gives_the_byte_order_of_a_result_in_utf_16(world, encoding):
    # Java writes "UTF-16" with its high bytes first.
    kind = {"Content-Type": "text/plain; charset=UTF-16"}
    world.service.answers("/read", Answer(body="\ufeffMüller".encode(encoding), headers=kind))
    assert result_of(world, *READ) == "Müller"


@pytest.mark.parametrize(
    "text",
    [
        "The con\x02tract, from a PDF.\x03",
        "\x1b[1mPassed\x1b[m\x0f",
        "8=FIX.4.2\x019=65\x0135=A\x01",
        "BMW,MZ,ID3",
        "👨\u200d👩\u200d👧",
    ],
)
def test_text_that_looks_a_little_like_binary_data_stays_text(world, text):
    world.service.answers("/read", Answer(body=text.encode()))
    assert result_of(world, *READ) == text


def test_a_few_bytes_without_a_nul_are_kept_as_a_file(world):
    kind = {"Content-Type": "application/x-protobuf"}
    world.service.answers("/read", Answer(body=b"\x08\x96\x01\x18\x02", headers=kind))
    assert "file_" in result_of(world, *READ)


@pytest.mark.parametrize(
    ("summary", "shown"),
    [
        ("{money(args.rate)}", "headline failed: `money(args.rate)` could not be evaluated"),
        ("{[timestamp(args.id), duration('1m')]}", '["1970-01-01T00:00:01Z","60s"]'),
    ],
)
def test_a_try_shows_its_headline_or_why_that_failed(world, summary, shown):
    add(world, summary=summary, http={"method": "GET", "url": f"{world.service.url}/read"})
    run = world.work(connection_tests.tool_try(ADMIN, "exact", {"id": 1, "rate": 19.99}))
    assert shown in world.entries(run, e.CallAdmitted)[0].summary
