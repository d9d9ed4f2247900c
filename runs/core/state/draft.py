"""Entries on their way into a journal, and the state that they lead to."""

from collections.abc import Callable
from typing import Any

from approvals.request_kinds import RequestKind
from runs.core.format import entries as e
from runs.core.format.budget import Shortfall, describe
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state import audit_lines, bookings, tallies
from runs.core.state.call_state import Call
from runs.core.state.fold import fold
from runs.core.state.run_state import State
from runs.core.values import jsontext


class Draft:
    """New entries for one journal, each folded into `state` as it is added. It stores nothing."""

    def __init__(self, state: State, clock: Callable[[], int], new_id: Callable[[], str]) -> None:
        self.state = state
        self.new_id = new_id
        self.records: list[e.Record] = []
        # Large outputs that the records refer to, by digest.
        self.outputs: dict[str, str] = {}
        # What the records take from, or give back to, the limits that runs share.
        self.bookings: list[bookings.Booking] = []
        self.tallies: tallies.Tallies = {}
        self.audit_lines: list[audit_lines.AuditLine] = []
        self._clock = clock

    def now(self) -> int:
        """Return the time, never earlier than the last entry, whichever clock wrote that entry."""
        return max(self._clock(), self.state.at)

    def add(self, entry: e.Entry, at: int | None = None) -> None:
        """Fold an entry into the state, and collect its bookings, tallies and audit line."""
        before, self.state = self.state, fold(self.state, at or self.now(), entry)
        self.bookings += bookings.of(before, entry)
        tallies.add(self.tallies, before, self.state, entry)
        if line := audit_lines.of(before, self.state.at, entry):
            self.audit_lines.append(line)
        self.records.append(e.Record(self.state.seq, self.state.at, entry))

    def keep(self, text: str) -> str:
        """Hold a large text to be stored beside the entries, and return its digest."""
        digest = jsontext.digest(text)
        self.outputs[digest] = text
        return digest

    def propose(self, tool: str, arguments: str, **origin: Any) -> e.CallProposed:
        """Return the entry for a new call, without adding it to the draft.

        The call's id is short, and unique within the run.
        """
        call_id = ("" if "tool_use_id" in origin else e.OURS) + self.new_id()[-12:]
        return e.CallProposed(
            call=call_id, tool=tool, arguments=arguments, key=self.new_id(), **origin
        )

    def resolve(self, call: Call, resolution: e.Resolution, text: str) -> None:
        """End a call without a receipt. `text` is what the model reads."""
        self.add(e.CallResolved(call=call.id, resolution=resolution, text=text))

    def ask(
        self,
        kind: RequestKind,
        summary: str,
        *,
        call: Call | None = None,
        expires_at: int | None = None,
        **facts: Any,
    ) -> None:
        """Open a request for people. `facts` are what its card shows."""
        request = self.new_id()
        shown = jsontext.dumps([request, kind, summary, call and call.admitted.digest, facts])
        self.add(
            e.RequestOpened(
                request=request,
                request_kind=kind,
                summary=summary,
                digest=call.admitted.digest
                if call and kind == "approval"
                else jsontext.digest(shown),
                call=call.id if call else None,
                expires_at=expires_at,
                facts=facts,
            )
        )

    def withdraw(self, request: e.OpenRequest | None, why: str) -> None:
        """Close a request undecided, if there is one."""
        if request:
            self.add(e.RequestClosed(request=request.id, state="withdrawn", why=why))

    def stop(
        self, status: Status, reason: Reason, detail: str, blocked: e.Blocked | None = None
    ) -> None:
        outcome = self.state.outcome
        self.add(
            e.RunStopped(
                status=status,
                reason=reason,
                detail=detail,
                requests=self.state.requests,
                result=outcome.result if outcome and status is Status.SUCCEEDED else None,
                blocked=blocked,
            )
        )

    def get_stuck(self, detail: str) -> None:
        """Stop the run, and ask a person whether it should continue."""
        if self.state.setup.replays:
            return self.stop(Status.FAILED, Reason.STUCK, detail)
        self.ask(RequestKind.STUCK, detail)
        return self.stop(Status.NEEDS_HUMAN, Reason.STUCK, detail)

    def exhaust(self, shortfall: Shortfall) -> None:
        """Stop the run as exhausted, and ask a person for more. In a backtest, it fails."""
        status = Status.FAILED if self.state.setup.replays else Status.EXHAUSTED
        self.stop(status, Reason(shortfall.dimension), self.ask_for_more(shortfall))

    def ask_for_more(self, shortfall: Shortfall) -> str:
        """Open a request for more budget, and return a sentence that says what is lacking."""
        name, budget = shortfall.dimension, self.state.account.budget[shortfall.dimension]
        left = max(0, self.state.left[name])
        detail = f"The budget of {describe(name, budget)} is used up."
        if left:
            detail = (
                f"The next move could take {describe(name, shortfall.needed)}, and the budget "
                f"of {describe(name, budget)} has {describe(name, left)} left."
            )
        lacking = shortfall.needed - self.state.left[name]
        if not self.state.setup.replays:
            self.ask(RequestKind.BUDGET, detail, dimension=name, lacking=str(lacking))
        return detail
