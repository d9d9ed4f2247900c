"""The forms of agents and of their skills."""

from console.pages.settings import builders, choices
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    Choice,
    Input,
    Lines,
    Long,
    Number,
    Tick,
    Ticks,
    Words,
)
from runs.config.agent import DEFAULT_BUDGET, ENDPOINTS
from runs.config.catalog import Catalog
from runs.core.conversation import builtin_tools
from runs.core.format.budget import Dimension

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
        Words(
            "fallback",
            "Fallback models",
            "Tried in this order while its model is down. Put commas between the names.",
            "None",
        ),
        Long("instructions", "Instructions", "Its job, in your own words.", is_required=True),
        Ticks(
            "tools",
            "Tools",
            "It can always finish, and ask a person.",
            names=[*choices.tool_names(config), builtin_tools.SLEEP],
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
            "Link to the original",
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
        builders.checks(models),
    ]
    endpoints = [
        Ticks(
            "doors",
            "Endpoints",
            "For front ends, and for loops that run elsewhere.",
            names=ENDPOINTS,
            takes_patterns=False,
            default=ENDPOINTS,
        ),
        Words("origins", "Pages that may use AG-UI", placeholder="https://app.example.com"),
        Number(
            "hold_seconds",
            "Keep a caller waiting, seconds",
            "For an MCP call's result, or for room in the budget at the gateway.",
            "30",
            is_short=False,
        ),
        Number(
            "withdraw_after_seconds",
            "Withdraw an abandoned MCP call after, seconds",
            "Until then it is held. Left empty, it is sent even if its caller has gone.",
            "Never",
            is_short=False,
        ),
        Tick("pending_is_error", "Tell MCP clients that a pending call is an error", default=True),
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
            Group("Task and visibility", task, True),
            Group("What counts as success", success, True),
            Group(
                "Ceiling",
                [*ceiling],
                True,
                "The most that an operator may raise a run to. By default, twice its budget.",
            ),
            Group("Delegation", delegation, True),
            Group("Other programs", endpoints, True),
            Group("Load, patience and retention", load, True),
        ],
        start={"pending_is_error": False, "withdraw_after_seconds": 120},
    )


def skill(config: Catalog, kind: str) -> Form:
    about = Input(
        "description",
        "Description",
        "The model reads this to decide whether to load it.",
        is_required=True,
    )
    return Form([Group("", [about, Long("instructions", "Instructions", is_required=True)])])
