"""How one attempt of a tool ended, in the same terms for every kind of tool."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from runs.core.format.workspaces import WorkspaceStep
from runs.core.values.fast_replace import replace
from runs.core.values.jsontext import clean_text

# The share of a call's time that a limit inside the call gets, so that the inner limit strikes
# first and can say what it stopped.
SHARE_OF_DEADLINE = 0.9


class Ending(Enum):
    """The four ways in which an attempt can end."""

    OK = auto()
    # A definite refusal. It goes to the model.
    ERROR = auto()
    # No answer, and the attempt certainly did nothing, so the call may be tried again.
    NOT_DONE = auto()
    # No answer that says whether the attempt acted.
    LOST = auto()


class NewFile(NamedTuple):
    """A file's name and content."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Response:
    """What an adapter reports about one attempt."""

    ending: Ending
    # What the service said. Rules and checks read this, never our words about it.
    body: str = ""
    # Our own sentence about what went wrong, for any ending but OK.
    words: str = ""
    # JSON that the service sent beside a different text.
    structured: str = ""
    files: tuple[NewFile, ...] = ()
    status: int | None = None
    # What is wrong with an answer that did arrive. It completes "The answer ...".
    flaw: str = ""
    is_partial: bool = False
    # The service itself said that there is nothing, so an empty body is no sign of trouble.
    may_be_empty: bool = False
    # An error that an effect may have met after doing some or all of its work.
    leaves_doubt: bool = False
    # The call never got its turn, so this does not count as one of its attempts.
    was_held_up: bool = False
    # The call was not sent, and trying again cannot help.
    is_final: bool = False
    # Shown to the model under the body.
    note: str = ""
    # Whether this counts against the service's breaker. None says nothing either way.
    is_services_fault: bool | None = False
    retry_after: float | None = None
    workspace: WorkspaceStep | None = None

    @property
    def is_receipt(self) -> bool:
        """Whether the service gave a definite answer, be it a success or an error."""
        return self.ending in (Ending.OK, Ending.ERROR)

    def redacted(self, redact: Callable[[str], str]) -> "Response":
        """Return this response with its texts made storable and cleared of secrets."""
        names = ("body", "words", "structured", "flaw", "note")
        texts = {name: redact(clean_text(getattr(self, name))) for name in names}
        return replace(self, **texts)  # type: ignore[arg-type]


def not_sent(why: str) -> Response:
    """Return the response for a call that was not sent, through no fault of the service."""
    return Response(Ending.NOT_DONE, words=why, is_services_fault=None)


def held_up(why: str) -> Response:
    """Return the response for a call that never got its turn, and so used no attempt."""
    return replace(not_sent(why), was_held_up=True)


def too_large(max_bytes: int) -> Response:
    """Return the response for a call that succeeded, but whose answer was too large to keep."""
    return Response(Ending.OK, flaw=f"is over {max_bytes:,} bytes, so it was dropped")


def unavailable(why: str, *, may_have_acted: bool = False) -> Response:
    """Return the response for a service that gave no answer. It counts against the breaker."""
    ending = Ending.LOST if may_have_acted else Ending.NOT_DONE
    return Response(ending, words=why, is_services_fault=True)


def timed_out(seconds: float, *, may_have_acted: bool) -> Response:
    return unavailable(no_answer_within(seconds), may_have_acted=may_have_acted)


def no_answer_within(seconds: float) -> str:
    return f"There was no complete answer within {seconds:.3g} seconds."


TOO_LATE = "The worker's lease or the call's deadline ran out before it was sent."
