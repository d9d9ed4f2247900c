"""The model door: reserve the worst case, call, and settle to what was used."""

import os
import random
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from runs.adapters.models import messages_api
from runs.config.catalog import Catalog
from runs.config.model import ModelConfig
from runs.core.conversation.transcript import Transcript
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.model import compaction, fallbacks, model_call, openai_requests
from runs.core.tools.http_requests import SECRET, fill_secrets
from runs.core.values import jsontext
from runs.doors.model_protocols import protocol_of
from runs.execution.claimed_run import ClaimedRun
from runs.execution.context import RunContext
from runs.limits import breakers, halts, pools
from runs.system import live_hints
from runs.system.event_loop import SMALL_BYTES

# The SDK insists on a key. A server at a `base_url` is never sent the one from the environment.
NO_KEY = "no-key"
LOOK_AGAIN_MS = 30_000


@dataclass(frozen=True)
class Route:
    """Where a run's model calls go, and on what terms."""

    model: ModelConfig
    endpoint: messages_api.Endpoint
    service: str
    terms: model_call.Terms
    must_count: bool


async def ask_model(run: ClaimedRun) -> None:
    """Make the run's next model call, or record why the run must wait or stop.

    The reservation is committed before the request is sent.
    """
    route = await run.do(_route, run)
    if not route or (route.must_count and not await _count_prompt(run, route)):
        return
    if not (called := await run.do(_reserve, run, route.terms)):
        return
    for answer in await send(run, route, called, run.transcript):
        texts = answer.arguments.values() if isinstance(answer, model_call.Reply) else ()
        is_heavy = sum(map(len, texts)) >= SMALL_BYTES
        await run.do(_settle, run, route, called, answer, is_heavy=is_heavy)


async def send(
    run: ClaimedRun, route: Route, called: e.ModelCalled, said: Callable[[], Transcript]
) -> list[model_call.Reply | model_call.NoReply]:
    """Commit a reserved call, make it, and return its answer, or none if the run is taken away."""
    protocol = protocol_of(route.model)
    request = await run.do(lambda: protocol.encoded(route.model, said(), called))
    await run.make_durable()
    call = protocol.call(
        route.endpoint,
        request,
        seconds=(called.deadline - run.writer.now()) / 1000,
        on_text=_broadcast(run, called),
        redact=run.catalog.redact,
    )
    with run.idle():
        return await run.unless_aborted([call])


def _route(run: ClaimedRun) -> Route | None:
    """Return the way to the first usable one of the agent's models, or record why there is none."""
    if halted := halts.holding(run.catalog, run.state, None):
        run.writer.add(halted)
        return None
    obstacles: list[e.RunWaiting | model_call.NoReply] = []
    for fallback in fallbacks.remaining(run.state, run.agent.fallback):
        match way := _route_to(run, fallback or run.agent.model):
            case Route():
                return way
            case model_call.NoReply() if not fallback:
                obstacles = [way]
                break
        obstacles.append(way)
    if waiting := next((each for each in obstacles if isinstance(each, e.RunWaiting)), None):
        # The run is released by one breaker, so it looks at the others by the clock.
        until = run.writer.now() + LOOK_AGAIN_MS if obstacles[1:] else None
        run.writer.add(replace(waiting, until=until))
    elif isinstance(failure := obstacles[0], model_call.NoReply):
        cause, detail = failure.cause, failure.detail
        if (last := run.state.troubles.model_failure) and last.falls_back:
            cause, detail = last.cause, f"{last.detail} {detail}"
        run.writer.stop(Status.FAILED, cause, detail)
    return None


def _route_to(run: ClaimedRun, name: str) -> Route | e.RunWaiting | model_call.NoReply:
    if isinstance(endpoint := endpoint_of(run.catalog, name), model_call.NoReply):
        return endpoint
    service, terms, transcript = service_of(endpoint), terms_of(run, name), run.transcript()
    if terms.fallback and compaction.does_not_fit(
        run.state, transcript, terms.reader, terms.window
    ):
        detail = f"This run does not fit into the window of its fallback, {name}."
        return model_call.NoReply(Reason.CONTEXT_WINDOW, detail)
    must_ask = run.state.troubles.model_failure or breakers.may_be_open(service)
    entered = must_ask and breakers.enter(service, run.writer.run_id, is_effect=False)
    if isinstance(entered, e.RunWaiting):
        return entered
    must_count = terms.is_sent_files and transcript.has_uncounted_files(terms.reader)
    return Route(run.catalog.any_model[name], endpoint, service, terms, must_count)


def _reserve(run: ClaimedRun, terms: model_call.Terms) -> e.ModelCalled | None:
    rooms = pools.rooms_for_model(run.catalog, run.writer)
    called = model_call.reserve(run.writer, run.transcript(), terms, rooms)
    notice_an_empty_pool(run)
    return called


def notice_an_empty_pool(run: ClaimedRun) -> None:
    """Raise the notice of the pool that has just stopped the run, if one has."""
    if run.state.blocked and (pool := pools.Pool.behind(run.catalog, run.state.blocked.on)):
        pool.raise_notice()


def _settle(
    run: ClaimedRun,
    route: Route,
    called: e.ModelCalled,
    answer: model_call.Reply | model_call.NoReply,
) -> None:
    # First, because it may query, and the breaker must not be told twice.
    if isinstance(answer, model_call.Reply):
        answer = openai_requests.with_full_names(answer, lambda: run.transcript().tools)
    seconds_left = run.state.left.seconds
    answer = tell_the_breaker(route.service, run.writer.run_id, route.model, seconds_left, answer)
    if isinstance(answer, model_call.NoReply) and answer.cause == Reason.BAD_API_KEY:
        answer = replace(answer, detail=f"{answer.detail} {_how_to_fix(route.model)}")
    report = model_call.judge(run.writer, called, route.terms, answer, random.random())
    run.report(*fallbacks.with_next_model(run.state, run.agent.fallback, report, run.writer.now()))


def endpoint_of(config: Catalog, name: str) -> messages_api.Endpoint | model_call.NoReply:
    """Return a model's address and credentials, or a `NoReply` if those are unusable."""
    model = config.any_model[name]
    api_key = _api_key(config, model)
    headers = {k: fill_secrets(text, config.secret).strip() for k, text in model.headers.items()}
    for header, value in headers.items():
        if not _is_one_line(value):
            detail = f"The secret in the header {header} of the model {name} is not one line of"
            return model_call.NoReply(
                Reason.BAD_API_KEY, f"{detail} ASCII text. Fix it, then resume."
            )
    if (api_key or (model.provider and not model.api_key)) and _is_one_line(api_key):
        # An overload or a rate limit is a model's own, and its fallback may be on the same server.
        own = model.id if name in config.document.fallbacks else ""
        cloud = model.provider, model.region, model.project
        return messages_api.Endpoint(model.base_url, api_key, headers, model.api, *cloud, own)
    problem = "is not one line of ASCII text" if api_key else "is missing"
    detail = f"The API key for the model {name} {problem}. {_how_to_fix(model)}"
    return model_call.NoReply(Reason.BAD_API_KEY if api_key else Reason.NO_API_KEY, detail)


def service_of(endpoint: messages_api.Endpoint) -> str:
    """Return the name under which this model server's breaker is kept."""
    return f"model {endpoint.url.rstrip('/')}" + f" ({endpoint.model})" * bool(endpoint.model)


def tell_the_breaker(
    service: str,
    run_id: uuid.UUID,
    model: ModelConfig,
    seconds_left: Decimal,
    answer: model_call.Reply | model_call.NoReply,
) -> model_call.Reply | model_call.NoReply:
    """Count an answer for or against the breaker, and return it with `in_outage` set."""
    if isinstance(answer, model_call.Reply) or not answer.transient:
        breakers.succeeded(service)
    # A call that the run's own seconds cut short says nothing about the provider.
    elif answer.cause != Reason.MODEL_TIMEOUT or seconds_left > model.timeout_seconds:
        patience, wait = model.outage_seconds, answer.retry_after
        return replace(
            answer, in_outage=breakers.failed(service, run_id, answer.detail, patience, wait)
        )
    return answer


def compact(run: ClaimedRun) -> None:
    """Replace the older part of the run's conversation with its summary."""
    terms = terms_of(run, run.last_model)
    compaction.compact(run.writer, run.transcript(), terms.reader, terms.window)


async def _count_prompt(run: ClaimedRun, route: Route) -> bool:
    """Have the server count the prompt's tokens, and return False if the run must wait.

    If the server cannot count, the call goes on and the whole window is reserved.
    """
    await run.make_durable()
    protocol = protocol_of(route.model)
    way, reader = (route.endpoint, route.model), route.terms.reader
    counting = await run.do(lambda: protocol.count(*way, run.transcript(), reader))
    return await run.do(_note_the_count, run, route, await run.unless_aborted([counting]))


def _note_the_count(
    run: ClaimedRun, route: Route, answers: list[int | model_call.NoReply | None]
) -> bool:
    match answers:
        case []:
            run.writer.add(e.RunQueued(reason=Reason.HANDED_BACK))
            return False
        case [int(tokens)]:
            run.transcript().counted(route.terms.reader, tokens)
        case [model_call.NoReply(detail=detail, retry_after=retry_after)]:
            patience = route.model.outage_seconds
            breakers.failed(route.service, run.writer.run_id, detail, patience, retry_after)
            until = run.writer.now() + run.agent.backoff.delay(2, random.random(), retry_after)
            run.writer.add(e.RunWaiting(reason=Reason.RETRY, detail=detail, until=until))
            return False
    return True


def terms_of(run: RunContext, name: str = "") -> model_call.Terms:
    """Return the price and limits of this run's calls to its model, or to the named fallback."""
    name = name or run.agent.model
    model, fallback = run.catalog.any_model[name], "" if name == run.agent.model else name
    return model_call.Terms(
        model=model.id,
        model_version=run.catalog.digests["models", name],
        price=model.prices,
        max_tokens=model.reply_tokens,
        timeout_seconds=model.timeout_seconds,
        backoff=run.agent.backoff,
        window=compaction.Window(model.window, run.agent.compact_after_tokens),
        api=model.api,
        provider=model.provider or "",
        fallback=fallback,
        is_sent_files=model.sees_files or not fallback,
        widest_window=0 if model.api == "messages" else model.widest_window,
    )


def request_body(
    model: ModelConfig, transcript: Transcript, called: e.ModelCalled
) -> dict[str, Any]:
    """Return the request in the model's protocol. The transcript must end with `called`."""
    return protocol_of(model).request_body(model, transcript, called)


def _is_one_line(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _api_key(config: Catalog, model: ModelConfig) -> str:
    if model.api_key:
        return fill_secrets(model.api_key, config.secret).strip()
    if model.provider:
        return ""
    return NO_KEY if model.base_url else os.environ.get(_variable_of(model), "").strip()


def _variable_of(model: ModelConfig) -> str:
    return "ANTHROPIC_API_KEY" if model.api == "messages" else "OPENAI_API_KEY"


def _how_to_fix(model: ModelConfig) -> str:
    if model.api_key:
        names = SECRET.findall(model.api_key)[:1]
        where = "in the model's settings" + "".join(
            f" or with `loopwarden secret {n}`" for n in names
        )
        return f"Store the right one {where}, then resume this run."
    if model.provider:
        return f"Check the workers' credentials for {model.provider}, then resume this run."
    if model.base_url and model.headers:
        return "Check the model's `headers`, or give it an `api_key`; then resume this run."
    if model.base_url:
        return "Give the model an `api_key`, then resume this run."
    variable = _variable_of(model)
    return f"Set {variable} and restart, or give the model an `api_key`; then resume this run."


def _broadcast(run: ClaimedRun, called: e.ModelCalled) -> messages_api.OnText:
    """Return a callback that streams the reply's text to open pages, if it is the agent's."""
    written: Counter[int] = Counter()

    def on_text(block: int, kind: str, text: str) -> None:
        if called.is_summary or called.question:
            return
        text = jsontext.clean_text(text)
        run_id = str(run.writer.run_id)
        live_hints.wrote(
            live_hints.Delta(run_id, called.attempt, block, kind, written[block], text)
        )
        written[block] += len(text)

    return on_text
