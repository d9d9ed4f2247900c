"""What a click or a form does. Only a linked account's counts, as its user's vote."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Refusal
from approvals.voting import Decision, check_is_pending
from console.accounts import slack_accounts
from console.accounts.page_access import checked
from console.pages.inbox.cards import Card
from console.slack import blocks
from console.slack.blocks import Json
from console.slack.messages import Message
from runs import access
from runs.actions import deciding
from runs.config import catalog
from runs.core.values import jsontext, notification_text
from runs.core.values.sentences import shorten
from runs.doors import slack
from runs.inbox import outbox
from runs.models import Seen, SlackMessage
from runs.system import clock

_STALE = "Nothing was decided: the request has changed since this message showed it. Read it again."
_FORMS = {"decline": ("Decline", "Your reason"), "answer": ("Answer", "Your answer")}


@dataclass(frozen=True)
class Click:
    """`mark` is the value of the button, which a form that it opened passes on."""

    payload: Json
    mark: str
    row: SlackMessage
    bot: slack.Bot

    @property
    def member(self) -> str:
        user = self.payload["user"]
        return f"{user.get('team_id') or self.payload['team']['id']} {user['id']}"

    def open(self, view: Json) -> None:
        try:
            self.bot.call("views.open", trigger_id=self.payload["trigger_id"], view=view)
        except slack.Refused as refusal:
            # That code means that this click came twice, and its form is open already.
            if refusal.code != "exchanged_trigger_id":
                self.whisper("Nothing was decided: the form did not open. Press the button again.")

    def whisper(self, text: str) -> None:
        """Tell only the person who clicked."""
        to = {"channel": self.row.channel, "user": self.payload["user"]["id"]}
        with suppress(slack.Refused):
            shown = [blocks.section(text)]
            self.bot.call(
                "chat.postEphemeral", **to, text=notification_text.inert(text), blocks=shown
            )


def handle(payload: Json) -> Json | None:
    """Act on an interaction, and return what Slack is answered, if anything."""
    if payload.get("type") == "block_actions":
        action = payload["actions"][0]
        if action["action_id"] in ("approve", *_FORMS) and (
            click := _click(payload, action["value"])
        ):
            _pressed(click, action["action_id"], action["action_ts"])
    elif payload.get("type") == "view_submission":
        view = payload["view"]
        try:
            if not (click := _click(payload, view["private_metadata"])):
                raise Conflict("gone", "This request is gone, or is no longer decided in Slack.")
            return _submitted(click, view)
        except Refusal as refusal:
            return {"response_action": "errors", "errors": {"text": shorten(refusal.message, 300)}}
    return None


def _click(payload: Json, mark: str) -> Click | None:
    config, row_id = catalog.current(), access.parsed_id(mark.partition(" ")[0])
    row = SlackMessage.objects.filter(id=row_id).select_related("request").first()
    to = config.document.notifications.get(row.destination) if row else None
    if not (row and to and to.slack and to.enabled):
        return None
    return Click(payload, mark, row, slack.Bot.of(config, to.slack))


def _pressed(click: Click, verdict: str, at: str) -> None:
    if not (actor := slack_accounts.actor_of(click.member)):
        how = (
            "Nothing was decided, because this Slack account is not linked to a Loopwarden user. "
            f"Sign in at {settings.LINK_BASE}/account, press “Link Slack”, and enter its code here."
        )
        inputs = [blocks.section(how), blocks.text_box("text", "Code", is_long=False)]
        return click.open(blocks.form("link", "Link your account", "Link", click.mark, inputs))
    try:
        if verdict == "approve":
            return _vote(click, actor, at, verdict)
        card = _card_as_shown(click, actor)
    except Refusal as refusal:
        outbox.messages_changed(Q(id=click.row.id))
        return click.whisper(refusal.message)
    title, label = _FORMS[verdict]
    inputs = [
        blocks.section(shorten(card.request.summary, 300)),
        blocks.text_box("text", label, is_optional=verdict == "decline"),
    ]
    if card.memories:
        inputs.append(blocks.choice("remember", "Remember this, in the memory", [*card.memories]))
    return click.open(blocks.form(verdict, title, title, click.mark, inputs))


def _submitted(click: Click, view: Json) -> Json | None:
    text, verdict = checked(blocks.answer_in(view, "text"), "text"), view["callback_id"]
    if verdict == "link":
        slack_name = str(click.payload["user"].get("username", ""))
        name = slack_accounts.account_link(text, click.member, slack_name)
        click.whisper(f"You are linked to {name}. Nothing is decided yet: press the button again.")
    elif actor := slack_accounts.actor_of(click.member):
        said = {"answer" if verdict == "answer" else "reason": text}
        _vote(
            click, actor, view["id"], verdict, remember=blocks.answer_in(view, "remember"), **said
        )
    else:
        raise Forbidden("not_linked", "This Slack account is no longer linked.")
    return None


def _card_as_shown(click: Click, actor: Actor) -> Card:
    """Return the actor's card, if they may decide what the message showed. Raises `Refusal`."""
    actor.require(Permission.DECIDE)
    request = access.request_get(actor, click.row.request.id)
    card = Card(request, actor, access.run_get(actor, request.subject or uuid.UUID(int=0)))
    # Read first, so that whatever comes after the comparison below makes the vote fail.
    ballot, message = card.ballot, Message(click.row)
    check_is_pending(request, clock.moment())
    if (
        message.why_only_a_link
        or message.mark != click.mark
        or request.round != click.row.request.round
    ):
        raise Conflict("stale", message.why_only_a_link or _STALE)
    if ballot.why_no_vote and request.kind == "approval":
        raise Forbidden("forbidden", ballot.why_no_vote)
    return card


def _vote(click: Click, actor: Actor, interaction: str, verdict: str, **said: Any) -> None:
    """Cast a vote, unless Slack has brought this same interaction before. Raises `Refusal`."""
    identity = jsontext.digest(f"{click.member} {click.row.id} {interaction}")
    with transaction.atomic():
        if Seen.objects.get_or_create(trigger="slack clicks", identity=identity)[1]:
            card, digest = _card_as_shown(click, actor), click.mark.split()[1]
            decision = Decision(verdict, digest, seen=card.ballot.seen, via="slack", **said)
            deciding.request_decide(actor, card.request.id, decision)
