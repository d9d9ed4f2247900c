"""The forms of rules and pools."""

from console.pages.settings import builders, choices
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Choice,
    Code,
    Input,
    Long,
    Number,
    Tick,
    Ticks,
)
from runs.config.catalog import Catalog


def rule(config: Catalog, kind: str) -> Form:
    arguments = builders.types_of_arguments(tool.input_schema for tool in config.tools.values())
    then = [("ask", "Ask people"), ("allow", "Allow without asking"), ("deny", "Deny")]
    first = [
        Ticks("tools", "Tools", "None means all.", names=choices.tool_names(config)),
        builders.Condition("when", "When", "Empty means always.", arguments=arguments),
        Choice("then", "Then", "Deny beats ask, and ask beats allow.", options=then),
    ]
    people = [
        Number("approvals", "Approvals needed", placeholder="1"),
        Input("group", "From the group", placeholder="Anyone", is_short=True),
        Number("expires_seconds", "Expires after, seconds"),
        Tick("four_eyes", "Not the person who started the run"),
        Tick("console_only", "Not with a button in Slack"),
        Input("escalate.group", "Escalate to the group", is_short=True),
        Number("escalate.after_seconds", "Escalate after, seconds"),
    ]
    scope = [
        choices.agent_ticks(config),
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
    """Return the form of a pool that limits a "cost", a "count" or a "sum", as `kind` says."""
    period = [
        Choice(
            "period",
            "Per",
            options=[(name, name) for name in ("day", "hour", "month")],
            is_short=True,
        ),
        Input("timezone", "In the time zone", placeholder="UTC", is_short=True),
    ]
    scope = [choices.agent_ticks(config), ENABLED]
    if kind == "cost":
        return Form([Group("", [Number("cost", "US dollars", is_required=True), *period, *scope])])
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
    tools = Ticks("tools", "Tools", names=choices.tool_names(config))
    return Form([Group("", [tools, *measure, *period, each, *scope])])
