"""Recording how an attempt ended, when the run may have moved on without it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from approvals.request_kinds import RequestKind
from runs.core.decide.interruptions import carry_on, drop_lookups, settle_if_it_arrived
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.model.model_call import estimate
from runs.core.state import bookings
from runs.core.state.draft import Draft

ModelResult = e.ModelReplied | e.SummaryWritten | e.JudgeReplied | e.ModelFailed
AttemptResult = ModelResult | e.CallReceipt | e.CallFailed | e.LateUsage | e.LateReceipt


@dataclass(frozen=True)
class Report:
    """An attempt's result, then the entries that follow from it if it is still in time."""

    entries: list[e.Entry]
    at: int

    @property
    def result(self) -> AttemptResult:
        assert isinstance(self.entries[0], AttemptResult)
        return self.entries[0]


def record(draft: Draft, report: Report, history: Callable[[], Iterable[e.Entry]]) -> None:
    """Add an attempt's result to the draft, as a late one if the run no longer waits for it.

    `history` reads the journal so far, which only a late result needs.
    """
    result = report.result
    if _in_flight(draft, result.attempt):
        # No worker goes on after what a web process records, so the run may have to be queued.
        is_from_a_caller = (
            draft.state.is_relayed(result.attempt)
            if isinstance(result, ModelResult)
            else isinstance(result, e.CallReceipt) and draft.state.call(result.call).is_for_caller
        )
        for entry in report.entries:
            draft.add(
                _in_light_of_earlier_attempts(draft, entry), at=max(report.at, draft.state.at)
            )
        if isinstance(result, e.CallFailed):
            settle_if_it_arrived(draft, result.call)
        elif is_from_a_caller:
            carry_on(draft, Reason.ANSWERED)
        return
    if isinstance(result, ModelResult):
        _late_usage(draft, result, history())
    elif isinstance(result, e.CallReceipt):
        _late_receipt(draft, result, list(history()))
    elif isinstance(result, e.CallFailed):
        draft.add(e.LateReceipt(call=result.call, attempt=result.attempt, text=result.detail))
    carry_on(draft, Reason.LATE_REPORT)


def _in_light_of_earlier_attempts(draft: Draft, entry: e.Entry) -> e.Entry:
    """Correct an error receipt if an earlier attempt of the call succeeded, or may have.

    A refusal speaks only for its own attempt.
    """
    if not isinstance(entry, e.CallReceipt) or entry.ok:
        return entry
    call = draft.state.call(entry.call)
    if call.attempts.late_success:
        return replace(
            entry, ok=True, text=call.attempts.late_success, output=None, structured=None
        )
    if call.attempts.doubts > 1:
        warning = "That answers a resend. The first answer was lost, so it may have happened."
        text = f"{entry.text}\n{warning} Check before you propose it again."
        return replace(entry, text=text, leaves_doubt=True)
    return entry


def _in_flight(draft: Draft, attempt: str) -> bool:
    state = draft.state
    if state.find_model_call(attempt):
        return True
    return any(call.attempts.latest == attempt and call.is_under_way for call in state.calls)


def _late_usage(draft: Draft, result: ModelResult, history: Iterable[e.Entry]) -> None:
    called = next(
        x for x in history if isinstance(x, e.ModelCalled) and x.attempt == result.attempt
    )
    draft.add(
        e.LateUsage(
            attempt=result.attempt,
            model=called.model,
            charged=result.charged,
            replaces=estimate(called),
            shares=called.shares,
        )
    )


def _late_receipt(draft: Draft, receipt: e.CallReceipt, history: list[e.Entry]) -> None:
    call = draft.state.find_call(receipt.call)
    # An error speaks only for its own attempt. A success of any attempt settles the call.
    settles = (
        call is not None
        and call.is_effect
        and not call.is_under_way
        and (receipt.ok or (call.attempts.latest == receipt.attempt and call.attempts.doubts <= 1))
    )
    if settles:
        draft.withdraw(draft.state.request_for(receipt.call), "The service's answer arrived.")
        drop_lookups(draft, receipt.call, "The service's answer arrived.")
        draft.add(receipt)
    else:
        shares, unique = _given_back(receipt.call, history) if receipt.ok else ((), None)
        draft.add(
            e.LateReceipt(
                call=receipt.call,
                attempt=receipt.attempt,
                text=receipt.text,
                ok=receipt.ok,
                output=receipt.structured or receipt.output,
                shares=shares,
                unique=unique,
            )
        )
    if contradiction := _contradiction(receipt, history):
        draft.ask(RequestKind.ALERT, contradiction, about=receipt.call, receipt=receipt.text)
        if not settles:
            draft.add(
                e.ModelTold(text=f"{contradiction} The service said: {receipt.text}", pin=True)
            )


def _given_back(call: str, history: list[e.Entry]) -> tuple[tuple[e.Share, ...], e.Unique | None]:
    """Return what an effect gave back when it ended as not having happened, unless rebooked."""
    shares: tuple[e.Share, ...] = ()
    unique, is_effect, was_released = None, False, False
    for entry in history:
        if getattr(entry, "call", None) != call:
            continue
        if isinstance(entry, e.CallAdmitted):
            is_effect = entry.effect != "read"
        elif isinstance(entry, e.CallSent):
            shares, unique = shares + entry.shares, entry.unique or unique
        elif isinstance(entry, e.CallReceipt | e.CallResolved):
            was_released = not bookings.may_have_acted(entry)
        elif isinstance(entry, e.LateReceipt) and entry.ok:
            was_released = False
    return (shares, unique) if is_effect and was_released else ((), None)


def _contradiction(receipt: e.CallReceipt, history: Iterable[e.Entry]) -> str | None:
    """Return a sentence if the receipt contradicts the first verdict given after its attempt."""
    summary, attempt_seen, resent = "", False, False
    verdict: tuple[str, bool] | None = None
    for entry in history:
        if getattr(entry, "call", None) != receipt.call:
            continue
        if isinstance(entry, e.CallAdmitted):
            summary = entry.summary
        elif isinstance(entry, e.CallSent):
            resent = attempt_seen
            attempt_seen = attempt_seen or entry.attempt == receipt.attempt
        elif attempt_seen and not verdict:
            verdict = _verdict(entry)
    if not verdict or verdict[1] == receipt.ok:
        return None
    if not receipt.ok:
        return f"{verdict[0]} said that “{summary}” happened, but the service refused it."
    again = "It was sent again, so it may have happened twice." if resent else "It was not resent."
    return f"{verdict[0]} said that “{summary}” did not happen, but it did. {again}"


def _verdict(entry: e.Entry) -> tuple[str, bool] | None:
    """Return who said whether an effect happened and what they said, if this entry says so."""
    match entry:
        case e.RequestDecided(verdict="happened" | "not_happened"):
            return entry.by, entry.verdict == "happened"
        case e.CallNotFound(look_again_at=None):
            return "A look-up", False
        case e.CallResolved(resolution="happened"):
            return "A look-up", True
    return None
