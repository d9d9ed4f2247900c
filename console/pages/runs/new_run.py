"""The "New run" form. Its fields come from the input schema, and a list comes from a file."""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect
from pydantic import ValidationError

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, Refusal
from console import sheets
from console.accounts.page_access import READ, WRITE, page, posted
from console.http import file_transfer
from console.pages.common import schema_form
from console.pages.common.numbers import limits_from
from console.pages.flows import picture
from runs.config import catalog, drafts
from runs.config.agent import AgentConfig
from runs.config.problems import InvalidDocument, explain
from runs.core.cel import expressions
from runs.core.values import jsontext
from runs.launch import starting
from runs.visibility import Viewer

PREVIEWED = 5


@dataclass(frozen=True)
class _TypedField(schema_form.SchemaField):
    """A field that shows what was typed into it, valid or not."""

    typed: str = ""

    @property
    def text(self) -> str:
        return self.typed


@page(Permission.START, READ + WRITE)
def run_start(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the "New run" form, or start the run that the posted form describes."""
    config = catalog.current()
    document, agents = config.document, Viewer(actor, config).agents()
    # Choosing another agent posts the form too, to get that agent's fields with what was typed.
    typed = request.POST.dict()
    if request.method == "POST" and "switching" not in typed:
        return _start(request, actor)
    name = typed.get("agent") or request.GET.get("agent", "")
    below = {each for agent in agents.values() for each in agent.delegates}
    # Not one that others delegate to, nor one that may lack its sandbox.
    usual = sorted(agents, key=lambda each: (each in below, each in config.agents_with_a_sandbox))
    name = name if name in agents else next(iter(usual), "")
    context: dict[str, Any] = {"agents": list(agents), "name": name, "key": uuid.uuid4()}
    if agent := agents.get(name):
        if draft := "draft" in (*request.GET, *typed) and config.drafts.get(name):
            agent, context["draft"] = draft.agent, draft
        context["rolling"] = config.drafts.get(name)
        flow = document.flows.get(name)
        inputs = [
            _TypedField(**vars(field), typed=typed.pop(f"input.{field.name}", ""))
            for field in ([] if flow and flow.takes_a_list else _input_fields(name, agent))
        ]
        budget = [
            (dimension, amount, typed.get(f"budget_{dimension}", ""))
            for dimension, amount in agent.full_budget.as_json().items()
        ]
        context |= {
            "agent": agent,
            "model": document.models.get(agent.model),
            "picture": picture.of_design(flow) if flow else None,
            "encodings": sheets.ENCODINGS,
            "takes_a_sheet": flow and flow.takes_a_list,
            "is_for_each_file": flow and any(n.for_each == "files" for n in flow.nodes.values()),
            "inputs": inputs,
            "set_aside": {k: text for k, text in typed.items() if k.startswith("input.") and text},
            "budget": budget,
            "has_own_budget": any(text for _, _, text in budget),
        }
    return render(request, "runs/new.html", context)


def _start(request: HttpRequest, actor: Actor) -> HttpResponse:
    name = posted(request, "agent")
    agent, flow = starting.agent_for(actor, name), catalog.current().document.flows.get(name)
    if is_a_draft := "draft" in request.POST:
        agent = drafts.draft_of(catalog.current(), name).agent
    if flow and flow.takes_a_list:
        task = _items(request, agent)
    else:
        task = schema_form.read(request, _input_fields(name, agent))
    budget, is_dry = limits_from(request, "budget"), "dry_run" in request.POST
    files = tuple(file_transfer.received(actor, each).id for each in request.FILES.getlist("files"))
    if (
        flow
        and not files
        and any(node.for_each == "files" for node in flow.nodes.values() if not node.after)
    ):
        raise Invalid("invalid_input", "Choose the files. Each is one item.")
    try:
        new = starting.NewRun(
            agent=name,
            input=task,
            files=files,
            budget=budget,
            dry_run=is_dry or is_a_draft,
            draft=is_a_draft,
        )
    except ValidationError as error:
        raise InvalidDocument(explain(error, starting.NewRun)) from None
    run = starting.run_start(actor, new, posted(request, "key", longest=255))
    return HttpResponseClientRedirect(reverse("run", args=[run.id]))


@page(Permission.START, WRITE)
def sheet_preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the first items and the last of an uploaded file, or what is wrong with the file."""
    agent = starting.agent_for(actor, posted(request, "agent"))
    if "sheet" not in request.FILES:
        return render(request, "runs/_sheet.html")
    try:
        file, sheet = _read_sheet(request, agent, is_preview=True)
    except Refusal as refusal:
        return render(request, "runs/_sheet.html", {"sheet": {"problems": [refusal.message]}})
    numbered, columns = list(enumerate(sheet.items, 1)), sheet.columns
    # The last item is shown too, because that is where a stray row of totals would be.
    shown = numbered[:PREVIEWED] + numbered[PREVIEWED:][-1:]
    rows = [
        (
            number,
            [[item[c]] if c in item else [] for c in columns]
            if isinstance(item, dict)
            else [[item]],
        )
        for number, item in shown
    ]
    context = {
        "sheet": sheet,
        "columns": columns,
        "rows": rows,
        "left_out": len(numbered) - len(rows),
    }
    return render(request, "runs/_sheet.html", context | {"file": file, "shown": _digest(sheet)})


def _items(request: HttpRequest, agent: AgentConfig) -> list[Any]:
    """Return the items of the uploaded file.

    Raises `Conflict` if the page shows a preview of other items than these.
    """
    _, sheet = _read_sheet(request, agent, is_preview=False)
    if sheet.problems:
        raise Invalid("invalid_file", "\n".join(sheet.problems))
    if posted(request, "shown") not in ("", _digest(sheet)):
        raise Conflict(
            "preview_outdated",
            "Nothing was started: the items are not those that the preview showed. "
            "Wait for the preview, or choose the file again, and check it.",
        )
    return sheet.items


def _read_sheet(
    request: HttpRequest, agent: AgentConfig, *, is_preview: bool
) -> tuple[str, sheets.Sheet]:
    """Read the uploaded file. Return the prefix of its answer fields, and what was read.

    The answer fields hold a person's answers to questions on how to read this particular file.
    """
    if not (upload := request.FILES.get("sheet")):
        raise Invalid("invalid_input", "Choose an .xlsx, CSV or JSON Lines file.")
    content = file_transfer.content_of(upload)
    # An answer about one file's row 4 must not hold for the next file's.
    file = f"answer.{hashlib.sha256(content).hexdigest()[:12]}."
    posts = request.POST.dict().items()
    answers = {name.removeprefix(file): answer for name, answer in posts if name.startswith(file)}
    mark, encoding = posted(request, "decimal_mark"), posted(request, "encoding")
    options = sheets.Options(mark, encoding, answers, is_preview)
    return file, sheets.examine(content, agent.input_schema or {}, options)


def _digest(sheet: sheets.Sheet) -> str:
    return jsontext.digest(jsontext.dumps(sheet.items))


def _input_fields(name: str, agent: AgentConfig) -> list[schema_form.SchemaField]:
    """Return the form's fields for the input of an agent or a flow.

    A flow with no input schema gets one field for text or JSON, or none if it never reads `input`.
    """
    flow = catalog.current().document.flows.get(name)
    if not flow or flow.input_schema:
        return schema_form.fields_of(agent.input_schema)
    sources = [flow.output, *(s for node in flow.nodes.values() for s in node.expressions.values())]
    if not any("input" in expressions.variables(source) for source in sources if source):
        return []
    return [schema_form.SchemaField("", {"title": "Input", "description": "Text or JSON."}, True)]
