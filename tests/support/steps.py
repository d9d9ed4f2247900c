"""What a scripted model can do when it is asked. Tests import these from `servers`."""

import threading
from dataclasses import dataclass, field

from console.demo.messages_wire import Turn, text, tool_use


class Gate:
    """Holds a request until the test opens it."""

    def __init__(self):
        self.reached, self._opened = threading.Event(), threading.Event()

    def hold(self):
        self.reached.set()
        self._opened.wait(60)

    def wait(self):
        assert self.reached.wait(40), "Nothing reached the gate."

    def open(self):
        self._opened.set()


def calls(*proposed, saying=None):
    blocks = [tool_use(name, arguments) for name, arguments in proposed]
    return Turn([text(saying), *blocks] if saying else blocks)


def says(words):
    return Turn([text(words)])


@dataclass
class Refuses:
    status: int
    kind: str = "api_error"
    message: str = "Something went wrong"
    headers: dict = field(default_factory=dict)
    details: dict | None = None


@dataclass
class Edited:
    """A turn whose events pass through `edit`. It may yield a Gate, bytes, or "hang up".

    On every protocol these are the events of the Messages API, which are translated afterwards.
    """

    turn: Turn
    edit: object


@dataclass
class Rewritten:
    """Like `Edited`, but `edit` gets the chunks of Chat Completions or the events of Responses."""

    turn: Turn | Edited
    edit: object


@dataclass
class Sends:
    """An answer that is not a stream."""

    status: int
    body: object


def asks_for_a_summary(body):
    return "is about to be shortened" in str(body["messages"][-1])


def paused(turn, gate, after=4):
    return Edited(turn, lambda events: [*events[:after], gate, *events[after:]])


def send_stream(handler, pieces, encode):
    handler.begin_stream()
    for piece in pieces:
        if isinstance(piece, Gate):
            piece.hold()
        elif piece == "hang up":
            return handler.hang_up()
        else:
            handler.stream(piece if isinstance(piece, bytes) else encode(piece))
    return handler.stream(b"")
