"""Performing the built-in tools. Their calls pass admission like any other, but send nothing."""

from approvals.request_kinds import RequestKind
from runs.core.conversation import builtin_tools
from runs.core.decide.moves import AskJudge
from runs.core.format import entries as e
from runs.core.state.call_state import Call, Phase
from runs.core.values import jsontext
from runs.doors import admission, checks, delegation, loading, recorded_world
from runs.execution.claimed_run import ClaimedRun

_LOADING = {
    builtin_tools.READ_RESULT: loading.read_result,
    builtin_tools.FIND_TOOLS: loading.find_tools,
    builtin_tools.LOAD_SKILL: loading.load_skill,
}


def perform(run: ClaimedRun, call: Call) -> AskJudge | None:
    """Make the next move of a built-in tool's call, or return it if it goes out to a judge."""
    writer, arguments = run.writer, jsontext.parse(call.arguments)
    if call.phase is Phase.SLEEPING:
        is_early = writer.now() < call.attempts.not_before
        text = "A message woke you early." if is_early else f"Slept {arguments['seconds']} seconds."
        if call.awaits_mail:
            has_news = run.state.conversation.has_unread_message
            text = "Something has come in." if has_news else "The time is up, and no answer came."
        writer.resolve(call, "ok", text)
    elif not admission.confirm(run, call):
        return None
    elif call.tool == builtin_tools.ASK_NODE:
        writer.resolve(call, "ok", call.arguments)
    elif run.state.setup.replays and call.tool == builtin_tools.ASK_HUMAN:
        recorded_world.answer(run, call)
    elif run.state.setup.replays and (call.tool == builtin_tools.SLEEP or call.awaits_mail):
        recorded_world.wait(run, call)
    elif call.tool == builtin_tools.ASK_HUMAN:
        writer.ask(RequestKind.QUESTION, arguments["question"], call=call, expires_at=run.expiry())
    elif call.awaits_mail and run.state.setup.is_dry_run:
        writer.resolve(call, "simulated", "This is a dry run, so no answer can come.")
    elif call.tool == builtin_tools.SLEEP or call.awaits_mail:
        writer.add(
            e.CallSleeping(call=call.id, until=writer.now() + int(arguments["seconds"] * 1000))
        )
    elif call.tool == builtin_tools.FINISH:
        return checks.finish(run, call, arguments["outcome"], arguments.get("output"))
    elif call.tool == builtin_tools.DELEGATE:
        delegation.delegate(run, call, arguments)
    elif load := _LOADING.get(call.tool):
        load(run, call, arguments)
    else:
        writer.resolve(call, "refused", "Name the tool itself in `use_tool`.")
    return None
