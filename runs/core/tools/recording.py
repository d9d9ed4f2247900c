"""A past run's calls and messages, from which a backtest answers its model."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from runs.core.conversation.builtin_tools import ASK_HUMAN
from runs.core.format import entries as e
from runs.core.values import jsontext

# Endings that say what Loopwarden made of a call, and nothing about the world or its people.
_OUR_OWN = ("refused", "denied")
_NEVER_ANSWERED = ("cancelled", "expired")


@dataclass
class RecordedCall:
    run: str
    call: str
    tool: str
    arguments: str
    # How many effects its run had made when it ended.
    effects_before: int = 0
    summary: str = ""
    is_effect: bool = False
    # People's last word on it: approve, decline or revoke.
    verdict: str = ""
    ending: e.CallReceipt | e.CallResolved | None = None

    @property
    def name(self) -> str:
        return f"{self.run}/{self.call}"

    @property
    def resolution(self) -> str:
        """How it ended without a receipt, if it did."""
        return self.ending.resolution if isinstance(self.ending, e.CallResolved) else ""

    @property
    def was_refused(self) -> bool:
        return self.resolution in _OUR_OWN

    @property
    def is_an_attempted_effect(self) -> bool:
        """Whether it got past the rules, to be sent or to be put to a person."""
        return self.is_effect and self.resolution not in (*_OUR_OWN, "duplicate")


@dataclass(frozen=True)
class News:
    """What a run was told from outside, after so many of its steps."""

    entry: e.Entry
    steps: int
    ended_a_wait: bool


@dataclass
class Recording:
    calls: list[RecordedCall] = field(default_factory=list)
    news: list[News] = field(default_factory=list)
    # The notes that the model was first given of each memory.
    notes: dict[str, e.NotesRecalled] = field(default_factory=dict)

    def add(self, run: str, entries: Iterable[e.Entry]) -> None:
        """Add one run's whole journal."""
        calls: dict[str, RecordedCall] = {}
        steps, effects, waiting = 0, 0, ""
        for entry in entries:
            call = calls.get(getattr(entry, "call", None) or "")
            match entry:
                case e.CallProposed():
                    calls[entry.call] = RecordedCall(run, entry.call, entry.tool, entry.arguments)
                case e.CallEdited() if call:
                    call.arguments = entry.arguments
                case e.CallAdmitted() if call:
                    call.summary, call.is_effect = entry.summary, entry.effect in e.EFFECTS
                case e.RequestDecided(verdict="approve" | "decline" | "revoke") if call:
                    call.verdict = entry.verdict
                case e.CallSleeping():
                    waiting = entry.call
                case e.CallReceipt() | e.CallResolved() if call:
                    call.ending, call.effects_before = entry, effects
                    effects += call.is_effect and entry.went_well
                    waiting = "" if waiting == entry.call else waiting
                case e.ModelReplied():
                    steps += 1
                case e.NotesRecalled():
                    self.notes.setdefault(entry.memory, entry)
                case _ if is_news(entry):
                    self.news.append(News(entry, steps, bool(waiting)))
        self.calls += calls.values()

    def effect(self, tool: str, arguments: str, used: Collection[str]) -> RecordedCall | None:
        """Return the past effect that this one matches. Each is matched only once."""
        return next((c for c in self._same(tool, arguments) if c.name not in used), None)

    def read(
        self, tool: str, arguments: str, used: Collection[str], effects: int
    ) -> RecordedCall | None:
        """Return the past read whose answer best fits a run that has made so many `effects`.

        An answer from after a refund must not be given to a run that has not made it, if there is
        one from before. A read that was repeated gives its answers in order, and then its last.
        """
        same = self._same(tool, arguments)
        if not same:
            return None
        moments = {each.effects_before for each in same}
        moment = max((at for at in moments if at <= effects), default=min(moments))
        then = [each for each in same if each.effects_before == moment]
        return next((each for each in then if each.name not in used), then[-1])

    def next_question(self, used: Collection[str]) -> RecordedCall | None:
        """Return the first question that a person answered, and whose answer is not used yet."""
        asked = (c for c in self.calls if c.tool == ASK_HUMAN and c.resolution == "ok")
        return next((each for each in asked if each.name not in used), None)

    def _same(self, tool: str, arguments: str) -> list[RecordedCall]:
        wanted = jsontext.fingerprint(tool, arguments)
        return [
            each
            for each in self.calls
            if each.tool == tool and each.summary and each.ending
            if each.resolution not in (*_OUR_OWN, *_NEVER_ANSWERED)
            if jsontext.fingerprint(tool, each.arguments) == wanted
        ]


def is_news(entry: e.Entry) -> bool:
    """Whether an entry tells the model something that no move of its run brought about."""
    return isinstance(entry, e.EventArrived) or (
        isinstance(entry, e.ModelTold) and (bool(entry.by) or entry.pin)
    )
