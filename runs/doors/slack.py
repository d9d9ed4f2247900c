"""Keeping a Slack message in step with each request, and hearing the clicks on its buttons.

What a message says and what a click does belong to the console, which `settings.SLACK` names.
"""

import functools
import importlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import connection
from django.utils.module_loading import import_string

from runs.config import catalog
from runs.config.catalog import Catalog
from runs.config.destination import SlackConfig
from runs.core.tools.http_requests import fill_secrets
from runs.core.values import jsontext, notification_text
from runs.inbox.outbox import CHANGED
from runs.models import Destination, Notification, SlackMessage
from runs.system import live_hints

Json = dict[str, Any]
_AFTER_A_FAILURE_SECONDS = 30
_NO_LINKS = {"unfurl_links": False, "unfurl_media": False}
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed")
_NOT_TAKEN = ("invalid_blocks", "msg_too_long", "msg_blocks_too_long")

logger = logging.getLogger(__name__)


class Refused(Exception):
    def __init__(self, why: str, code: str, retry_after: float) -> None:
        super().__init__(why)
        self.code, self.retry_after = code, retry_after


@dataclass(frozen=True, repr=False)
class Bot:
    """A destination's app, with its tokens filled in."""

    api_url: str
    bot_token: str
    app_token: str

    @classmethod
    def of(cls, config: Catalog, slack: SlackConfig) -> "Bot":
        tokens = (
            fill_secrets(each, config.secret).strip() for each in (slack.bot_token, slack.app_token)
        )
        return cls(slack.api_url.rstrip("/") + "/", *tokens)

    def call(self, method: str, **arguments: Any) -> Json:
        """Call a method of Slack's Web API. Raises `Refused`."""
        connection.close()
        adapter = _adapter()
        try:
            return dict(adapter.call(self.api_url, self.bot_token, method, **arguments))
        except adapter.SlackFailed as error:
            raise Refused(str(error), error.code, error.retry_after) from None


def has_a_message(notification: Notification) -> bool:
    """Whether a notification is about a request that gets a message of its own."""
    return "message" in notification.data


def send(config: Catalog, slack: SlackConfig, part: list[Notification]) -> None:
    """Post or update one request's message, or else post these notifications as one."""
    bot, first = Bot.of(config, slack), part[0]
    if not has_a_message(first):
        events = [(each.event, each.data) for each in part]
        text = "\n".join(notification_text.compose(settings.LINK_BASE, events))
        bot.call("chat.postMessage", channel=slack.channel, text=text, **_NO_LINKS)
        return
    row = SlackMessage.objects.filter(id=first.data["message"]).select_related("request").first()
    is_wanted = row and (row.ts or (first.event != CHANGED and row.request.state == "pending"))
    if row and is_wanted:
        try:
            _show(bot, slack.channel, row, link_only=False)
        except Refused as error:
            if error.code not in _NOT_TAKEN:
                raise
            _show(bot, slack.channel, row, link_only=True)


def _show(bot: Bot, channel: str, row: SlackMessage, *, link_only: bool) -> None:
    message = import_string(settings.SLACK["message"])(row, link_only=link_only)
    if (shown := jsontext.digest(jsontext.dumps(message))) == row.shown:
        return
    where = {"channel": row.channel, "ts": row.ts}
    try:
        if row.ts:
            bot.call("chat.update", **where, **message)
        else:
            posted = bot.call("chat.postMessage", channel=channel, **message, **_NO_LINKS)
            where = {"channel": posted["channel"], "ts": posted["ts"]}
    except Refused as error:
        # Someone has deleted the message, which must not hold up the others.
        if not (row.ts and error.code in (*_GONE, "channel_not_found", "is_archived")):
            raise
    SlackMessage.objects.filter(id=row.id).update(shown=shown, **where)


class Listeners:
    """One worker's connections, one for each app. Slack gives each click to one of its workers."""

    def __init__(self) -> None:
        self._sockets: dict[tuple[str, str], Any] = {}
        self._failed_at: dict[tuple[str, str], float] = {}

    def tend(self) -> None:
        """Open the connections that the configuration needs, and close the others."""
        config, wanted = catalog.current(), dict[tuple[str, str], list[str]]()
        for name, to in config.document.notifications.items():
            if to.slack and to.enabled:
                bot = Bot.of(config, to.slack)
                wanted.setdefault((bot.api_url, bot.app_token), []).append(name)
        connection.close()
        for app in self._sockets.keys() - wanted.keys():
            self._sockets.pop(app).close()
        for app, names in wanted.items():
            if time.monotonic() - self._failed_at.get(app, -math.inf) >= _AFTER_A_FAILURE_SECONDS:
                _record(names, self._keep_open(app))

    def close(self) -> None:
        while self._sockets:
            self._sockets.popitem()[1].close()

    def _keep_open(self, app: tuple[str, str]) -> str:
        adapter = _adapter()
        if app not in self._sockets:
            self._sockets[app] = adapter.Socket(*app, _handler())
        try:
            self._sockets[app].keep_open()
        except adapter.SlackFailed as error:
            self._failed_at[app] = time.monotonic()
            return f"Its buttons do not work. {error}"
        return ""


def _handler() -> Callable[[Json], Json | None]:
    # Imported before the first click, which Slack gives only three seconds.
    return functools.partial(_handle, import_string(settings.SLACK["click"]))


def _handle(click: Callable[[Json], Json | None], payload: Json) -> Json | None:
    try:
        return click(payload)
    except Exception:
        logger.exception("A click in Slack could not be handled.")
        raise
    finally:
        connection.close()


def _record(names: list[str], error: str) -> None:
    if error:
        Destination.objects.bulk_create(
            [Destination(name) for name in names], ignore_conflicts=True
        )
    if (
        Destination.objects.filter(name__in=names)
        .exclude(socket_error=error)
        .update(socket_error=error)
    ):
        live_hints.shared_changed()


def _adapter() -> Any:
    """A process that has no Slack destination never imports the SDK."""
    return importlib.import_module("runs.adapters.slack")
