"""The "New run" form. Its fields come from the agent's input schema."""

import uuid
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect
from pydantic import ValidationError

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.pages.access import READ, WRITE, page, posted
from console.pages.inbox import limits_from
from runs import starting
from runs.config import catalog
from runs.config.agent import AgentConfig
from runs.config.problems import InvalidDocument, explain
from runs.core import expressions, jsontext

LONGEST_INPUT = 1_000_000


@dataclass(frozen=True)
class InputField:
    name: str
    schema: dict[str, Any]
    required: bool

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.name.replace("_", " ").capitalize())

    @property
    def is_text(self) -> bool:
        return self.schema.get("type") == "string"

    @property
    def is_number(self) -> bool:
        return self.schema.get("type") in ("integer", "number")

    @property
    def choices(self) -> list[str]:
        values = [True, False] if self.schema.get("type") == "boolean" else self.schema.get("enum")
        return [self._as_typed(value) for value in values or []]

    @property
    def example(self) -> str:
        return "".join(self._as_typed(value) for value in self.schema.get("examples", [])[:1])

    def value(self, text: str) -> Any:
        try:
            return text if self.is_text else jsontext.loads(text)
        except jsontext.UnusableJson as error:
            if self.name and not self.schema.get("type"):
                return text
            problem = "must be a number, as in 2.5" if self.is_number else error
            raise Invalid("invalid_input", f"{self.label} {problem}.") from None

    def _as_typed(self, value: Any) -> str:
        return expressions.as_text(value) if self.is_text else jsontext.dumps(value)


@page(Permission.START, READ + WRITE)
def run_start(request: HttpRequest, actor: Actor) -> HttpResponse:
    document = catalog.current().document
    if request.method == "POST":
        return _start(request, actor, document.agents)
    name = request.GET.get("agent", "")
    name = name if name in document.agents else next(iter(document.agents), "")
    context: dict[str, Any] = {"agents": list(document.agents), "name": name, "key": uuid.uuid4()}
    if agent := document.agents.get(name):
        context |= {
            "agent": agent,
            "model": document.models[agent.model],
            "inputs": _fields(agent),
            "budget": agent.full_budget.as_json().items(),
        }
    return render(request, "runs/new.html", context)


def _start(request: HttpRequest, actor: Actor, agents: dict[str, AgentConfig]) -> HttpResponse:
    name, values = posted(request, "agent"), {}
    fields = _fields(agents[name]) if name in agents else []
    for field in fields:
        if text := posted(request, f"input.{field.name}", LONGEST_INPUT):
            values[field.name] = field.value(text)
    task = values.get("") if [field.name for field in fields] == [""] else values
    try:
        new = starting.NewRun(agent=name, input=task, budget=limits_from(request, "budget"))
    except ValidationError as error:
        raise InvalidDocument(explain(error, starting.NewRun)) from None
    run = starting.run_start(actor, new, posted(request, "key", longest=255))
    return HttpResponseClientRedirect(reverse("run", args=[run.id]))


def _fields(agent: AgentConfig) -> list[InputField]:
    """One field for each property, or else a single one, without a name, for the whole input."""
    schema = agent.input_schema or {"type": "string"}
    if not schema.get("properties"):
        return [InputField("", {"title": "Task"} | schema, required=True)]
    return [
        InputField(name, part if isinstance(part, dict) else {}, name in schema.get("required", []))
        for name, part in schema["properties"].items()
    ]
