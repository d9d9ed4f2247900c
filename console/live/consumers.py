"""The sockets. Each authorizes, then relays one AG-UI event per frame."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qs

from ag_ui.core import CustomEvent
from autobahn.exception import Disconnected
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import Error

from approvals.errors import Refusal
from console.accounts.page_access import ANYONE, SIGNED_IN
from console.live.access import actor_of
from console.live.hub import hub, wait
from console.live.stream import Stream, frame
from runs import access, journal
from runs.agui import events
from runs.models import Run
from runs.visibility import Viewer

RECHECK_SECONDS = 15
ENTRIES_PER_READ = 500
SIGNED_OUT, TRY_AGAIN = 4401, 4503

logger = logging.getLogger(__name__)


class Relay(AsyncWebsocketConsumer):  # type: ignore[misc]
    """A socket that sends events for as long as its user is still authorized."""

    access = SIGNED_IN
    _relaying: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        hub.start()
        self._epoch = hub.access_epoch
        try:
            await database_sync_to_async(self.authorize)()
            await database_sync_to_async(self.prepare)()
        except (Refusal, Error):
            await self.close()
            return
        # Stagger the rechecks, or sockets that open together after a restart all recheck at once.
        self._checked_at = time.monotonic() - random.uniform(0, RECHECK_SECONDS)
        self._relaying = asyncio.create_task(self._relay_until_refused())

    async def disconnect(self, code: int) -> None:
        if self._relaying:
            self._relaying.cancel()

    def authorize(self) -> None:
        """Find the socket's actor, or raise a `Refusal`.

        Called again now and then, and whenever a user, a token or the configuration changes.
        """
        self.actor = actor_of(self.scope)
        self.viewer = Viewer(self.actor)

    def prepare(self) -> None:
        """Do a subclass's database work, once, before the socket is accepted."""

    async def relay(self) -> None:
        """Subscribe, accept the socket, and then send for as long as it is open."""
        raise NotImplementedError

    async def send_events(self, sending: Iterable[events.Event]) -> None:
        for event in sending:
            await self.send(frame(event))

    async def rest(self, woken: asyncio.Event) -> None:
        """Wait for news or for the next recheck of access, and then `reauthorize`."""
        await wait(woken, self._checked_at + RECHECK_SECONDS - time.monotonic())
        await self.reauthorize()

    async def reauthorize(self) -> None:
        """Authorize again if a recheck is due, or someone's access may have changed."""
        is_due = time.monotonic() - self._checked_at >= RECHECK_SECONDS
        if is_due or self._epoch != hub.access_epoch:
            self._checked_at, self._epoch = time.monotonic(), hub.access_epoch
            await database_sync_to_async(self.authorize)()

    async def _relay_until_refused(self) -> None:
        try:
            await self.relay()
        except Refusal:
            await self.close(SIGNED_OUT)
        except Exception as error:
            if not isinstance(error, Error | Disconnected):
                logger.exception("A socket failed.")
            await self.close(TRY_AGAIN)


class RunConsumer(Relay):
    """A socket with one run's events, from the cursor in `?after=` on."""

    run: Run

    def authorize(self) -> None:
        super().authorize()
        # A run's agent and starter never change, so a recheck need not read the run again.
        if not (self._relaying and self.viewer.may_see_run(self.run.agent, self.run.started_by)):
            self.run = access.run_get(self.actor, self.scope["url_route"]["kwargs"]["run_id"])

    def prepare(self) -> None:
        query = parse_qs(self.scope["query_string"].decode("latin-1"))
        after = events.Cursor.parse(query.get("after", [""])[0])
        projection = events.Projection.after(self.run.id, min(after.seq - 1, self.run.seq))
        self.stream = Stream(projection, after)

    async def relay(self) -> None:
        woken = asyncio.Event()
        with hub.watching(self.run, woken) as watch:
            await self.accept()
            while True:
                await self.reauthorize()
                records = watch.after(seq := self.stream.projection.seq)
                if records is None:
                    read = database_sync_to_async(journal.read)
                    records = await read(self.run.id, after=seq, limit=ENTRIES_PER_READ)
                for record in records:
                    for text in self.stream.frames_of(record, watch):
                        await self.send(text)
                if not records:
                    await self.send_events(
                        self.stream.of_writing(hub.writing.get(str(self.run.id)))
                    )
                    await self.rest(woken)


class FeedConsumer(Relay):
    """A socket that reports each change to any run that its user may see."""

    async def relay(self) -> None:
        with hub.feeding() as feed:
            await self.accept()
            while True:
                before = self.actor, self.viewer.hidden_agents
                await self.rest(feed.woken)
                # If the user's access has changed, their open pages must be loaded again.
                feed.missed |= before != (self.actor, self.viewer.hidden_agents)
                rows, feed.changed = feed.changed.values(), {}
                await self.send_events(_changed(row) for row in rows if self._may_see(row))
                if feed.missed:
                    feed.missed = False
                    await self.send_events([_custom("loopwarden.resync", {})])

    def _may_see(self, row: dict[str, Any]) -> bool:
        return self.viewer.may_see_run(row["agent"], row["started_by"])


class NoSuchSocket(AsyncWebsocketConsumer):  # type: ignore[misc]
    """Refuses a socket at any other path."""

    access = ANYONE

    async def connect(self) -> None:
        await self.close()


def _changed(row: dict[str, Any]) -> events.Event:
    value = {"run": str(row["id"])} | {name: row[name] for name in ("agent", "state", "reason")}
    return _custom("loopwarden.run_changed", value)


def _custom(name: str, value: dict[str, Any]) -> events.Event:
    return events.wire(CustomEvent(name=name, value=value))
