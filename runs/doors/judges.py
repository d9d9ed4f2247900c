"""Asking a judge about a claim of success, through the model door."""

import random
from dataclasses import dataclass, replace

from runs.config.agent import CheckConfig
from runs.core.conversation.transcript import notes_lead, task_text
from runs.core.format import entries as e
from runs.core.format.budget import USEFUL_REPLY_TOKENS
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.model import judging, model_call
from runs.core.model.replies import NoReply, Reply
from runs.core.state.call_state import Call
from runs.core.values import jsontext
from runs.doors import checks, model_calls
from runs.execution import tree_calls
from runs.execution.claimed_run import ClaimedRun
from runs.limits import breakers, halts, pools
from runs.visibility import Audience

# Lines that a conversation keeps, and that a judge has no use for or gets as receipts.
_NOT_TOLD = ("Done: ", "The skill ", notes_lead("")[:-1])


@dataclass(frozen=True)
class _Asking:
    """A judge's call that is reserved, and about to be sent."""

    check: CheckConfig
    route: model_calls.Route
    called: e.ModelCalled
    question: str


async def ask(run: ClaimedRun, call: Call) -> None:
    """Make the model call of `finish`'s next check, or record why the run must wait or stop."""
    if not (asking := await run.do(_reserve, run, call, is_heavy=True)):
        return
    said = judging.conversation(asking.question, asking.called)
    for answer in await model_calls.send(run, asking.route, asking.called, lambda: said):
        await run.do(_settle, run, call, asking, answer)


def _reserve(run: ClaimedRun, call: Call) -> _Asking | None:
    check = run.agent.checks[call.lookups.checks_seen]
    assert check.judge
    if not (route := _route(run, check.name, check.judge.model)):
        return None
    question, terms = _question(run, check.judge.rubric, call), route.terms
    said = judging.conversation(question)
    wanted = min(terms.max_tokens, judging.LONGEST_REPLY_TOKENS)
    if said.estimate(terms.reader) + wanted > terms.window.tokens:
        why = "the task, the receipts and the output do not fit into its judge's window."
        checks.refute(run, call, check.name, f"The check “{check.name}” could not pass: {why}")
        return None
    rooms, failure = (
        pools.rooms_for_model(run.catalog, run.writer),
        run.state.troubles.model_failure,
    )
    least = wanted if failure else min(wanted, USEFUL_REPLY_TOKENS)
    sizes = {"prompt_bound": said.bound(terms.reader), "wanted": wanted, "least": least}
    if not (reservation := model_call.fit_or_stop(run.writer, terms.price, rooms, **sizes)):
        model_calls.notice_an_empty_pool(run)
        return None
    more = {"question": run.writer.keep(question), "request_format": model_call.REQUEST_FORMAT}
    called = model_call.book(run.writer, terms, reservation, rooms, **more)
    return _Asking(check, route, called, question)


def _route(run: ClaimedRun, check: str, name: str) -> model_calls.Route | None:
    """Return the way to a judge, or record why there is none. No other model stands in for it."""
    writer, failure = run.writer, run.state.troubles.model_failure
    endpoint = model_calls.endpoint_of(run.catalog, name)
    if halted := halts.holding(run.catalog, run.state, None, model=name):
        writer.add(halted)
    elif isinstance(endpoint, NoReply):
        writer.stop(Status.FAILED, endpoint.cause, _about(check, endpoint.detail))
    elif failure and failure.retry_at is None:
        writer.stop(Status.FAILED, failure.cause, failure.detail)
    elif failure and (failure.retry_at or 0) > writer.now():
        writer.add(e.RunWaiting(reason=Reason.RETRY, detail=failure.detail, until=failure.retry_at))
    else:
        service = model_calls.service_of(endpoint)
        entered = breakers.enter(service, writer.run_id, is_effect=False)
        if not isinstance(entered, e.RunWaiting):
            terms = replace(model_calls.terms_of(run, name), fallback="")
            return model_calls.Route(run.catalog.any_model[name], endpoint, service, terms, False)
        writer.add(entered)
    return None


def _question(run: ClaimedRun, rubric: str, call: Call) -> str:
    """The question is stored in this run, so it has no receipt that its viewers may not see."""
    audience, started = Audience(run.state.agent, run.catalog), run.writer.entry(1)
    assert isinstance(started, e.RunStarted)
    below = [each for each in tree_calls.below(run.writer.run_id) if audience.may_see_runs([each])]
    histories = (run.call_history(), *tree_calls.calls_of(below))
    receipts = [receipt for calls in histories for receipt in calls.receipts()]
    task, told = task_text(started), []
    if run.state.setup.has_model:
        said = run.transcript()
        task, told = said.task, [line for line in said.kept if not line.startswith(_NOT_TOLD)]
    return judging.question(
        rubric, task, told, receipts, jsontext.parse(call.arguments).get("output")
    )


def _settle(run: ClaimedRun, call: Call, asking: _Asking, answer: Reply | NoReply) -> None:
    route, called, name = asking.route, asking.called, asking.check.name
    way = route.service, run.writer.run_id, route.model, run.state.left.seconds
    answer = model_calls.tell_the_breaker(*way, answer)
    charged, estimated = model_call.charge(called, route.terms.price, answer)
    if isinstance(answer, Reply) and (verdict := judging.verdict_in(answer)):
        passed, reason = verdict
        replied = e.JudgeReplied(
            attempt=called.attempt,
            passed=passed,
            reason=reason,
            charged=charged,
            usage=answer.usage,
        )
        if passed:
            return run.report(replied, e.CheckRan(call=call.id, name=name, passed=True))
        evidence = f"The check “{name}” failed. Its judge said: {reason}"
        return run.report(replied, *checks.refusal(call, name, evidence))
    if isinstance(answer, Reply):
        answer = NoReply(Reason.UNUSABLE_REPLY, "It gave no verdict.")
    elif answer.cause == Reason.CONTEXT_WINDOW:
        # Compacting the agent's conversation would not help.
        answer = replace(answer, cause=Reason.REQUEST_REFUSED)
    answer = replace(answer, detail=_about(name, answer.detail))
    (failure,) = model_call.judge(run.writer, called, route.terms, answer, random.random())
    assert isinstance(failure, e.ModelFailed)
    return run.report(replace(failure, charged=charged, estimated=estimated))


def _about(check: str, detail: str) -> str:
    return f"The check “{check}” could not be judged. {detail}"
