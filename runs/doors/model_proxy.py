"""The model door for outside runs: a web process reserves, forwards and settles each call."""

import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from approvals.errors import Forbidden, Refusal, TooBusy
from runs import journal
from runs.adapters.models import messages_api
from runs.config import catalog
from runs.config.model import ModelConfig
from runs.core.decide import attempt_results, interruptions, moves
from runs.core.format import entries as e
from runs.core.format.budget import Reservation, Shortfall
from runs.core.format.reasons import Reason
from runs.core.model import model_call, proxied_requests
from runs.core.state.run_state import Setup, State
from runs.doors import model_calls
from runs.execution.claimed_run import persistently
from runs.execution.context import RunContext
from runs.launch import external_runs
from runs.launch.external_runs import Caller, Stopped
from runs.limits import breakers, halts, pools
from runs.models import JournalEntry, Output
from runs.system import clock, event_loop

Answer = model_call.Reply | model_call.NoReply
TRIES = 5


class Unavailable(Refusal):
    """Raised when the model's provider is down, and its breaker is open."""


@dataclass(frozen=True)
class Route:
    """Where one caller's requests go."""

    config: catalog.Catalog
    model: ModelConfig
    endpoint: messages_api.Endpoint
    headers: dict[str, str]

    def fitted(self, body: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        """Return a caller's request with the agent's model in it, within that model's limits."""
        model = self.model
        return proxied_requests.within_limits(
            body | {"model": model.id},
            max_tokens,
            takes_effort=model.takes_effort,
            thinks_adaptively=model.thinks_adaptively or not model.limits,
        )

    def count(self, request: proxied_requests.Request) -> Future[int | model_call.NoReply]:
        """Start asking the provider how many tokens a request's prompt has."""
        counted = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")
        fitted = self.fitted(request.body, self.model.most_reply_tokens)
        body = {key: fitted[key] for key in ("model", *counted) if key in fitted}
        counting = messages_api.count_for_a_caller(
            self.endpoint, body, self.headers, self.config.redact
        )
        return event_loop.start(counting)


@dataclass(frozen=True)
class Reserved:
    """A caller's model call whose worst case is reserved, so that it may be forwarded."""

    route: Route
    run_id: uuid.UUID
    called: e.ModelCalled
    body: dict[str, Any]
    seconds_left: Decimal
    caches_for_an_hour: bool = False

    def forward(self, on_event: messages_api.OnEvent) -> Future[Answer]:
        """Start sending the call, and pass each event of its reply to `on_event`."""
        call = messages_api.call(
            self.route.endpoint,
            self.body,
            headers=self.route.headers,
            seconds=(self.called.deadline - clock.now()) / 1000,
            on_text=lambda *_: None,
            on_event=on_event,
            redact=self.route.config.redact,
        )
        return event_loop.start(call)

    def settle(self, answer: Answer) -> None:
        """Tell the breaker how the call ended, and record what it used, at most once."""
        model, service = self.route.model, model_calls.service_of(self.route.endpoint)
        model_calls.tell_the_breaker(service, self.run_id, model, self.seconds_left, answer)
        # A proxy may report the cache writes without saying how long they are kept.
        usage = answer.message.get("usage", {}) if isinstance(answer, model_call.Reply) else {}
        is_unclear = self.caches_for_an_hour and not usage.get("cache_creation")
        price = model.prices.for_an_hour if is_unclear else model.prices
        report = attempt_results.Report(
            [proxied_requests.report(self.called, price, answer)], clock.now()
        )

        def record() -> None:
            with journal.locked(self.run_id) as writer:
                if not JournalEntry.objects.filter(reports=self.called.attempt).exists():
                    attempt_results.record(writer, report, writer.history)

        persistently(record)

    def give_up(self) -> None:
        """Abandon the call if it is still open, and charge the run an estimate for it."""
        with journal.locked(self.run_id) as writer:
            if writer.state.find_model_call(self.called.attempt):
                interruptions.abandon_relayed(writer, [self.called])
                interruptions.carry_on(writer, Reason.ANSWERED)


def route(caller: Caller, headers: dict[str, str]) -> Route:
    """Return where a caller's requests go.

    Raises `Forbidden` under a halt, or if the agent's model cannot be used through the proxy.
    """
    agent, config = (
        external_runs.agent_for_endpoint(caller.actor, caller.agent, "gateway"),
        catalog.current(),
    )
    setup = Setup(agent_version=config.digests["agents", caller.agent])
    as_a_run = State(agent=caller.agent, setup=setup)
    if halted := halts.holding(config, as_a_run, None):
        raise Forbidden("halted", halted.detail)
    if config.document.models[agent.model].api != "messages":
        raise Forbidden("wrong_protocol", "This agent's model does not speak the Messages API.")
    if isinstance(endpoint := model_calls.endpoint_of(config, agent.model), model_call.NoReply):
        raise Forbidden(endpoint.cause, "The model has no usable API key. Ask an admin.")
    return Route(config, config.document.models[agent.model], endpoint, headers)


def reserve(
    caller: Caller, headers: dict[str, str], request: proxied_requests.Request, counted: int | None
) -> Reserved:
    """Reserve the worst case of a caller's request in its run, or raise a `Refusal`.

    `counted` is the number of tokens in the prompt, if the provider has counted them.
    """
    for _ in range(TRIES):
        try:
            with external_runs.run_of(caller, "gateway") as writer:
                reserved = _reserve(writer, caller, route(caller, headers), request, counted)
                if writer.records:
                    interruptions.carry_on(writer, Reason.CALLED)
        except journal.Overtaken:
            continue  # Another run took the room in a pool.
        # Raised only after the commit, so that the request for more budget is not rolled back.
        if isinstance(reserved, Refusal):
            raise reserved
        return reserved
    raise _busy()


def _reserve(
    writer: journal.JournalWriter,
    caller: Caller,
    route: Route,
    request: proxied_requests.Request,
    counted: int | None,
) -> Reserved | Refusal:
    if stopped := external_runs.why_stopped(writer):
        return stopped
    if pause := writer.state.pause:
        return Stopped(writer.run_id, "paused", f"{pause.by} paused this run.")
    entered = breakers.enter(model_calls.service_of(route.endpoint), writer.run_id, is_effect=False)
    if isinstance(entered, e.RunWaiting):
        return Unavailable("model_unavailable", "The model is down, so its breaker is open.")
    external_runs.follow_the_agent(writer, caller.actor.name)
    interruptions.abandon_relayed(writer, moves.overdue(writer.state, writer.now()))

    run, model = RunContext(writer), route.model
    run.catalog = route.config
    wanted = min(request.body["max_tokens"], model.most_reply_tokens)
    rooms = pools.rooms_for_model(route.config, writer)
    fitted = model_call.fit(
        writer.state,
        request.worst_price(model.prices),
        rooms,
        prompt_bound=request.bound(model.window, counted),
        wanted=wanted,
        least=request.least_reply(wanted),
    )
    if writer.state.caller.relayed and not (
        isinstance(fitted, Reservation) and fitted.max_tokens == wanted
    ):
        return _busy()
    if not isinstance(fitted, Reservation):
        return _exhaust(writer, fitted)

    body = route.fitted(request.body | {"stream": True}, fitted.max_tokens)
    stored = proxied_requests.split(body, lambda text: writer.keep(route.config.redact(text)))
    kept = Output.objects.filter(run=writer.run_id, digest__in=writer.outputs)
    for digest in kept.values_list("digest", flat=True):
        del writer.outputs[digest]
    called = model_call.book(writer, model_calls.terms_of(run), fitted, rooms, output=stored)
    return Reserved(
        route, writer.run_id, called, body, writer.state.left.seconds, request.caches_for_an_hour
    )


def _exhaust(writer: journal.JournalWriter, lack: Shortfall | model_call.PoolShortfall) -> Stopped:
    """Record that the budget or a pool cannot afford the call, and return the refusal."""
    if isinstance(lack, Shortfall):
        refused = e.CallerRefused(reason=Reason(lack.dimension), detail=writer.ask_for_more(lack))
    else:
        refused = e.CallerRefused(reason=Reason.POOL, detail=lack.detail, blocked=lack.blocked)
    writer.add(refused)
    return Stopped(writer.run_id, "exhausted", refused.detail)


def _busy() -> TooBusy:
    busy = TooBusy("reserved", "What is left is reserved for calls that are in flight.")
    busy.retry_after_seconds = 2
    return busy
