"""Judging a valid call: what exactly it would send, and why a person must approve that."""

from dataclasses import dataclass, field, replace
from typing import Any

from runs import journal
from runs.config.tool import Tool
from runs.core.conversation import builtin_tools
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools.rules import Then
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors import flow_questions, tool_kinds
from runs.doors.admission import rendering, rulings, shared_limits, undo_consent, validation
from runs.execution import fork_effects, voters
from runs.execution.context import RunContext


@dataclass(frozen=True)
class Admission:
    """The outcome of judging a call that was not refused."""

    entry: e.CallAdmitted
    # Why a person must approve the call, or None if nobody need.
    why: str | None
    # The effects of forks, origins and earlier turns that the call may repeat.
    related: list[dict[str, str]]

    def needs_approval(self, call: Call) -> bool:
        """Whether a person must still approve: no approval covers this request and its reasons."""
        has_it = self.entry.digest == call.approval.digest
        return bool(self.why) and not (
            has_it and {*self.entry.asks.values()} <= {*call.approval.asks}
        )


@dataclass
class _Asking:
    """The reasons for which a person must approve a call, as they are found."""

    asks: dict[str, str] = field(default_factory=dict)
    why: str = ""

    def also(self, name: str, version: str, why: str) -> None:
        """Add a reason. An approval covers the reason only while its `version` is the same."""
        self.asks[name] = version
        self.why = f"{why} {self.why}".strip()


def judge(
    run: RunContext,
    call: Call,
    tool: Tool | None,
    arguments: dict[str, Any],
    *,
    without_preview: bool = False,
) -> Admission:
    """Apply the rules and every other reason to ask, and write down the exact request."""
    if call.tool == builtin_tools.ASK_NODE:
        asked, why = flow_questions.judge(run, call)
        asking = _Asking(dict(asked.asks), why or "")
        _ask_if_votes_lapsed(call, asking)
        return Admission(replace(asked, asks=asking.asks), asking.why or None, related=[])
    effect: e.CallKind = tool.effect if tool and not tool.only_waits else "builtin"
    default: Then = "ask" if effect in e.EFFECTS else "allow"
    ruling = rulings.ruling_on(run, call, arguments, default, without_preview=without_preview)
    if run.state.setup.replays:
        return _in_a_backtest(run, call, tool, effect, arguments)

    asking = _Asking()
    if ruling.then == "ask":
        no_rule = "This tool changes something, and no rule allows this call."
        why = f"Stopped by the {ruling.why}." if ruling.rules else no_rule
        asking = _Asking(dict(ruling.rules), " ".join([why, *ruling.failed_allows[:3]]))
    if tool:
        shared_limits.shares_of(run, call)
    related = _ask_about_repeats(run, call, tool, asking)
    _ask_if_votes_lapsed(call, asking)
    asked_by = list(ruling.rules) if ruling.then == "ask" else []
    if (
        run.state.undo
        and not without_preview
        and (void := undo_consent.why_void(run, call, asked_by))
    ):
        asking.also(e.LAPSED, call.id, void)
    if call.approval.was_undecided:
        asking.also(e.RESTORED, call.id, "It was awaiting approval when the backup was taken.")
    # The event goes into the digest too, so that a card which does not show it approves nothing.
    event = [call.event] if call.event and effect in e.EFFECTS else []
    if event:
        since = "the flow started" if call.node else "the agent had decided on this"
        asking.also(e.EVENT, str(call.event), f"An event came in after {since}.")
    request = rendering.request_of(run, call, tool, arguments) if tool else {}
    if tool and (doubt := tool_kinds.kind_of(tool).why_ask(call, tool, request)):
        asking.also(e.REPEAT, f"{asking.asks.get(e.REPEAT, '')} {call.id}", doubt)
    if asking.why and call.lookups.preview:
        asking.asks[e.PREVIEW] = call.lookups.preview.watched
    admitted = e.CallAdmitted(
        call=call.id,
        tool_version=run.catalog.digests["tools", call.tool] if tool else "",
        effect=effect,
        summary=shorten(tool_kinds.kind_of(tool).headline(request, arguments) if tool else "", 300)
        or rendering.summary_of(
            call,
            tool,
            rendering.with_file_names(arguments, tool, request),
            is_a_try=run.state.is_a_try,
        ),
        request=request,
        digest=jsontext.digest(jsontext.dumps([call.tool, effect, arguments, request, *event])),
        asks=asking.asks,
        allowed_by=ruling.rules if ruling.then == "allow" else {},
    )
    return Admission(admitted, asking.why or None, related)


def _in_a_backtest(
    run: RunContext, call: Call, tool: Tool | None, effect: e.CallKind, arguments: dict[str, Any]
) -> Admission:
    """Admit a call that the rules do not deny. It has no request, and nobody is asked."""
    admitted = e.CallAdmitted(
        call=call.id,
        tool_version=run.catalog.digests["tools", call.tool] if tool else "",
        effect=effect,
        summary=rendering.summary_of(call, tool, arguments),
        request={},
        digest=jsontext.fingerprint(call.tool, call.arguments),
    )
    return Admission(admitted, None, related=[])


def _ask_if_votes_lapsed(call: Call, asking: _Asking) -> None:
    """Ask again if the votes that approved the call no longer count."""
    if call.approval.consent and (
        why := voters.why_void(call.approval.consent.request, is_needed=bool(asking.why))
    ):
        asking.also(e.LAPSED, call.approval.consent.request, why)


def _ask_about_repeats(
    run: RunContext, call: Call, tool: Tool | None, asking: _Asking
) -> list[dict[str, str]]:
    """Ask about a call that may repeat an effect, whatever the rules allow.

    Returns the effects of related runs that it may repeat.
    """
    is_effect, related = tool is not None and tool.effect in e.EFFECTS, []
    earlier = (
        shared_limits.unique_of(run, call, tool)[1]
        if tool and shared_limits.needs_unique(call, tool)
        else None
    )
    if earlier and earlier.repeat_allowed_by:
        asking.asks[e.REPEAT] = f"{earlier.run}/{earlier.call}"
        asking.why = (
            f"This repeats an effect of run {earlier.run}, sent on {earlier.sent_at:%Y-%m-%d}; "
            f"{earlier.repeat_allowed_by} allowed one repeat. "
            + shorten(shared_limits.outcome_of(run, earlier), 400)
        )
    if (
        is_effect
        and (
            journal.state_of_id(run.root) if run.state.relations.above else run.state
        ).relations.has_relatives
        and (made := fork_effects.may_repeat(run.root, run.writer, call))
    ):
        names = " ".join([asking.asks.get(e.REPEAT, ""), *(each.name for each in made)])
        asking.also(e.REPEAT, names, "This may repeat an effect of a related run.")
        related = [{"run": str(each.run), "effect": str(each)} for each in made[-5:]]
    # A flow cannot think again as a model can, so its call is asked about and not refused.
    if (call.node and validation.was_declined(run, call)) or (call.again and is_effect):
        names = f"{asking.asks.get(e.REPEAT, '')} {call.node}"
        asking.also(e.REPEAT, names, call.again or "A person declined this same call before.")
    return related
