"""What the model was sent at one step, forking from there, and a run's evidence."""

import uuid
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from console.accounts.page_access import WRITE, page, posted
from console.http import file_transfer
from runs import access, journal
from runs.actions import forking
from runs.core.model import proxied_requests
from runs.core.model.proxied_requests import field_of, listed
from runs.core.values import jsontext
from runs.history import replay

_LONGEST_DATA = 200
_OF_ANY_MESSAGE = ("role", "content", "type", "id", "status")
_TEXTS = ("text", "input_text", "output_text")
# The fields that hold a file's bytes, or reasoning that only the provider can read.
_OPAQUE = ("data", "signature", "thought_signature", "encrypted_content", "file_data")


@page(Permission.SEE_ALL)
def step_page(request: HttpRequest, actor: Actor, run_id: uuid.UUID, step: int) -> HttpResponse:
    """Show what the model was sent at one step. With `json` in the URL, download it instead."""
    run = access.run_get(actor, run_id)
    attempts = replay.attempts_at(run.id, step)
    chosen = next((a for a in attempts if str(a.seq) == request.GET.get("entry")), attempts[-1])
    sent = replay.request_of(run.id, chosen)
    if "json" in request.GET:
        headers = {"Content-Disposition": f'attachment; filename="step-{step}.json"'}
        return HttpResponse(jsontext.dumps(sent), content_type="application/json", headers=headers)
    state, messages = journal.state_of(run), proxied_requests.messages_in(sent)
    system = sent.pop("system", None) or sent.pop("instructions", None)
    # Chat Completions has its system prompt among the messages.
    if not system and messages and field_of(messages[0], "role") in ("system", "developer"):
        system = messages.pop(0).get("content")
    context = {
        "run": run,
        "step": step,
        "attempts": attempts,
        "chosen": chosen,
        "has_next": max(run.spent["steps"], state.caller.last_relayed_step) > step,
        "system": _blocks(system),
        "tools": jsontext.dumps(tools := sent.pop("tools", [])),
        "tool_count": len(tools),
        "turns": _turns(messages),
        "options": {key: sent[key] for key in sent if key not in ("messages", "input")},
    }
    if actor.may(Permission.RESUME):
        refusal = forking.why_not_fork(run.id, state, step, upgrade=True)
        context |= {
            "why_no_fork": refusal,
            "must_upgrade": forking.why_not_fork(run.id, state, step, upgrade=False),
            "highest": access.runs_for(actor).filter(id=run.root_id).exclude(id=run.id).first(),
            "later": [] if refusal else forking.effects_after(run, attempts[-1].seq),
        }
    return render(request, "runs/step.html", context)


@page(Permission.RESUME, WRITE)
def run_fork(request: HttpRequest, actor: Actor, run_id: uuid.UUID, step: int) -> HttpResponse:
    ticked = {name: name in request.POST for name in ("upgrade", "dry_run")}
    fork = forking.run_fork(actor, run_id, step, posted(request, "text"), **ticked)
    return HttpResponseClientRedirect(reverse("run", args=[fork.id]))


@page(Permission.SEE_ALL)
def evidence_export(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponseBase:
    return file_transfer.evidence_of(actor, run_id)


def _turns(messages: list[Any]) -> list[tuple[str, list[tuple[str, Any]]]]:
    """Return the role and the blocks of each turn, which may take several messages."""
    return [
        (role, [block for _, blocks in alike for block in blocks])
        for role, alike in groupby(map(_role_and_blocks, messages), key=itemgetter(0))
    ]


def _role_and_blocks(message: Any) -> tuple[str, list[tuple[str, Any]]]:
    """Return a message's role and its blocks. An outside caller's message may have any shape."""
    if not isinstance(message, dict):
        return "", _blocks(message)
    if "role" not in message:
        # Responses has calls, their results and reasoning as items beside the messages.
        is_a_result = str(message.get("type")).endswith("_output")
        return "tool" if is_a_result else "assistant", _blocks(message)
    rest = {k: v for k, v in message.items() if v and k not in _OF_ANY_MESSAGE}
    calls = _blocks(rest.pop("tool_calls", None))
    more = [("", _abridged(rest))] if rest else []
    return str(message["role"]), [*_blocks(message.get("content")), *calls, *more]


def _blocks(content: Any) -> list[tuple[str, Any]]:
    """Return each block of a message as (type, content), where the type of text is "".

    A file's bytes and a signature are abridged. They are whole only in the JSON download.
    """
    shown = []
    for block in listed(content):
        kind = str(block.get("type", "")) if isinstance(block, dict) else "text"
        if kind in _TEXTS:
            shown.append(("", block.get("text") if isinstance(block, dict) else block))
        else:
            shown.append((kind, _abridged({k: v for k, v in block.items() if k != "type"})))
    return shown


def _abridged(value: Any, key: str = "") -> Any:
    """Replace each long file or signature with its length, except in a call's arguments."""
    if isinstance(value, dict):
        return {
            name: item if name == "input" else _abridged(item, name) for name, item in value.items()
        }
    if isinstance(value, list):
        return [_abridged(item) for item in value]
    if not (isinstance(value, str) and len(value) > _LONGEST_DATA):
        return value
    is_opaque = key in _OPAQUE or (key in ("url", "image_url") and value.startswith("data:"))
    return f"({len(value):,} characters, in the JSON)" if is_opaque else value
