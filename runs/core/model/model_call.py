"""Reserving a model call, and judging what came back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from runs.core.conversation.builtin_tools import FINISH, unwrapped
from runs.core.conversation.transcript import MARGIN_TOKENS, Message, Transcript
from runs.core.format import entries as e
from runs.core.format.budget import (
    FAST_FACTOR,
    REGIONAL_FACTOR,
    USEFUL_REPLY_TOKENS,
    Price,
    Reservation,
    Shortfall,
    Spend,
    Usage,
    dollars,
    reserve_reply,
)
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.model import compaction, replies
from runs.core.model.replies import NoReply as NoReply
from runs.core.model.replies import Reply as Reply
from runs.core.state.draft import Draft
from runs.core.state.run_state import State
from runs.core.values import jsontext
from runs.core.values.retries import Backoff
from runs.core.values.sentences import because

# A reply that cannot be used is paid for, so it gets fewer tries than a refused request.
UNUSABLE_REPLIES = 3
# Each overflow is answered with a compaction, from half as much of the conversation as the last.
OVERFLOWS = 6
# Format 1 forbade tools in every summary, and sent `effort` and `thinking` by an older table.
REQUEST_FORMAT = 2


@dataclass(frozen=True, slots=True)
class Terms:
    """What the model's configuration says about one call."""

    model: str
    model_version: str
    price: Price
    max_tokens: int
    timeout_seconds: Decimal
    backoff: Backoff
    window: compaction.Window
    api: str = "messages"
    provider: str = ""
    # The model's name in the configuration, if it stands in for the agent's own.
    fallback: str = ""
    # False for a fallback that is not sent the conversation's files.
    is_sent_files: bool = True
    # What files can fill when nobody counts them, if that is more than `window`.
    widest_window: int = 0

    @property
    def reader(self) -> e.Reader:
        return e.Reader(self.model, self.api, self.fallback)


@dataclass(frozen=True, slots=True)
class PoolBalance:
    """What is left in a cost pool, and how a run that it cannot cover is stopped."""

    share: e.Share
    left: Decimal
    blocked_on: str
    detail: str


@dataclass(frozen=True, slots=True)
class PoolShortfall:
    """A pool's refusal to cover a model call."""

    detail: str
    blocked: e.Blocked


def reserve(
    draft: Draft, transcript: Transcript, terms: Terms, pools: Sequence[PoolBalance] = ()
) -> e.ModelCalled | None:
    """Add the next model call to the draft, a summary if one is due, or else stop the run."""
    state, model, window = draft.state, terms.reader, terms.window
    if detail := compaction.does_not_fit(state, transcript, model, window):
        draft.get_stuck(detail)
        return None
    is_summary, trimmed_to = compaction.is_due(state, transcript, model, window), 0
    if is_summary:
        trimmed_to = compaction.trim_for_summary(state, transcript, model, window)
        wanted, needed = min(terms.max_tokens, window.summary_tokens), 0
        if trimmed_to:
            outline = compaction.summary_messages(transcript, trimmed_to, compaction.NO_TOOLS)
            bound = transcript.prompt_bytes + jsontext.size(outline) + MARGIN_TOKENS
        else:
            bound = transcript.bound(model) + compaction.INSTRUCTION_TOKENS
            wanted = min(wanted, compaction.room_for_summary(transcript, model, window))
    else:
        bound, wanted = transcript.bound(model), _longest_reply(transcript, terms)
        needed = state.troubles.model_failure.needs_tokens if state.troubles.model_failure else 0

    if terms.is_sent_files and transcript.has_uncounted_files(model) and not trimmed_to:
        # A PDF's or an image's bytes say nothing about its tokens, so assume the whole window.
        bound = max(bound, window.tokens, terms.widest_window)

    least = min(wanted, max(needed, USEFUL_REPLY_TOKENS))
    price = terms.price.times(FAST_FACTOR) if transcript.was_served_fast else terms.price
    sizes = {"prompt_bound": bound, "wanted": wanted, "least": least}
    if not (reservation := fit_or_stop(draft, price, pools, **sizes)):
        return None
    return book(
        draft,
        terms,
        reservation,
        pools,
        is_summary=is_summary,
        trimmed_to=trimmed_to,
        forbids_tools=is_summary and transcript.dodged_summary,
        request_format=REQUEST_FORMAT,
    )


def fit_or_stop(
    draft: Draft, price: Price, pools: Sequence[PoolBalance], **sizes: int
) -> Reservation | None:
    """Return a reservation as `fit` does, or else stop the run for what is lacking."""
    reservation = fit(draft.state, price, pools, **sizes)
    if isinstance(reservation, Shortfall):
        draft.exhaust(reservation)
    elif isinstance(reservation, PoolShortfall):
        draft.stop(Status.EXHAUSTED, Reason.POOL, reservation.detail, reservation.blocked)
    else:
        return reservation
    return None


def fit(
    state: State, price: Price, pools: Sequence[PoolBalance], **sizes: int
) -> Reservation | Shortfall | PoolShortfall:
    """Return a reservation that fits the run's budget and its emptiest pool, or what is lacking."""
    price = price.times(REGIONAL_FACTOR)
    reservation = reserve_reply(state.left, price, **sizes)
    pool = min(pools, key=lambda room: room.left, default=None)
    if isinstance(reservation, Shortfall) or not (pool and reservation.amount.cost):
        return reservation
    left = replace(state.left, cost=min(state.left.cost, pool.left))
    if isinstance(reservation := reserve_reply(left, price, **sizes), Reservation):
        return reservation
    blocked, detail = e.Blocked(pool.blocked_on, Decimal(reservation.needed)), pool.detail
    if blocked.needs > pool.share.limit:
        needs = f"The next model call must reserve {dollars(blocked.needs)}"
        detail = f"{needs}, more than all of the pool {pool.share.pool}. Raise its limit."
    return PoolShortfall(detail, blocked)


def book(
    draft: Draft, terms: Terms, reservation: Reservation, pools: Sequence[PoolBalance], **more: Any
) -> e.ModelCalled:
    """Add the entry for a model call with this reservation to the draft, and return it."""
    state, now, cost = draft.state, draft.now(), reservation.amount.cost
    called = e.ModelCalled(
        attempt=draft.new_id(),
        step=max(state.account.spent.steps, state.caller.last_relayed_step) + 1,
        model=terms.model,
        model_version=terms.model_version,
        max_tokens=reservation.max_tokens,
        reserved=reservation.amount,
        deadline=now + int(min(terms.timeout_seconds, state.left.seconds) * 1000),
        shares=tuple(replace(room.share, amount=cost) for room in pools if cost),
        api=terms.api,
        provider=terms.provider,
        fallback=terms.fallback,
        **more,
    )
    draft.add(called, at=now)
    return called


def messages_of(transcript: Transcript, called: e.ModelCalled) -> list[Message]:
    """Return the messages that a model call sends. The transcript must end with `called`."""
    if called.is_summary:
        also = "" if forbids_tools(called) else compaction.NO_TOOLS
        return compaction.summary_messages(transcript, called.trimmed_to, also)
    return transcript.messages


def forbids_tools(called: e.ModelCalled) -> bool:
    """Whether a model call's request forbids tools, as that of every summary did in format 1."""
    return called.forbids_tools or (called.is_summary and called.request_format == 1)


def _longest_reply(transcript: Transcript, terms: Terms) -> int:
    return min(terms.max_tokens, terms.window.tokens - transcript.estimate(terms.reader))


def estimate(called: e.ModelCalled) -> Spend:
    """Return what a model call of unknown usage is charged: its reservation, without the step."""
    return replace(called.reserved, steps=0)


def charge(called: e.ModelCalled, price: Price, answer: Reply | NoReply) -> tuple[Spend, bool]:
    """Return what an attempt costs, and whether that is an estimate."""
    if isinstance(answer, Reply) and answer.usage:
        return price.charge(answer.usage), False
    if isinstance(answer, NoReply) and not answer.began:
        return e.NOTHING, False
    usage = answer.reported
    if isinstance(answer, NoReply) and (streamed := answer.streamed_bytes) is not None:
        usage = usage.at_least(Usage(output=min(streamed, called.max_tokens)))
        if streamed and not usage.prompt:
            # The provider read the prompt, but would have counted it only at the end.
            bound, is_dearer = (
                called.reserved.tokens - called.max_tokens,
                price.cache_write > price.input,
            )
            usage = usage.at_least(Usage(cache_write=bound) if is_dearer else Usage(input=bound))
        return price.charge(usage), usage.prompt > 0
    # Nobody knows how long the model went on writing, so charge at least the reservation.
    shown, reserved = price.charge(usage), estimate(called)
    tokens, cost = max(shown.tokens, reserved.tokens), max(shown.cost, reserved.cost)
    return replace(reserved, tokens=tokens, cost=cost), True


def judge(
    draft: Draft, called: e.ModelCalled, terms: Terms, answer: Reply | NoReply, jitter: float
) -> list[e.Entry]:
    """Return the entries that report an attempt: how it ended, then whatever follows from that."""
    failures = draft.state.troubles.model_failures + 1
    charged, estimated = charge(called, terms.price, answer)

    def failed(cause: Reason, detail: str, tries: int, wait: int) -> e.ModelFailed:
        if failures < tries:
            detail = f"{detail} That was attempt {failures} of {tries}."
        elif tries > 1:
            detail = f"{detail} Gave up after {failures} attempts."
        return e.ModelFailed(
            attempt=called.attempt,
            cause=cause,
            detail=detail,
            charged=charged,
            estimated=estimated,
            retry_at=draft.now() + wait if failures < tries else None,
        )

    if isinstance(answer, NoReply):
        if answer.in_outage:
            failure = failed(answer.cause, answer.detail, 1, 0)
            return [replace(failure, retry_at=draft.now(), in_outage=True)]
        if answer.cause == Reason.CONTEXT_WINDOW:
            return [failed(answer.cause, answer.detail, OVERFLOWS, 0)]
        wait = terms.backoff.delay(failures, jitter, answer.retry_after)
        tries = terms.backoff.attempts if answer.transient else 1
        tries = UNUSABLE_REPLIES if answer.cause == Reason.UNUSABLE_REPLY else tries
        return [failed(answer.cause, answer.detail, tries, wait)]

    match _real_stop_reason(called, answer):
        case "refusal":
            detail = f"The model refused to go on{because(answer.stop_details)}"
            return [failed(Reason.REFUSAL, detail, 1, 0)]
        case "model_context_window_exceeded":
            return [
                failed(Reason.CONTEXT_WINDOW, "The model's context window is full.", OVERFLOWS, 0)
            ]
        case "end_turn" | "stop_sequence" | "max_tokens" if called.is_summary and replies.is_text(
            answer
        ):
            text, usage = replies.text_of(answer), answer.usage
            return [
                e.SummaryWritten(attempt=called.attempt, text=text, charged=charged, usage=usage)
            ]
        case _ if called.is_summary:
            tries = (
                UNUSABLE_REPLIES if forbids_tools(called) else max(UNUSABLE_REPLIES, failures + 1)
            )
            return [failed(Reason.UNUSABLE_REPLY, "The model wrote no summary.", tries, 0)]
        case "max_tokens":
            cut = f"The reply was cut off at {called.max_tokens:,} tokens, so none of it ran."
            if called.max_tokens < terms.max_tokens:
                # The budget cut the reply short. The next try is longer, or the run is exhausted.
                failure = failed(Reason.MAX_TOKENS, cut, terms.backoff.attempts, 0)
                return [replace(failure, needs_tokens=2 * called.max_tokens)]
            advice = e.ModelTold(text=f"{cut} Write a shorter one, or work in smaller steps.")
            return [failed(Reason.MAX_TOKENS, cut, UNUSABLE_REPLIES, 0), advice]
    if flaw := replies.flaw_in(answer):
        wait = terms.backoff.delay(failures, jitter)
        failure = failed(
            Reason.UNUSABLE_REPLY, f"The model's reply {flaw}.", UNUSABLE_REPLIES, wait
        )
        advice = e.ModelTold(text=f"Your last reply {flaw} and was dropped. Call a tool or answer.")
        return [failure, advice]

    replied = e.ModelReplied(
        attempt=called.attempt,
        content=answer.content,
        stop_reason=answer.stop_reason or "",
        charged=charged,
        usage=answer.usage,
    )
    return [replied, *_proposed_calls(draft, answer)]


def _real_stop_reason(called: e.ModelCalled, reply: Reply) -> str | None:
    if replies.ran_out_in_a_call(reply, called.max_tokens, called.api):
        return "max_tokens"
    # OpenAI's protocols have no ending for a full window. A summary that it cut short still serves.
    may_hide_it = called.api != "messages" and not called.is_summary
    if may_hide_it and replies.ran_out_early(reply, called.max_tokens):
        return "model_context_window_exceeded"
    return reply.stop_reason


def _proposed_calls(draft: Draft, reply: Reply) -> list[e.Entry]:
    if reply.stop_reason in ("end_turn", "stop_sequence") and not replies.calls_in(reply):
        # A plain final answer passes the same rules and checks as a call of `finish`.
        return [
            draft.propose(
                FINISH, jsontext.dumps({"outcome": "done", "output": replies.text_of(reply)})
            )
        ]
    return [
        draft.propose(*unwrapped(block["name"], reply.arguments[position]), tool_use_id=block["id"])
        for position, block in enumerate(reply.content)
        if block["type"] == "tool_use"
    ]
