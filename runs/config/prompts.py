"""The system prompt and tool list that an agent's runs start with."""

from typing import Any

from runs.config.agent import AgentConfig
from runs.config.catalog import Catalog
from runs.config.rule import matches
from runs.config.server import ServerTool
from runs.config.tool import Tool
from runs.core.conversation import builtin_tools, tool_search
from runs.core.json_schema import grammar_schemas, tool_schemas
from runs.core.values import jsontext
from runs.models import Blob

# The most characters of one server's instructions in a prompt. They are paid for at every step.
LONGEST_INSTRUCTIONS = 10_000


def store_prompt(config: Catalog, agent: AgentConfig) -> str:
    """Store the agent's prompt and return its digest, or return "" for a flow, which has none."""
    return Blob.keep(text(config, agent)) if agent.model else ""


def text(config: Catalog, agent: AgentConfig) -> str:
    """Return the agent's system prompt and tool list, as one JSON text."""
    granted, model = config.granted_tools(agent), config.document.models.get(agent.model)
    is_many = agent.load_tools == "auto" and len(granted) > tool_search.MOST_LISTED
    on_demand = is_many or agent.load_tools == "on_demand"
    listed = {n: t for n, t in granted.items() if not on_demand or matches(n, agent.always_load)}
    unlisted = [name for name in granted if name not in listed]
    built_in = [
        {"name": name, **tool}
        for name, tool in builtin_tools.DEFINITIONS.items()
        if agent.grants(name)
        and (unlisted or name not in (builtin_tools.FIND_TOOLS, builtin_tools.USE_TOOL))
    ]
    tools = definitions(listed) + built_in
    if model and any("claude" not in config.document.models[name].id for name in agent.models):
        tools = [t | {"input_schema": grammar_schemas.compilable(t["input_schema"])} for t in tools]
    return builtin_tools.prompt(
        agent.instructions,
        agent.constraints,
        tools,
        agent.output_schema,
        unlisted,
        {name: skill.description for name, skill in config.granted_skills(agent).items()},
        delegates=tuple(_describe_delegate(*pair) for pair in config.delegates_of(agent).items()),
        servers=_instructions_for(config, granted),
        sees_files=model.sees_files if model else False,
    )


def definitions(tools: dict[str, Tool]) -> list[dict[str, Any]]:
    """Return these tools' definitions as a model is shown them."""
    return [
        {
            "name": name,
            "description": tool.description,
            "input_schema": tool_schemas.for_the_model(tool.shown_schema),
        }
        for name, tool in tools.items()
    ]


def _instructions_for(config: Catalog, tools: dict[str, Tool]) -> dict[str, str]:
    """Return the pinned instructions of the servers that these tools come from."""
    names = {tool.origin.server for tool in tools.values() if isinstance(tool, ServerTool)}
    pins = {name: config.instructions[name] for name in sorted(names & config.instructions.keys())}
    texts = {name: pin.pinned.get("instructions", "").strip() for name, pin in pins.items()}
    return {
        name: text[:LONGEST_INSTRUCTIONS]
        + " [The rest was cut.]" * (len(text) > LONGEST_INSTRUCTIONS)
        for name, text in texts.items()
        if text
    }


def _describe_delegate(name: str, agent: AgentConfig) -> str:
    """Return the line that tells a model about an agent to which it may delegate."""
    offer = f"{name}: {agent.description or 'No description.'}"
    schema = agent.input_schema
    return f"{offer} Its task must fit: {jsontext.dumps(schema)}" if schema else offer
