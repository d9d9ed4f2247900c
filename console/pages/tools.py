"""Every tool and whether it can be used, with the changes that wait for an admin."""

import difflib
import json
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor, Permission
from console.pages.access import WRITE, done, page, posted
from runs.config import catalog, pins
from runs.config.server import ServerConfig, tool_name
from runs.config.tool import ToolOptions
from runs.models import Pin, Server

_MARKS = {"-": "del", "+": "ins", " ": ""}


@dataclass(frozen=True)
class PinView:
    pin: Pin
    name: str
    options: ToolOptions
    is_on: bool

    @property
    def doubt(self) -> str:
        return pins.doubt_about(self.pin.pinned, self.options)

    @property
    def digest(self) -> str:
        return pins.digest_of(self.pin.change)

    @property
    def difference(self) -> list[tuple[str, str]]:
        """Each line with its tag. None is left out: an admin accepts the whole definition."""
        before, after = _lines(self.pin.pinned), _lines(self.pin.change)
        lines = list(difflib.unified_diff(before, after, n=len(before) + len(after)))[3:]
        return [(_MARKS[line[0]], f"{line[0]} {line[1:]}") for line in lines]


@dataclass(frozen=True)
class ServerView:
    row: Server
    config: ServerConfig

    @property
    def tools(self) -> list[PinView]:
        listed = self.config.tools
        return [
            PinView(
                pin,
                tool_name(self.row.name, pin.name),
                listed[pin.name],
                self.config.enabled and listed[pin.name].enabled,
            )
            for pin in sorted(
                self.row.pins.all(), key=lambda p: (not p.change_json, not p.problem, p.name)
            )
            if pin.name in listed
        ]

    @property
    def unlisted(self) -> list[tuple[str, str]]:
        offered = self.row.offered.items()
        return [
            (n, tool.get("description", "")) for n, tool in offered if n not in self.config.tools
        ]


@page(Permission.CONFIGURE)
def tool_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    document = catalog.current().document
    rows = (
        Server.objects.filter(name__in=document.servers).order_by("name").prefetch_related("pins")
    )
    servers = [ServerView(row, document.servers[row.name]) for row in rows]
    servers.sort(key=lambda server: not any(pin.change_json for pin in server.row.pins.all()))
    return render(request, "tools/page.html", {"servers": servers, "tools": document.tools})


@page(Permission.CONFIGURE, WRITE)
def change_accept(request: HttpRequest, actor: Actor, pin_id: int) -> HttpResponse:
    pins.change_accept(actor, pin_id, posted(request, "digest"))
    return done()


@page(Permission.CONFIGURE, WRITE)
def server_recheck(request: HttpRequest, actor: Actor, server: str) -> HttpResponse:
    pins.server_recheck(actor, server)
    return done()


def _lines(definition: dict[str, Any]) -> list[str]:
    shown = {key: value for key, value in definition.items() if key != pins.AS_SENT}
    return json.dumps(shown, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
