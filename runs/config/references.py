"""Checking the references between definitions, such as an agent's to its model and tools."""

import re
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runs.config import flow_shape
from runs.config.agent import AgentConfig
from runs.config.document import Document
from runs.config.fields import NAME_PATTERN, NAME_RULE
from runs.config.problems import Path, Problem, suggestion
from runs.config.rule import Scoped, matches
from runs.config.server import ServerToolOptions
from runs.config.tool import Tool, ToolOptions, UndoConfig
from runs.config.tool_kinds import TOOL_KINDS
from runs.core.cel import expressions
from runs.core.conversation.builtin_tools import DEFINITIONS
from runs.core.json_schema import schemas
from runs.core.tools.http_requests import SECRET

Tools = Mapping[str, ToolOptions]
# Until a server has been asked for a tool's schema, the tool may have any argument.
_ANY_ARGUMENTS: schemas.Schema = {"additionalProperties": True}
_WITH_SECRETS = {
    "models": ("api_key", "headers"),
    "servers": ("command", "env", "url", "headers", "oauth"),
    "workspaces": ("git",),
    "mailboxes": ("password", "oauth"),
    "tools": tuple(TOOL_KINDS),
    "triggers": ("secret", "previous_secret"),
    "identity_providers": ("client_secret",),
    "notifications": ("url", "webhook", "secret", "slack"),
}


def broken(document: Document, secrets: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each name or reference in the document that does not work.

    `secrets` are the names of the secrets that exist.
    """
    for section, name, _ in document.definitions():
        if not re.fullmatch(NAME_PATTERN, name):
            yield Problem((section, name), f"is not a usable name; use {NAME_RULE}")
    for name, path in secrets_in(document):
        if name not in secrets:
            fix = f"store it first, under Secrets or with `loopwarden secret {name}`"
            yield Problem(path, f"uses the secret `{name}`, which does not exist; {fix}")
    tools = {name: tool for name, _, tool in document.listed_tools()}
    yield from _of_tools(document, tools)
    yield from _of_agents(document, tools)
    yield from _of_flows(document, tools)
    yield from of_rules_and_pools(document, tools)
    yield from _of_triggers(document, tools)
    for name, destination in document.notifications.items():
        path = ("notifications", name, "agents")
        yield from _unmatched(path, destination.agents or (), document.runnable, "agent")


def of_rules_and_pools(document: Document, tools: Tools) -> Iterator[Problem]:
    """Yield the problems in what rules and pools say about agents, tools and arguments."""
    outside = {name: tool.input_schema or _ANY_ARGUMENTS for name, tool in tools.items()}
    built_in = {name: tool["input_schema"] for name, tool in DEFINITIONS.items()}
    for name, rule in document.rules.items():
        yield from _scope_problems(
            document, ("rules", name), rule, outside | built_in, {"when": rule.when}
        )
        yield from _filled_argument_problems(tools, ("rules", name), rule, {"when": rule.when})
        if rule.when and "preview" in expressions.variables(rule.when):
            covered = (tool for key, tool in tools.items() if matches(key, rule.tools or ["*"]))
            if not any(tool.preview for tool in covered):
                yield Problem(
                    ("rules", name, "when"), "uses `preview`, which none of its tools has"
                )
    for name, pool in document.pools.items():
        sources = {"sum": pool.sum, "per": pool.per}
        yield from _scope_problems(document, ("pools", name), pool, outside, sources)
        yield from _filled_argument_problems(tools, ("pools", name), pool, sources)


def _filled_argument_problems(
    tools: Tools, path: Path, scoped: Scoped, sources: dict[str, str | None]
) -> Iterator[Problem]:
    """Yield a problem for each use of an argument that a server's tool fills in from the run.

    Such an argument is never among `args`, so a condition with `has()` would pass every call.
    """
    for name, tool in tools.items():
        if isinstance(tool, ServerToolOptions) and matches(name, scoped.tools or ["*"]):
            for key, source in sources.items() if tool.fill else ():
                for used in tool.fill.keys() & expressions.fields_of(source or "true", "args"):
                    fix = f"give that tool a guard of its own, on `{tool.fill[used]}`"
                    yield Problem((*path, key), f"uses `args.{used}`, which {name} fills in; {fix}")


def _of_triggers(document: Document, tools: Tools) -> Iterator[Problem]:
    runnable = document.runnable
    readable = [name for name, mailbox in document.mailboxes.items() if mailbox.imap]
    for name, trigger in document.triggers.items():
        path = ("triggers", name)
        if trigger.agent not in runnable:
            hint = suggestion(trigger.agent, runnable, "agents")
            yield Problem((*path, "agent"), f"names no agent (`{trigger.agent}`); {hint}")
        elif trigger.continue_ and trigger.agent in document.flows:
            fix = "give the flow a `wait` node instead"
            yield Problem((*path, "continue"), f"needs a conversation, and a flow has none; {fix}")
        if poll := trigger.poll:
            yield from _not_a_read(tools, (*path, "poll", "tool"), poll.tool)
            where = (*path, "poll", "arguments")
            yield from _argument_problems(tools, where, poll.tool, poll.arguments)
        if trigger.mailbox and trigger.mailbox not in readable:
            hint = suggestion(trigger.mailbox, readable, "mailboxes")
            message = f"names no mailbox with `imap` (`{trigger.mailbox}`); {hint}"
            yield Problem((*path, "mailbox"), message)


def _of_tools(document: Document, tools: Tools) -> Iterator[Problem]:
    taken = set()
    for name, path, tool in document.listed_tools():
        if name in DEFINITIONS:
            yield Problem(path, "is the name of a built-in tool; choose another")
        if name in taken:
            yield Problem(path, f"would be called `{name}`, like another tool; rename one of them")
        taken.add(name)
        for key in ("preview", "reconcile"):
            if lookup := getattr(tool, key):
                yield from _not_a_read(tools, (*path, key, "tool"), lookup.tool)
                yield from _argument_problems(
                    tools, (*path, key, "arguments"), lookup.tool, lookup.arguments
                )
        if tool.undo:
            yield from _of_an_undo(tools, (*path, "undo"), tool.undo)


def _of_an_undo(tools: Tools, path: Path, undo: UndoConfig) -> Iterator[Problem]:
    where, name = (*path, "tool"), undo.tool
    if name not in tools:
        yield Problem(where, f"names no tool (`{name}`); {suggestion(name, tools, 'tools')}")
    elif tools[name].effect == "read":
        yield Problem(where, f"names `{name}`, which is a read, and so can undo nothing")
    else:
        yield from _not_callable_here(tools, where, name)
        yield from _argument_problems(tools, (*path, "arguments"), name, undo.arguments)


def _of_agents(document: Document, tools: Tools) -> Iterator[Problem]:
    for name, agent in document.agents.items():
        path = ("agents", name)
        if agent.model not in document.models:
            hint = suggestion(agent.model, document.models, "models")
            yield Problem((*path, "model"), f"names no model (`{agent.model}`); {hint}")
        for at, model in enumerate(agent.fallback):
            if model not in document.models:
                hint = suggestion(model, document.models, "models")
                yield Problem((*path, "fallback", at), f"names no model (`{model}`); {hint}")
            elif model in agent.models[: at + 1]:
                yield Problem((*path, "fallback", at), f"names `{model}`, which comes before it")
        yield from _unmatched((*path, "tools"), agent.tools, [*tools, *DEFINITIONS], "tool")
        yield from _unmatched((*path, "skills"), agent.skills, document.skills, "skill")
        yield from _of_delegates(document, name)
        granted = [tool for tool in tools if agent.grants(tool)]
        yield from _unmatched((*path, "always_load"), agent.always_load, granted, "granted tool")
        yield from _of_checks(document, path, agent, tools)


def _of_checks(
    document: Document, path: Path, agent: AgentConfig, tools: Tools
) -> Iterator[Problem]:
    for index, check in enumerate(agent.checks):
        if check.judge and (model := check.judge.model) not in document.models:
            message = f"names no model (`{model}`); {suggestion(model, document.models, 'models')}"
            yield Problem((*path, "checks", index, "judge", "model"), message)
        if check.tool:
            yield from _not_a_read(tools, (*path, "checks", index, "tool"), check.tool)
            where = (*path, "checks", index, "arguments")
            yield from _argument_problems(tools, where, check.tool, check.arguments)


def _of_flows(document: Document, tools: Tools) -> Iterator[Problem]:
    for name, flow in document.flows.items():
        path = ("flows", name)
        if name in document.agents:
            yield Problem(path, "has the name of an agent; choose another")
        yield from flow_shape.problems(path, flow)
        yield from _of_checks(document, path, flow.as_agent, tools)
        for key, node in flow.nodes.items():
            where = (*path, "nodes", key)
            if node.tool and node.tool not in tools:
                hint = suggestion(node.tool, tools, "tools")
                yield Problem((*where, "tool"), f"names no tool (`{node.tool}`); {hint}")
            elif node.tool:
                yield from _not_callable_here(tools, (*where, "tool"), node.tool)
                yield from _argument_problems(
                    tools, (*where, "arguments"), node.tool, node.arguments
                )
            elif node.child:
                noun = "agent" if node.agent else "flow"
                yield from _of_a_child(document, (*where, noun), noun, node.child, flow.as_agent)
    try:
        inner = {n: [x.flow for x in f.nodes.values() if x.flow] for n, f in document.flows.items()}
        TopologicalSorter(inner).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        yield Problem(("flows", circle[0]), f"would start itself without end: {' → '.join(circle)}")


def _of_delegates(document: Document, name: str) -> Iterator[Problem]:
    agent = document.agents[name]
    for index, other in enumerate(agent.delegates):
        yield from _of_a_child(
            document, ("agents", name, "delegates", index), "agent", other, agent
        )


def _of_a_child(
    document: Document, path: Path, noun: str, name: str, parent: AgentConfig
) -> Iterator[Problem]:
    """Yield a problem if a child's agent or flow is unknown, or less private than its parent."""
    if name not in (known := getattr(document, f"{noun}s")):
        yield Problem(path, f"names no {noun} (`{name}`); {suggestion(name, known, f'{noun}s')}")
    elif not document.runnable[name].is_as_private_as(parent):
        fix = f"give `{name}` `groups` from among {', '.join(parent.groups or ())}"
        yield Problem(path, f"would show its tasks to people outside its groups; {fix}")


def _scope_problems(
    document: Document,
    path: Path,
    scoped: Scoped,
    inputs: Mapping[str, schemas.Schema],
    sources: dict[str, str | None],
) -> Iterator[Problem]:
    """Yield a problem for each unknown agent, tool or argument that a rule or a pool names."""
    yield from _unmatched((*path, "agents"), scoped.agents or (), document.runnable, "agent")
    yield from _unmatched((*path, "tools"), scoped.tools or (), inputs, "tool")
    # A misspelt argument would make a condition fail for every call.
    covered = [schema for name, schema in inputs.items() if matches(name, scoped.tools or ["*"])]
    for key, source in sources.items():
        read = expressions.variables(source or "true") & {"args", "sources"}
        for used in (
            f"{v}.{name}" for v in read for name in expressions.fields_of(source or "", v)
        ):
            argument = used.partition(".")[2]
            if covered and not any(schemas.declares(schema, argument) for schema in covered):
                declared = {name for schema in covered for name in schema.get("properties", {})}
                hint = suggestion(argument, declared, "arguments")
                yield Problem((*path, key), f"uses `{used}`, which its tools lack; {hint}")


def _unmatched(
    path: Path, patterns: tuple[str, ...], names: Collection[str], what: str
) -> Iterator[Problem]:
    """Yield a problem for each pattern that matches none of the names."""
    for index, pattern in enumerate(patterns):
        if not any(matches(name, [pattern]) for name in names):
            hint = suggestion(pattern, names, f"{what}s")
            yield Problem((*path, index), f"names no {what} (`{pattern}`); {hint}")


def _not_a_read(tools: Tools, path: Path, name: str) -> Iterator[Problem]:
    if name not in tools:
        yield Problem(path, f"names no tool (`{name}`); {suggestion(name, tools, 'tools')}")
    elif tools[name].effect != "read":
        yield Problem(path, f"must name a read, and `{name}` does not have `effect: read`")
    else:
        yield from _not_callable_here(tools, path, name)


def _not_callable_here(tools: Tools, path: Path, name: str) -> Iterator[Problem]:
    if tools[name].is_run_by_caller:
        why = "which has `caller: true`, so only a program that runs it can ask for it"
        yield Problem(path, f"names `{name}`, {why}")
    elif isinstance(tool := tools[name], Tool) and tool.only_waits:
        yield Problem(path, f"names `{name}`, which is only for agents; a flow has `wait` nodes")


def _argument_problems(
    tools: Tools, path: Path, name: str, given: Collection[str]
) -> Iterator[Problem]:
    """Yield a problem if the arguments given to a tool have an unknown one or lack one."""
    schema = (tools[name].input_schema if name in tools else None) or _ANY_ARGUMENTS
    if unknown := [argument for argument in given if not schemas.declares(schema, argument)]:
        hint = suggestion(unknown[0], schema.get("properties", {}), "arguments")
        yield Problem((*path, unknown[0]), f"is not an argument of `{name}`; {hint}")
    elif missing := [argument for argument in schema.get("required", []) if argument not in given]:
        yield Problem(path, f"lacks `{missing[0]}`, which `{name}` requires")


def secrets_in(document: Document) -> Iterator[tuple[str, Path]]:
    """Yield the name of each secret that the document uses, with the path of that use."""
    for section, keys in _WITH_SECRETS.items():
        for name, definition in getattr(document, section).items():
            data = definition.model_dump(mode="json", include=set(keys), exclude_unset=True)
            yield from _secrets_at((section, name), data)


def _secrets_at(path: Path, value: Any) -> Iterator[tuple[str, Path]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _secrets_at((*path, key), item)
    yield from ((name, path) for name in (SECRET.findall(value) if isinstance(value, str) else ()))
