"""The forms of agents, models, rules and the smaller sections."""

from typing import get_args

from console.pages.settings import builders
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    Choice,
    Code,
    Column,
    Credential,
    Input,
    Lines,
    Long,
    Number,
    Rows,
    Tick,
    Ticks,
    Words,
    words,
)
from console.pages.settings.tool_forms import ENABLED
from runs.config.agent import DEFAULT_BUDGET, DOORS
from runs.config.catalog import Catalog
from runs.config.destination import DestinationConfig, Event
from runs.config.known_models import KNOWN_MODELS
from runs.core import builtins
from runs.core.budget import Dimension

_DIMENSIONS: dict[Dimension, str] = {
    "cost": "US dollars",
    "steps": "Steps",
    "effects": "Effects",
    "seconds": "Seconds",
    "tokens": "Tokens",
}


def agent(config: Catalog, kind: str) -> Form:
    models = sorted(
        config.document.models, key=lambda name: bool(config.document.models[name].label)
    )
    first = [
        Choice("model", "Model", options=[(name, name) for name in models], is_required=True),
        Long("instructions", "Instructions", "Its job, in your own words.", is_required=True),
        Ticks(
            "tools",
            "Tools",
            "It can always finish, and ask a person.",
            names=[*_tools(config), builtins.SLEEP],
        ),
    ]
    if config.document.skills:
        first.append(Ticks("skills", "Skills", names=list(config.document.skills)))
    budget = [
        Number(f"budget.{key}", label, placeholder=str(DEFAULT_BUDGET[key]))
        for key, label in _DIMENSIONS.items()
    ]
    ceiling = [Number(f"ceiling.{key}", f"{label}, at most") for key, label in _DIMENSIONS.items()]
    task = [
        Long("description", "Description", "For people who start a run."),
        builders.schema(
            "input_schema", "Input fields", "Without any, its task is free text.", "field"
        ),
        Input("title", "Title of a run", "CEL in braces.", "Order {input.order}"),
        Input(
            "link",
            "Link to a run's source",
            placeholder="https://desk.example/tickets/{input.ticket}",
        ),
        Words(
            "groups",
            "Only for these groups",
            "Only they and admins see, start and decide its runs.",
            "support, finance",
        ),
    ]
    success = [
        Lines(
            "constraints",
            "Constraints",
            "One on each line. The model is always told them; only rules enforce.",
        ),
        builders.schema(
            "output_schema", "Result fields", "Without any, its result is free text.", "field"
        ),
        builders.checks(),
    ]
    doors = [
        Ticks(
            "doors",
            "Open doors",
            "For front ends, and for loops that run elsewhere.",
            names=DOORS,
            takes_patterns=False,
            default=DOORS,
        ),
        Words("origins", "Pages that may use AG-UI", placeholder="https://app.example.com"),
        Number("hold_seconds", "MCP waits, seconds", placeholder="30"),
    ]
    delegation = [
        Ticks(
            "delegates",
            "It may delegate to",
            "They use their own tools, under its rules and out of its budget.",
            names=list(config.document.agents),
            takes_patterns=False,
        ),
        Number("max_children", "Tasks per run, at most", placeholder="10"),
        Number("max_depth", "Levels below it, at most", placeholder="3"),
    ]
    loading = [("", "When there are over 40"), ("on_demand", "Always"), ("all", "Never")]
    load = [
        Number("concurrency", "Runs at once", placeholder="100"),
        Number("expires_seconds", "Requests expire, seconds", placeholder="1209600"),
        Number("retry.attempts", "Attempts of a call", placeholder="8"),
        Choice("load_tools", "Load tools on demand", options=loading),
        Number("retention_days", "Purge runs after, days", placeholder="Never"),
        Tick("demo", "For practice: leave its runs out of totals"),
    ]
    return Form(
        [
            Group("", first),
            Group("Budget of one run", [*budget]),
            Group("Its runs, and who sees them", task, True),
            Group("What counts as success", success, True),
            Group(
                "Ceiling",
                [*ceiling],
                True,
                "The most that an operator may raise a run to. By default, twice its budget.",
            ),
            Group("Delegation", delegation, True),
            Group("Other programs", doors, True),
            Group("Load, patience and retention", load, True),
        ]
    )


def model(config: Catalog, kind: str) -> Form:
    key = Credential("api_key", "API key", "It is stored encrypted, and not shown again.")
    names = {
        "input": "Input",
        "output": "Output",
        "cache_read": "Cache read",
        "cache_write": "Cache write",
    }
    prices = [
        Number(f"price.{name}", label, is_required=kind != "claude" and "cache" not in name)
        for name, label in names.items()
    ]
    efforts = [
        ("", "The provider's default"),
        *((name, name) for name in ("low", "medium", "high", "xhigh", "max")),
    ]
    more = [
        Number("context_window", "Window, tokens"),
        Number("max_output_tokens", "Longest reply, tokens"),
        Number("timeout_seconds", "Timeout, seconds", placeholder="600"),
        Choice("effort", "Effort", options=efforts),
        Input("label", "Label", "Shown beside each of its runs."),
        Tick("sees_files", "It can see PDFs and images", default=True),
    ]
    per_million = "US dollars per million tokens. Zero is a price."
    if kind == "claude":
        known = sorted(KNOWN_MODELS, key=lambda name: name != "claude-sonnet-5-6")
        which = Choice("id", "Model", options=[(name, name) for name in known])
        proxy = Input("base_url", "Address", "Only for a proxy in front of Claude's API.")
        listed = Group("Prices", [*prices], True, f"{per_million} By default, the list prices.")
        return Form(
            [Group("", [which, key]), listed, Group("Address and limits", [proxy, *more], True)]
        )
    first = [
        Input(
            "base_url",
            "Address",
            "Of a server that speaks the Messages API, without /v1.",
            "http://127.0.0.1:8080",
            True,
        ),
        Input("id", "Model", "The server's name for it.", is_required=True),
        key,
    ]
    return Form(
        [
            Group("", first),
            Group("Prices", [*prices], note=per_million),
            Group("Limits", more, True),
        ]
    )


def rule(config: Catalog, kind: str) -> Form:
    arguments = builders.types_of_arguments(tool.input_schema for tool in config.tools.values())
    then = [("ask", "Ask people"), ("allow", "Allow without asking"), ("deny", "Deny")]
    first = [
        Ticks("tools", "Tools", "None means all.", names=_tools(config)),
        builders.Condition("when", "When", "Empty means always.", arguments=arguments),
        Choice("then", "Then", "Deny beats ask, and ask beats allow.", options=then),
    ]
    people = [
        Number("approvals", "Approvals needed", placeholder="1"),
        Input("group", "From the group", placeholder="Anyone", is_short=True),
        Number("expires_seconds", "Expires after, seconds"),
        Tick("four_eyes", "Not the person who started the run"),
        Input("escalate.group", "Escalate to the group", is_short=True),
        Number("escalate.after_seconds", "Escalate after, seconds"),
    ]
    scope = [
        _agents(config),
        Input("until", "Until", "It ends after that day, in UTC.", "2027-06-30"),
        Long("description", "Why", "Shown to approvers, and to the model if it denies."),
        ENABLED,
    ]
    return Form(
        [
            Group("", first),
            Group("If it asks", people),
            Group("Agents, end date and reason", scope, True),
        ]
    )


def pool(config: Catalog, kind: str) -> Form:
    period = [
        Choice(
            "period",
            "Per",
            options=[(name, name) for name in ("day", "hour", "month")],
            is_short=True,
        ),
        Input("timezone", "In the time zone", placeholder="UTC", is_short=True),
    ]
    if kind == "cost":
        return Form(
            [
                Group(
                    "",
                    [
                        Number("cost", "US dollars", is_required=True),
                        *period,
                        _agents(config),
                        ENABLED,
                    ],
                )
            ]
        )
    measure: list[Input] = [Number("count", "Calls", is_required=True)]
    if kind == "sum":
        measure = [
            Code("sum", "The sum of", placeholder="args.cents", is_required=True),
            Number("limit", "Up to", is_required=True),
        ]
    each = Code(
        "per",
        "Separately for each",
        "Optional. A call over such a limit is refused, not queued.",
        "input.customer",
    )
    return Form(
        [
            Group(
                "",
                [
                    Ticks("tools", "Tools", names=_tools(config)),
                    *measure,
                    *period,
                    each,
                    _agents(config),
                    ENABLED,
                ],
            )
        ]
    )


def skill(config: Catalog, kind: str) -> Form:
    about = Input(
        "description",
        "Description",
        "The model reads this to decide whether to load it.",
        is_required=True,
    )
    return Form([Group("", [about, Long("instructions", "Instructions", is_required=True)])])


def notification(config: Catalog, kind: str) -> Form:
    address: list[Input] = [
        Credential(
            "url",
            "Address",
            "An apprise URL, such as slack://…, msteams://… or mailtos://…",
            is_required=True,
        )
    ]
    if kind == "webhook":
        address = [
            Input("webhook", "URL", is_required=True),
            Credential("secret", "Signing secret", "whsec_ followed by base64.", is_required=True),
        ]
    usual = DestinationConfig.model_fields["events"].default
    events = Ticks("events", "Events", names=get_args(Event), takes_patterns=False, default=usual)
    groups = Words("groups", "Only requests for these groups", placeholder="finance")
    return Form([Group("", [*address, events, groups, _agents(config), ENABLED])])


def identity_provider(config: Catalog, kind: str) -> Form:
    first = [
        Input("label", "Button", "Sign in with …", "Okta"),
        Input("issuer", "Issuer", placeholder="https://acme.okta.example", is_required=True),
        Input("client_id", "Client id", is_required=True),
        Credential("client_secret", "Client secret", is_required=True),
        ENABLED,
    ]
    roles = [
        Words(f"roles.{role}", f"{role.capitalize()}s") for role in ("admin", "operator", "manager")
    ]
    groups = Rows(
        "groups",
        "Groups",
        "For rules and agents.",
        columns=(
            Column("ours", "Group here", "finance"),
            Column("theirs", "The provider's groups", size="long"),
        ),
        noun="group",
        to_rows=lambda mapping: [{"ours": k, "theirs": ", ".join(v)} for k, v in mapping.items()],
        from_rows=lambda rows, _: {row["ours"]: words(row["theirs"]) for row in rows},
    )
    note = "List the provider's groups for each role. Someone in none of them cannot sign in."
    claims = [
        Input("groups_claim", "Claim with the groups", placeholder="groups"),
        Words("scopes", "Scopes", placeholder="openid, profile, email"),
        Choice(
            "client_auth", "Send the secret", options=[("", "In a header"), ("post", "In the body")]
        ),
    ]
    return Form(
        [
            Group("", first),
            Group("Roles", [*roles, groups], note=note),
            Group("Claims and scopes", claims, True),
        ]
    )


def role(config: Catalog, kind: str) -> Form:
    return Form([Group("", [Tick("require_totp", "Require an authenticator app with a password")])])


def _tools(config: Catalog) -> list[str]:
    return [name for name, _, _ in config.document.listed_tools()]


def _agents(config: Catalog) -> Ticks:
    return Ticks("agents", "Agents", "None means all.", names=list(config.runnable))
