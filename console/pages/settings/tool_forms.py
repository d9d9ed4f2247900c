"""The forms of tools and servers."""

from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Literal, get_args, get_origin

from console.pages.settings import builders, choices, named_values, styles_form, workspace_forms
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Choice,
    Code,
    Column,
    Credential,
    Data,
    Input,
    Lines,
    Long,
    Number,
    Tick,
    Words,
    pairs,
)
from runs.config.catalog import Catalog
from runs.config.server import CONNECT
from runs.config.tool_kinds import TOOL_KINDS

_EFFECTS = (
    ("write", "Write: asks a person; sent only once"),
    ("idempotent", "Idempotent: asks a person; the service honours the key, so it may be resent"),
    ("read", "Read: changes nothing, and runs without asking"),
)
_EFFECT = Choice(
    "effect", "Effect", "What it does to the world.", options=_EFFECTS, default="write"
)
_SUMMARY = Input(
    "summary",
    "Headline",
    "What approvers read. CEL in braces.",
    "Refund {money(args.cents)} EUR on order {args.order}",
)
_ARGUMENTS = builders.schema(
    "input_schema", "Arguments", "What the model must give. Anything else is refused.", "argument"
)


# The kinds whose forms are written out below, each with its button's label. SQL has two forms.
_BY_HAND = {
    "http": "HTTP request",
    "query": "SQL queries",
    "statement": "SQL statement",
    "sandbox": "Code sandbox",
    "caller": "Run by its caller",
}
KINDS = _BY_HAND | {
    key: kind.section.label for key, kind in TOOL_KINDS.items() if key not in (*_BY_HAND, "sql")
}


def kind_of(data: Data) -> str:
    """Return which of `KINDS` a stored tool is."""
    key = next(key for key in TOOL_KINDS if data.get(key) is not None)
    if key == "sql":
        return "statement" if data[key].get("statement") else "query"
    return key


def tool(config: Catalog, kind: str) -> Form:
    """Return the form of a tool of one of the `KINDS`."""
    about = Long(
        "description",
        "Description",
        "For the model: what it does, and when to use it.",
        is_required=kind != "sandbox",
    )
    if kind == "sandbox":
        limits = [
            Number("timeout_seconds", "Seconds", placeholder="10"),
            Number("sandbox.memory_mb", "Memory, MB", placeholder="256"),
        ]
        note = "The model's own Python, over its run's results. It reaches nothing else."
        return Form(
            [Group("", [*limits, ENABLED], note=note), Group("Its description", [about], True)],
            {"sandbox": {}},
        )
    address = Credential(
        "sql.url",
        "Database",
        "A postgresql:// address. Give it a role that can do no more than it needs.",
        is_required=True,
    )
    if kind == "query":
        rows = Number("sql.max_rows", "Most rows", placeholder="200")
        note = "The model writes one read-only SELECT. Name the tables in the description."
        return Form([Group("", [about, address, rows, ENABLED], note=note), _limits()])
    first = Group("", [about, _EFFECT, _ARGUMENTS, _SUMMARY, ENABLED])
    if kind == "caller":
        note = (
            "A program asks before it runs this tool itself, through /api/v1/calls or Claude "
            "Code's hooks. Nothing stops a program that does not ask."
        )
        report = [
            Number("timeout_seconds", "Seconds to report in", placeholder="30"),
            Number("rate_limit.calls", "Rate limit, calls"),
            Number("rate_limit.seconds", "Rate limit, seconds"),
            Tick("trust_errors", "An error from this tool means that nothing was done"),
        ]
        arguments = replace(_ARGUMENTS, hint="What its caller must give. With none, any are taken.")
        others = Tick(
            "input_schema.additionalProperties", "Also take arguments that are not listed"
        )
        first = Group("", [about, _EFFECT, arguments, others, _SUMMARY, ENABLED])
        groups = [first, Group("Its caller", report, note=note), *_safeguards(config)]
        return Form(groups, {"caller": True})
    if kind not in _BY_HAND:
        own = Group(KINDS[kind], _one_for_each_field(kind))
        return Form([first, own, *_safeguards(config), _limits()], {kind: {}})
    if kind == "statement":
        statement = Code(
            "sql.statement",
            "Statement",
            "Write an argument as %(name)s, and a value of the run as %(input.name)s.",
            "UPDATE orders SET status = 'closed' WHERE id = %(id)s",
            True,
        )
        return Form([first, Group("SQL", [address, statement]), *_safeguards(config), _limits()])
    methods = [(name, name) for name in ("POST", "GET", "PUT", "PATCH", "DELETE")]
    encodings = [("", "JSON"), ("form", "Form"), ("multipart", "Multipart")]
    encodings += [("raw", "A text or a file"), ("none", "None")]
    request = [
        Choice("http.method", "Method", options=methods, is_short=True),
        Choice("http.encoding", "Body", options=encodings, is_short=True),
        Input(
            "http.url",
            "URL",
            "{name} takes that argument, and {input.name} or {run.id} a value of the run, here or "
            "in a header. The other arguments go in the query or the body.",
            "https://shop.example/orders/{order}",
            True,
        ),
        _headers("http.headers"),
    ]
    styles = [
        ("", "No paging"),
        ("cursor", "Cursor"),
        ("offset", "Offset"),
        ("link", "Link header"),
    ]
    shaping = [
        Code(
            "http.body",
            "Body",
            "CEL over args, input, run and idempotency_key. By default, the arguments.",
        ),
        Words("files", "Arguments that are files"),
        Choice("http.paginate.style", "Paging", options=styles, is_short=True),
        Input("http.paginate.param", "Its parameter", is_short=True),
        Number("http.paginate.max_pages", "Most pages", placeholder="10"),
        Code("http.paginate.items", "A page's items", placeholder="result"),
        Code("http.paginate.next", "The next cursor or address", placeholder="result.next"),
        Words("http.include.headers", "Headers to pass on", placeholder="Location"),
    ]
    more = [oauth("http.oauth"), Group("Body and paging", shaping, True), styles_form.GROUP]
    return Form([first, Group("Request", request), *more, *_safeguards(config), _limits()])


def server(config: Catalog, kind: str) -> Form:
    """Return the form of a server that is a "url", "connect", a "command" or "python"."""
    name, value = Column("name", "Name", "API_TOKEN"), Column("value", "Value", size="long")
    env = named_values.table(
        "env",
        "Environment",
        "Beside these it gets only HOME, PATH and the like. A secret is not shown again.",
        "variable",
        name,
        value,
    )
    folder = Input("cwd", "Working folder", "Optional.")
    if kind == "url":
        address = Input("url", "URL", placeholder="https://crm.example/mcp", is_required=True)
        return Form([Group("", [address, _headers("headers"), ENABLED]), oauth("oauth")])
    if kind == "connect":
        address = Input("url", "URL", placeholder="https://mcp.notes.example/mcp", is_required=True)
        note = "Once it is saved, Connect signs you in there."
        return Form(
            [Group("", [address, _headers("headers"), ENABLED], note=note)], {"oauth": CONNECT}
        )
    start: list[Input] = [
        Lines(
            "command",
            "Command",
            "The program, then each argument, one on each line.",
            "mcp-server-filesystem\n/srv/reports",
            True,
        )
    ]
    if kind == "python":
        start = [
            Input("python", "Module", "As it is imported.", "acme.billing", True),
            Input(
                "interpreter",
                "Interpreter",
                placeholder="/srv/acme/.venv/bin/python",
                is_required=True,
            ),
        ]
    first = Group("", [*start, folder, env, ENABLED], note="It runs on each worker's machine.")
    return Form([first, workspace_forms.confinement()])


def server_tool(config: Catalog) -> Form:
    """Return the form for the options of one of a server's tools."""
    first = [
        _EFFECT,
        _SUMMARY,
        Long("description", "Description", "Instead of the server's own."),
        Words("files", "Arguments that are files"),
        Tick("trust_errors", "An error from this tool means that nothing was done"),
        ENABLED,
    ]
    source = Column("value", "From", "input.customer", size="long")
    told: list[Input] = [
        pairs(
            "fill",
            "Arguments",
            "The model neither sees nor gives these.",
            "argument",
            Column("name", "Argument", "customer"),
            source,
        ),
        pairs(
            "meta",
            "In the call's _meta",
            "For MCP servers only.",
            "key",
            Column("name", "Key", "acme/customer"),
            source,
        ),
    ]
    note = "CEL over input and run. The server is told nothing else of a run."
    return Form(
        [
            Group("", first),
            Group("Filled in from the run", told, True, note),
            *_safeguards(config),
            _limits(),
        ]
    )


def _one_for_each_field(kind: str) -> list[Input]:
    """Return inputs for the simple fields of a kind that has no form of its own."""
    section = TOOL_KINDS[kind].section
    inputs: list[Input] = []
    for name, field in section.model_fields.items():
        about = (f"{kind}.{name}", field.title or name.replace("_", " ").capitalize())
        hint, is_required = field.description or "", field.is_required()
        types = {field.annotation, *get_args(field.annotation)}
        types |= {get_args(each)[0] for each in types if get_origin(each) is Annotated}
        if name in section.secret_fields:
            inputs.append(Credential(*about, hint, is_required=is_required))
        elif get_origin(field.annotation) is Literal:
            options = [(each, each) for each in get_args(field.annotation)]
            default = "" if is_required else field.default
            inputs.append(Choice(*about, hint, options=options, default=default))
        elif bool in types:
            inputs.append(Tick(*about, hint, default=field.default is True))
        elif types & {int, float, Decimal}:
            inputs.append(Number(*about, hint, is_required=is_required))
        elif str in types:
            inputs.append(Input(*about, hint, is_required=is_required))
    return inputs


def _headers(path: str) -> Input:
    name, value = (
        Column("name", "Name", "Authorization"),
        Column("value", "Value", "Bearer …", size="long"),
    )
    return named_values.table(
        path,
        "Headers",
        "A secret is not shown again. Standard ones, such as Accept, stay plain text.",
        "header",
        name,
        value,
    )


def oauth(path: str) -> Group:
    inputs = [
        Input(f"{path}.token_url", "Token URL"),
        Input(f"{path}.client_id", "Client id"),
        Credential(f"{path}.client_secret", "Client secret"),
        Credential(f"{path}.refresh_token", "Refresh token", "Only for the refresh grant."),
        Input(f"{path}.scope", "Scope"),
        Credential(
            f"{path}.private_key",
            "Private key",
            "Instead of a client secret. Name a secret that holds it in PEM.",
        ),
        Long(f"{path}.certificate", "Its certificate", "In PEM. Microsoft Entra needs it."),
        Choice(
            f"{path}.algorithm",
            "Its algorithm",
            options=[("", "RS256"), *((n, n) for n in ("PS256", "ES256", "EdDSA"))],
            is_short=True,
        ),
    ]
    return Group("OAuth", inputs, True)


def _safeguards(config: Catalog) -> list[Group]:
    """Return the groups of inputs for an effect's preview, for sending it once, and its undo."""
    reads = [("", "None"), *choices.reads(config)]
    name, value = (
        Column("name", "Its argument", "order"),
        Column("value", "From", "args.order", size="long"),
    )
    evidence = [
        Choice(
            "preview.tool",
            "Show the target with",
            "A read. It is read again before sending.",
            options=reads,
        ),
        pairs("preview.arguments", "Arguments of that read", "", "argument", name, value),
        Words("preview.fields", "Ask again only if these change", "By default, if anything does."),
    ]
    once = [
        Code("unique", "Only once for each", "Across all runs.", "args.order"),
        Choice(
            "reconcile.tool",
            "After a lost answer, look with",
            "Without one, a person is asked.",
            options=reads,
        ),
        pairs("reconcile.arguments", "Arguments of that look-up", "", "argument", name, value),
        Code(
            "reconcile.expect",
            "It happened if",
            placeholder="result.refunds.exists(r, r.key == idempotency_key)",
        ),
    ]
    effects = [(name, name) for name, tool in config.tools.items() if tool.effect != "read"]
    undoing = [
        Choice("undo.tool", "Undo it with", options=[("", "None"), *effects]),
        pairs(
            "undo.arguments",
            "Arguments of that call",
            "CEL over args and result.",
            "argument",
            Column("name", "Its argument", "refund"),
            Column("value", "From", "result.id", size="long"),
        ),
    ]
    return [
        Group("Evidence for approvers", evidence, True),
        Group("Sending only once", once, True),
        Group("Undoing it", undoing, True),
    ]


def _limits() -> Group:
    inputs = [
        Number("timeout_seconds", "Timeout, seconds", placeholder="30"),
        Number("rate_limit.calls", "Rate limit, calls"),
        Number("rate_limit.seconds", "Rate limit, seconds"),
        Code("error_when", "An answer is an error when", placeholder="!result.ok"),
        Tick("empty_ok", "An empty answer is normal"),
    ]
    return Group("Limits and errors", inputs, True)
