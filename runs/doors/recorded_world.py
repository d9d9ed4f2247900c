"""The tool door in a backtest: every answer comes from a past run, and nothing leaves."""

import uuid
from dataclasses import replace

from runs.core.conversation.builtin_tools import ASK_HUMAN
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools.recording import News, RecordedCall, is_news
from runs.core.values import jsontext
from runs.execution.context import RunContext
from runs.models import Output

_AS_IF = "This is a test, so nothing was sent. Go on as if it had worked."
_UNKNOWN = "This is a test on the records of a past run, which have no answer to this call."


def answer(run: RunContext, call: Call) -> None:
    """End an admitted call of a tool, or a question, as the past run's same call ended."""
    recording, ended = run.recording, _ended(run)
    used = {each.recorded for each in ended}
    if call.is_effect:
        past = recording.effect(call.tool, call.arguments, used)
    else:
        effects = sum(each.resolution == "simulated" for each in ended)
        past = recording.read(call.tool, call.arguments, used, effects)
    run.writer.add(_as_recorded(run, call, past) if past else _unrecorded(run, call, used))


def wait(run: RunContext, call: Call) -> None:
    """End a sleep or a wait for mail at once, with whatever ended the past run's next wait."""
    news = _undelivered(run)[:1]
    if news and news[0].ended_a_wait:
        run.writer.add(news[0].entry)
        return run.writer.resolve(call, "ok", "Something has come in.")
    return run.writer.resolve(call, "ok", "The time is up, and nothing came in.")


def deliver_news(run: RunContext) -> None:
    """Give the model the notes, messages and events that the past run had by this step."""
    for memory, recalled in run.recording.notes.items():
        if memory not in run.state.conversation.notes and run.agent.has_memory(memory):
            run.writer.add(recalled)
    for news in _undelivered(run):
        is_awaited = news.ended_a_wait and not run.state.conversation.has_unread_message
        if is_awaited or news.steps > run.state.account.spent.steps:
            break
        run.writer.add(news.entry)


def has_left_the_records(run: RunContext) -> bool:
    """Whether the run has made an effect that the past run did not, so no read can confirm it."""
    return any(each.is_unrecorded and each.resolution == "simulated" for each in _ended(run))


def _ended(run: RunContext) -> list[e.CallResolved]:
    history = run.writer.history(kinds=[e.CallResolved])
    return [each for each in history if isinstance(each, e.CallResolved)]


def _undelivered(run: RunContext) -> list[News]:
    if run.state.relations.above or not (news := run.recording.news):
        return []
    return news[sum(map(is_news, run.writer.history(kinds=[e.ModelTold, e.EventArrived]))) :]


def _as_recorded(run: RunContext, call: Call, past: RecordedCall) -> e.CallResolved:
    ending = past.ending
    assert ending

    def copied(digest: str | None) -> str | None:
        stored = Output.objects.filter(run=uuid.UUID(past.run))
        return digest and run.writer.keep(stored.get(digest=digest).text)

    resolution: e.Resolution = ending.resolution if isinstance(ending, e.CallResolved) else "failed"
    if ending.went_well:
        resolution = "simulated" if call.is_effect else "ok"
    is_declined = resolution == "declined"
    return e.CallResolved(
        call=call.id,
        resolution=resolution,
        # A result that was cut names the call by which to read on.
        text=ending.text.replace(past.call, call.id),
        output=copied(ending.output),
        structured=copied(ending.structured),
        files=ending.files,
        declined=(jsontext.fingerprint(call.tool, call.arguments),) * is_declined,
        recorded=past.name,
    )


def _unrecorded(run: RunContext, call: Call, used: set[str]) -> e.CallResolved:
    ending = e.CallResolved(call=call.id, resolution="failed", text=_UNKNOWN, is_unrecorded=True)
    if call.is_effect:
        return replace(ending, resolution="simulated", text=_AS_IF)
    if call.tool == ASK_HUMAN and (other := run.recording.next_question(used)) and other.ending:
        asked = jsontext.parse(other.arguments)["question"]
        text = f"Nobody can be asked in this test. To “{asked}”, {other.ending.text}"
        return replace(ending, resolution="ok", text=text, recorded=other.name)
    return ending
