"""What services, models and expressions say. Nothing here opens a connection."""

import asyncio
import base64
import html
import json
from email.utils import formatdate
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

import httpx2

from bench.fuzz.mutation import CHARACTERS, Chance, encoded
from bench.fuzz.parser import Refused, fuzzed
from runs.adapters import http, http_clients
from runs.config.tool_kinds.http import HttpConfig, PaginateConfig
from runs.core.cel import expressions
from runs.core.tools import http_requests, mcp_results, result_checks
from runs.core.values import jsontext
from runs.core.values.redaction import REDACTED, Redactor
from runs.doors.tool_kinds import http as attempts
from runs.doors.tool_kinds.pages import Pages

ARGUMENTS = {"id": "A-1", "cents": 1250, "rate": 0.5, "tags": ["a", "b"], "to": {"name": "Zoë"}}
EXPRESSIONS = (
    "args.cents > 100 && args.id.startsWith('A') ? args.to.name : 'nobody'",
    "double(args.cents) / 100.0 * args.rate",
    "-args.cents % 7 + args.cents / size(args.tags) - int(args.rate)",
    "args.tags.filter(t, t.matches('^a+$')).map(t, {'tag': t, 'n': args.tags[0]})",
    "has(args.to) && args.id in args.tags || args.id[0] == 'A'",
    "[timestamp('2027-01-31T15:00:00Z') + duration('1h'), bytes(args.id), uint(args.cents)]",
    "{args.cents: args.rate / 0.0, true: null, 'a': string(args.id) + '\\u00e9'}",
    "args",
)
REQUESTS = [
    HttpConfig.model_validate({"url": "https://shop.example/a/{id}?to={cents}"} | more)
    for more in (
        {"method": "GET"},
        {"method": "POST", "body": "{'a': args.to, 'key': idempotency_key}"},
        *({"method": "PUT", "encoding": name} for name in ("json", "form", "multipart")),
    )
]
PAGING = [
    PaginateConfig(style="link", items="result.items", max_pages=3),
    PaginateConfig(style="offset", items="result.items", param="at", max_pages=3),
    PaginateConfig(style="cursor", items="result['items']", param="at", next="result.next"),
]
HEADERS = {
    "link": '</a?at=2>; rel="next", <https://shop.example/a?at=9>; rel=last; title="a;b"',
    "retry-after": formatdate(2**32, usegmt=True),
    "content-type": "application/pdf; charset=utf-8",
    "content-disposition": "attachment; filename*=utf-8''a%20b.pdf",
}
CHARSETS = ("idna", "utf-7", "unicode_escape", "hex", "rot13", "utf-16", "undefined", "punycode")
RESULT = {
    "content": [
        {"type": "text", "text": '{"a": 1}'},
        {"type": "image", "data": "aGk=", "mimeType": "image/png"},
        {"type": "resource_link", "name": "a", "uri": "file:///a.txt"},
        {"type": "resource", "resource": {"uri": "file:///a%20b.bin", "blob": "aGk="}},
    ],
    "structuredContent": {"result": [1, "a"]},
    "isError": False,
}


@fuzzed(20_000, lambda c: c.body(ARGUMENTS).decode(errors="replace"), jsontext.UnusableJson)
def json_text(text: str) -> None:
    """Services' answers are mended, and arguments are refused."""
    text = jsontext.clean_text(text)
    jsontext.dumps(jsontext.value_of(text)).encode()
    jsontext.fingerprint("tool", text)
    result_checks.gist(text).encode()
    value = jsontext.loads(text)
    assert jsontext.loads(again := jsontext.dumps(value, sort_keys=True)) == value
    assert jsontext.fingerprint("tool", again) == jsontext.fingerprint("tool", text)


def _an_expression(chance: Chance) -> tuple[str, Any]:
    source = chance.choice(EXPRESSIONS)
    if chance.random() < 0.5:
        return source, chance.changed(ARGUMENTS)
    return chance.changed_text(source), ARGUMENTS


@fuzzed(8000, _an_expression, expressions.ExpressionError, jsontext.UnusableJson)
def expression(given: tuple[str, Any]) -> None:
    source, arguments = given
    jsontext.check(given)
    expressions.check(source, ("args",))
    expressions.fields_of(source, "args")
    expressions.check_types(source, args=arguments)
    json.loads(expressions.evaluate_json(source, args=arguments).encode())


def _a_template(chance: Chance) -> tuple[str, Any]:
    source, arguments = _an_expression(chance)
    template = f"Pay {{{source}}} to {{args.id + '}}'}}"
    return chance.choice((template, chance.changed_text(template))), arguments


@fuzzed(4000, _a_template, expressions.ExpressionError, jsontext.UnusableJson)
def template(given: tuple[str, Any]) -> None:
    jsontext.check(given)
    expressions.fill(given[0], args=given[1]).encode()


@fuzzed(
    10_000,
    lambda c: (c.randrange(len(REQUESTS)), c.changed({"a": ARGUMENTS})),
    *(http_requests.CannotRender, expressions.ExpressionError, jsontext.UnusableJson),
)
def http_request(given: tuple[int, Any]) -> None:
    config, arguments = REQUESTS[given[0]], isinstance(given[1], dict) and given[1].get("a")
    jsontext.check(arguments)
    if not isinstance(arguments, dict):
        raise Refused("Arguments are an object.")
    request = http_requests.render(config, arguments, "key")
    assert request == http_requests.render(config, arguments, "key")
    assert http_requests.with_secrets(request, lambda _: "A SECRET") == request
    url = urlsplit(http_requests.with_files(request, config.encoding, {})["url"])
    _, folder, last = url.path.split("/")
    assert (url.netloc, folder, url.fragment) == ("shop.example", "a", "")
    assert unquote(last) == expressions.as_text(arguments["id"]) not in ("", ".", "..")


def _an_answer(chance: Chance) -> tuple[int, dict[str, str], bytes]:
    headers = HEADERS | {"content-type": f"text/plain; charset={chance.choice(CHARSETS)}"}
    headers["content-disposition"] = f"inline; filename*={chance.choice(CHARSETS)}''a"
    headers, name = dict(chance.choice((headers, *[HEADERS] * 4))), chance.choice(list(HEADERS))
    headers[name] = chance.changed_text(headers[name]).replace("\r", "").replace("\n", "")
    page = {"items": [{"id": 1}], "next": "b"}
    body = chance.choice((json.dumps(page).encode(), chance.body(page), b"%PDF-\xff"))
    return chance.randrange(len(PAGING)), headers, body


@fuzzed(6000, _an_answer)
def paging(given: tuple[int, dict[str, str], bytes]) -> None:
    style, headers, body = given
    response = httpx2.Response(200, headers=[(k.encode(), encoded(v)) for k, v in headers.items()])
    page = http.Exchange(
        status=200,
        content=body,
        charset=response.charset_encoding,
        headers=dict(response.headers),
        next_link=response.links.get("next", {}).get("url", ""),
    )
    http_clients.retry_after(response)
    attempts._file_name(page, first := "https://shop.example/a?at=0")

    async def send(url: str) -> http.Exchange:
        assert urlsplit(url)[:2] == urlsplit(first)[:2], url
        return page

    whole = asyncio.run(Pages(PAGING[style], first, first, 2**20, lambda _: None).follow(send))
    if whole.flaw:
        raise Refused(whole.flaw)
    assert isinstance(json.loads(whole.text.encode())["items"], list)


@fuzzed(8000, lambda c: c.changed(RESULT))
def mcp_result(given: Any) -> None:
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "result": given}).encode()
    if not mcp_results.stand_in(message, "ticket")[1]:
        raise Refused("It is not a tool's result.")
    response = mcp_results.read(message, 100_000).redacted(str)
    assert len(response.body) <= 100_000
    if response.structured:
        json.loads(response.structured.encode())


ECHOES = {
    "plain": str,
    "JSON": json.dumps,
    "JSON, not ASCII": lambda text: json.dumps(text, ensure_ascii=False),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "PHP's JSON": lambda text: json.dumps(text).replace("/", "\\/"),
    "HTML": html.escape,
    "HTML numbers": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "URL": quote,
    "URL twice": lambda text: quote(quote(text, safe="")),
    "form": quote_plus,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64 for URLs": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
}


def _secrets(chance: Chance) -> tuple[list[str], str, str, str]:
    letters = [c for c in CHARACTERS if jsontext.clean_text(c) == c]
    odd = [chance.choice(letters) * chance.choice((1, 1, 1, 2, 30)) for _ in range(3)]
    secret = f"Head{''.join(odd)}KeyOfTheShop{chance.choice(letters)}"
    other = chance.choice(("another-secret", secret[:8], f"user:{secret[:9]}"))
    before = chance.choice(("", "u", "us", "user:", secret[:-3], f"Head{odd[0] * 4}"))
    return [secret, other], chance.choice(list(ECHOES)), before, chance.choice(("", "!", " ok"))


@fuzzed(400, _secrets)
def redaction(given: tuple[list[str], str, str, str]) -> None:
    secrets, form, before, after = given
    echo, redact = ECHOES[form], Redactor(secrets)
    said = redact(echo(before + secrets[0] + after))
    assert REDACTED in said, said
    if "base64" not in form:
        assert said.count("KeyOfTheShop") <= before.count("KeyOfTheShop"), said
    assert redact("Nothing to hide.") == "Nothing to hide."
