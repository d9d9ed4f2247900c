"""The sockets. Each authorizes, then relays one AG-UI event per frame."""

import asyncio
import json
import logging
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qs

from ag_ui.core import CustomEvent
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import Error

from approvals.actors import Permission
from approvals.errors import Refusal
from console.live import access
from console.live.hub import hub, wait
from console.live.stream import Stream
from runs import actions, events, journal

RECHECK_SECONDS = 15
ENTRIES_PER_READ = 500
SIGNED_OUT, TRY_AGAIN = 4401, 4503

logger = logging.getLogger(__name__)


class Relay(AsyncWebsocketConsumer):  # type: ignore[misc]
    _relaying: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        hub.start()
        try:
            await database_sync_to_async(self.authorize)()
        except (Refusal, Error):
            await self.close()
            return
        self._checked_at = time.monotonic()
        self._relaying = asyncio.create_task(self._relay_until_refused())

    async def disconnect(self, code: int) -> None:
        if self._relaying:
            self._relaying.cancel()

    def authorize(self) -> None:
        self.actor = access.actor_of(self.scope)

    async def relay(self) -> None:
        """Subscribes, accepts the socket, and then sends for as long as it is open."""
        raise NotImplementedError

    async def send_events(self, sending: Iterable[events.Event]) -> None:
        for event in sending:
            await self.send(json.dumps(event, ensure_ascii=False))

    async def rest(self, woken: asyncio.Event) -> None:
        await wait(woken, RECHECK_SECONDS)
        if time.monotonic() - self._checked_at >= RECHECK_SECONDS:
            self._checked_at = time.monotonic()
            self.actor = await database_sync_to_async(access.actor_of)(self.scope)

    async def _relay_until_refused(self) -> None:
        try:
            await self.relay()
        except Refusal:
            await self.close(SIGNED_OUT)
        except Exception as error:
            if not isinstance(error, Error):
                logger.exception("A socket failed.")
            await self.close(TRY_AGAIN)


class RunConsumer(Relay):
    def authorize(self) -> None:
        super().authorize()
        self.run = actions.run_get(self.actor, self.scope["url_route"]["kwargs"]["run_id"])
        query = parse_qs(self.scope["query_string"].decode("latin-1"))
        after = events.Cursor.parse(query.get("after", [""])[0])
        projection = events.Projection.after(self.run.id, min(after.seq - 1, self.run.seq))
        self.stream = Stream(projection, after)

    async def relay(self) -> None:
        woken, projection = asyncio.Event(), self.stream.projection
        with hub.watching(self.run, woken) as watch:
            await self.accept()
            while True:
                records = watch.after(projection.seq)
                if records is None:
                    read = database_sync_to_async(journal.read)
                    records = await read(self.run.id, after=projection.seq, limit=ENTRIES_PER_READ)
                for record in records:
                    await self.send_events(self.stream.of_entry(record))
                if not records:
                    await self.send_events(
                        self.stream.of_writing(hub.writing.get(str(self.run.id)))
                    )
                    await self.rest(woken)


class FeedConsumer(Relay):
    async def relay(self) -> None:
        with hub.feeding() as feed:
            await self.accept()
            while True:
                await self.rest(feed.woken)
                rows, feed.changed = feed.changed.values(), {}
                await self.send_events(_changed(row) for row in rows if self._may_see(row))
                if feed.missed:
                    feed.missed = False
                    await self.send_events([_custom("loopwarden.resync", {})])

    def _may_see(self, row: dict[str, Any]) -> bool:
        return self.actor.may(Permission.SEE_ALL) or row["started_by"] == self.actor.name


class NoSuchSocket(AsyncWebsocketConsumer):  # type: ignore[misc]
    async def connect(self) -> None:
        await self.close()


def _changed(row: dict[str, Any]) -> events.Event:
    value = {"run": str(row["id"])} | {name: row[name] for name in ("agent", "state", "reason")}
    return _custom("loopwarden.run_changed", value)


def _custom(name: str, value: dict[str, Any]) -> events.Event:
    return events.wire(CustomEvent(name=name, value=value))
