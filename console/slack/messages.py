"""The message for one request. It has buttons only if it shows all that a voter must read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.conf import settings

from approvals.actors import Actor, Role
from approvals.request_kinds import TRAITS
from approvals.voting import PAST_TENSE
from console.pages.inbox.cards import Card
from console.readable.text import plain
from console.slack import blocks
from console.slack.blocks import Json
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.request_keys import MAIL, NOTE
from runs.core.format.workspaces import PUSH
from runs.core.values import jsontext, notification_text
from runs.core.values.sentences import because, counted, for_people, shorten
from runs.models import Run, SlackMessage
from runs.visibility import Viewer

# Slack takes 50 blocks, and refuses a message somewhere past this many characters.
MOST_PARTS, MOST_CHARACTERS = 40, 12_000
_ONLY_ON_A_CARD = ("form", PUSH, "whole_preview", "preview_changes", "was_sent", "is_restored")


@dataclass
class Message:
    row: SlackMessage

    @cached_property
    def card(self) -> Card:
        """The request as the members of its destination's groups see it."""
        to = catalog.current().document.notifications.get(self.row.destination)
        readers = Actor("", Role.MANAGER, frozenset(to.groups or () if to else ()))
        return Card(self.row.request, readers, Run.objects.get(id=self.row.request.subject or ""))

    @cached_property
    def why_only_a_link(self) -> str:
        card, facts = self.card, self.card.request.facts
        rules = catalog.current().document.rules
        if any(rules[name].console_only for name in facts.get("rules", {}) if name in rules):
            return "A rule says that this is decided in the console only."
        if card.run.agent in Viewer(card.actor).hidden_agents:
            return "Its details are only for its agent's groups."
        if any(map(facts.get, _ONLY_ON_A_CARD)) or card.files["sent"] or card.predates_a_restore:
            return "It has more to read than a message can show."
        sizes = [len(plain(part)) for part in self.parts]
        is_long = max(sizes) > blocks.LONGEST_TEXT or sum(sizes) > MOST_CHARACTERS
        return "It is too long to show here." * (is_long or len(sizes) > MOST_PARTS)

    @cached_property
    def parts(self) -> list[str]:
        """The sentence, all that would be sent, and the warnings. Votes change none of it."""
        card, request = self.card, self.card.request
        facts, parts = request.facts, [request.summary]
        if request.kind == "approval":
            came = card.last_mail or {}
            wrote = came and f"{came.get('From')} wrote: {shorten(str(came.get('Text', '')), 1000)}"
            parts += [for_people(facts.get("why", "")), wrote or "", *self._sent]
        warnings = [each for each in card.warnings if not each.endswith("from nowhere")]
        if unsourced := [value for value, sources in card.notes.found.items() if not sources]:
            warnings.append(shorten(f"Nowhere in this run: {', '.join(unsourced)}", 500))
        if sender := facts.get(MAIL, {}).get("instead_of"):
            warnings.append(f"The mail from {sender} asks that replies go elsewhere.")
        warnings += [f"It may repeat: {each['effect']}" for each in facts.get("may_repeat", ())]
        warnings += [f"{each.by} wrote: {each.text}" for each in card.ballot.messages]
        if e.EVENT in facts.get("rules", {}):
            events = (each.entry for each in card.events)
            warnings += [f"From outside: {x.data}" for x in events if isinstance(x, e.EventArrived)]
        return [part for part in (*parts, *(f"⚠ {each}" for each in warnings)) if part.strip()]

    @property
    def mark(self) -> str:
        """What a click sends back, so that it counts only for what its message showed."""
        shown = jsontext.digest(jsontext.dumps([self.card.request.round, self.parts]))[:32]
        return f"{self.row.id} {self.card.request.digest} {shown}"

    @property
    def standing(self) -> str:
        """Who has voted, and what is still needed or what became of the request."""
        request, ballot = self.card.request, self.card.ballot
        said = [
            f"{vote.by} {PAST_TENSE[vote.verdict]}"
            + because("" if self.why_only_a_link else shorten(vote.reason or vote.answer))
            for vote in ballot.votes
            if vote.round == request.round
        ]
        said[:0] = [f"{vote.by} edited it." for vote in ballot.votes if vote.verdict == "edit"]
        if (state := request.current_state) == "pending":
            said += [_needed(each["needs"]) for each in ballot.quorum]
        elif state != "decided":
            said.append(f"It is {state}. {request.closed_because}")
        return shorten(" ".join(said), 2000)

    @property
    def _sent(self) -> list[str]:
        request = self.card.request
        facts, mail = request.facts, request.facts.get(MAIL, {})
        heads = {"From": "sender", "To": "to", "Cc": "cc", "Subject": "subject"}
        lines = [f"{name}: {_text(mail[key])}" for name, key in heads.items() if mail.get(key)]
        lines += [f"{key}: {_text(value)}" for key, value in facts.get(NOTE, {}).items()]
        arguments = (request.arguments or {}).items()
        more = {"Filled in from the run": "from_run", "Its target": "preview", "In": "directory"}
        return [
            "\n".join([f"Tool: {request.tool}", *lines]),
            *(f"{jsontext.dumps(name)[1:-1]}: {_argument(value)}" for name, value in arguments),
            *(f"{lead}: {facts[key]}" for lead, key in more.items() if facts.get(key)),
        ]


def message_of(row: SlackMessage, *, link_only: bool = False) -> Json:
    """Return the text and the blocks of a request's message."""
    message = Message(row)
    request, run = row.request, message.card.run
    why = message.why_only_a_link or "It is too long to show here." * link_only
    lead = TRAITS[request.kind].announcement
    where = f"{lead} · {run.agent}{' (dry run)' * run.dry_run} · {run.title}"
    shown = [
        blocks.remark(where),
        *map(blocks.section, [shorten(request.summary, 300)] if why else message.parts),
    ]
    is_open = request.current_state == "pending"
    shown += map(blocks.remark, filter(None, [why * is_open, message.standing]))
    link = f"{settings.LINK_BASE}/inbox/{request.id}"
    buttons = _verdicts(request.kind, message.mark) if is_open and not why else []
    buttons.append(blocks.button("open", "Open in Loopwarden", url=link))
    text = f"{lead}: {notification_text.inert(request.summary)}"
    return {"text": text, "blocks": [*shown, {"type": "actions", "elements": buttons}]}


def _verdicts(kind: str, mark: str) -> list[Json]:
    if kind == "question":
        return [blocks.button("answer", "Answer…", value=mark, style="primary")]
    return [
        blocks.button("approve", "Approve", value=mark, style="primary"),
        blocks.button("decline", "Decline…", value=mark, style="danger"),
    ]


def _needed(needs: Any) -> str:
    whose = f" from {needs.group}" if needs.group else ""
    return f"It needs {counted(needs.approvals, 'approval')}{whose}."


def _text(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value)


def _argument(value: Any) -> str:
    """A text's later lines are marked, so that none can pass for another argument."""
    if not (isinstance(value, str) and value.strip()):
        return jsontext.dumps(value)
    return value.replace("\n", "\n│ ")
