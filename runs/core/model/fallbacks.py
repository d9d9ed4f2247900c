"""Which of an agent's models a step may go to, and when one is given up for the next."""

from collections.abc import Sequence
from dataclasses import replace

from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.state.fold_model import EVERY_FALLBACK
from runs.core.state.run_state import State

# A refusal is not here, nor a refused request, which may be one: another model must not be asked
# for what the first would not do.
_PASSED_OVER = (
    Reason.MODEL_UNAVAILABLE,
    Reason.MODEL_UNREACHABLE,
    Reason.MODEL_TIMEOUT,
    Reason.PROVIDER_BILLING,
    Reason.UNUSABLE_REPLY,
)
# In the agent's own model these stop the run, so that someone mends them. In a fallback they must
# not end a run that could have waited for its own model.
_UNFIT = (
    Reason.NO_API_KEY,
    Reason.BAD_API_KEY,
    Reason.UNKNOWN_MODEL,
    Reason.CONTEXT_WINDOW,
    Reason.MAX_TOKENS,
)


def remaining(state: State, fallback: Sequence[str]) -> list[str]:
    """Return the models that this step may still go to, in order. The agent's own is ""."""
    given_up = state.troubles.models_given_up
    names = () if EVERY_FALLBACK in given_up else fallback
    return [name for name in ("", *names) if name not in given_up] or [""]


def with_next_model(
    state: State, fallback: Sequence[str], report: list[e.Entry], now: int
) -> list[e.Entry]:
    """Return an attempt's report, changed to go on with another model if it would end the run."""
    failure, used = report[0], state.conversation.fallback
    if not isinstance(failure, e.ModelFailed) or failure.retry_at is not None:
        return report
    others = set(remaining(state, fallback)) - {used}
    if failure.cause == Reason.REQUEST_REFUSED:
        # Only the agent's own model is still asked, as it would have been without any fallback.
        others &= {""}
    elif failure.cause not in _PASSED_OVER + _UNFIT * bool(used):
        return report
    if not others:
        return report
    detail = f"{failure.detail} The run goes on with another model."
    return [replace(failure, detail=detail, retry_at=now, falls_back=True), *report[1:]]
