"""The model door for outside runs: a web process reserves, forwards and settles each call."""

import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from approvals.errors import Refusal, TooBusy
from runs import journal
from runs.adapters.models import messages_api
from runs.core.decide import attempt_results, interruptions, moves
from runs.core.format import entries as e
from runs.core.format.budget import Reservation, Shortfall
from runs.core.format.reasons import Reason
from runs.core.model import model_call, proxied_requests
from runs.core.model.proxied_requests import LEAST_SHARE_TOKENS, SHARES, ProxiedRequest
from runs.doors import model_calls, model_proxy_leases
from runs.doors.model_protocols import protocol_of
from runs.doors.model_proxy_routes import Route as Route
from runs.doors.model_proxy_routes import route as route
from runs.doors.model_proxy_routes import routes
from runs.execution.claimed_run import persistently
from runs.execution.context import RunContext
from runs.launch import external_runs
from runs.launch.external_runs import Caller, Stopped
from runs.limits import breakers, pools
from runs.models import JournalEntry, Output
from runs.system import clock, event_loop

Answer = model_call.Reply | model_call.NoReply
TRIES = 5
_RESERVED = "What is left is reserved for calls that are in flight."


class Unavailable(Refusal):
    """Raised when the model's provider is down, and its breaker is open."""


class Crowded(TooBusy):
    """Raised when a call might fit its run's budget once the calls in flight have settled."""

    retry_after_seconds = 2

    def __init__(self, run_id: uuid.UUID, seq: int, hold_seconds: Decimal) -> None:
        super().__init__("reserved", _RESERVED)
        self.run_id, self.seq, self.hold_seconds = run_id, seq, hold_seconds


@dataclass(frozen=True)
class Reserved:
    """A caller's model call whose worst case is reserved, so that it may be forwarded."""

    route: Route
    run_id: uuid.UUID
    called: e.ModelCalled
    body: dict[str, Any]
    seconds_left: Decimal
    request: ProxiedRequest

    def forward(self, on_event: messages_api.OnEvent) -> Future[Answer]:
        """Start sending the call, and pass each event of its reply to `on_event`."""

        async def call() -> Answer:
            return await protocol_of(self.route.model).call(
                self.route.endpoint,
                self.body,
                headers=self.route.headers,
                seconds=(self.called.deadline - clock.now()) / 1000,
                on_text=lambda *_: None,
                on_event=on_event,
                redact=self.route.config.redact,
            )

        return event_loop.start(call())

    def settle(self, answer: Answer) -> None:
        """Tell the breaker how the call ended, and record what it used, at most once."""
        model, service = self.route.model, self.route.service
        model_calls.tell_the_breaker(service, self.run_id, model, self.seconds_left, answer)
        # A proxy may report the cache writes without saying how long they are kept.
        price = self.request.worst_price(model.prices)
        if isinstance(answer, model_call.Reply):
            answer = self.request.as_recorded(answer)
            if proxied_requests.field_of(answer.message, "usage", "cache_creation"):
                price = model.prices
        report = attempt_results.Report(
            [proxied_requests.report(self.called, price, answer)], clock.now()
        )

        def record() -> None:
            with journal.locked(self.run_id) as writer:
                model_proxy_leases.end(self.called.attempt)
                if not JournalEntry.objects.filter(reports=self.called.attempt).exists():
                    attempt_results.record(writer, report, writer.history)

        persistently(record)

    def give_up(self) -> None:
        """Abandon the call if it is still open, and charge the run an estimate for it."""
        with journal.locked(self.run_id) as writer:
            model_proxy_leases.end(self.called.attempt)
            if writer.state.find_model_call(self.called.attempt):
                interruptions.abandon_relayed(writer, [self.called])
                interruptions.carry_on(writer, Reason.ANSWERED)


def reserve(
    caller: Caller,
    headers: dict[str, str],
    request: ProxiedRequest,
    counted: int | None,
    counted_by: str = "",
) -> Reserved:
    """Reserve the worst case of a caller's request in its run, or raise a `Refusal`.

    `counted` is the number of tokens in the prompt, if the model `counted_by` has counted them.
    No other model is then used, because it would count differently.
    """
    for _ in range(TRIES):
        try:
            with external_runs.run_of(caller, "gateway") as writer:
                usable = routes(caller, headers, request.api)
                ways = [each for each in usable if counted_by in ("", each.name)]
                reserved = _reserve(writer, caller, ways, request, counted)
                if writer.records:
                    interruptions.carry_on(writer, Reason.CALLED)
        except journal.Overtaken:
            continue  # Another run took the room in a pool.
        # Raised only after the commit, so that the request for more budget is not rolled back.
        if isinstance(reserved, Refusal):
            raise reserved
        return reserved
    busy = TooBusy("reserved", _RESERVED)
    busy.retry_after_seconds = Crowded.retry_after_seconds
    raise busy


def _reserve(
    writer: journal.JournalWriter,
    caller: Caller,
    ways: list[Route],
    request: ProxiedRequest,
    counted: int | None,
) -> Reserved | Refusal:
    if stopped := external_runs.why_stopped(writer):
        return stopped
    if pause := writer.state.pause:
        return Stopped(writer.run_id, "paused", f"{pause.by} paused this run.")
    if not (way := next(filter(partial(_is_let_in, writer.run_id), ways), None)):
        return Unavailable("model_unavailable", "The model is down, so its breaker is open.")
    external_runs.follow_the_agent(writer, caller.actor.name)
    if writer.state.caller.relayed:
        model_proxy_leases.abandon_expired(writer)
        interruptions.abandon_relayed(writer, moves.overdue(writer.state, writer.now()))

    run = RunContext(writer)
    run.catalog = way.config
    rooms = pools.rooms_for_model(way.config, writer)
    price, wanted = request.worst_price(way.model.prices), way.wanted(request)
    bound, least = way.bound(request, counted), request.least_reply(wanted)
    fit = partial(model_call.fit, writer.state, price, rooms, prompt_bound=bound, least=least)
    room = fit(wanted=SHARES * wanted)
    affordable = room.max_tokens if isinstance(room, Reservation) else 0
    if writer.state.caller.relayed and affordable < min(wanted, LEAST_SHARE_TOKENS):
        return Crowded(writer.run_id, writer.state.seq, run.agent.hold_seconds)
    longest = way.model.most_reply_tokens
    share = proxied_requests.share_of(affordable, wanted=wanted, least=least, longest=longest)
    if not isinstance(fitted := fit(wanted=share), Reservation):
        return _exhaust(writer, fitted)

    body = way.fitted(request, fitted.max_tokens)
    terms = model_calls.terms_of(run, way.name)
    called = model_call.book(writer, terms, fitted, rooms, output=_store(writer, way, body))
    model_proxy_leases.take(writer, called.attempt)
    return Reserved(way, writer.run_id, called, body, writer.state.left.seconds, request)


def _is_let_in(run_id: uuid.UUID, way: Route) -> bool:
    return not isinstance(breakers.enter(way.service, run_id, is_effect=False), e.RunWaiting)


def _store(writer: journal.JournalWriter, way: Route, body: dict[str, Any]) -> str:
    """Keep the parts of a request that its run does not have yet, and return its digest."""
    stored = proxied_requests.split(body, lambda text: writer.keep(way.config.redact(text)))
    kept = Output.objects.filter(run=writer.run_id, digest__in=writer.outputs)
    for digest in kept.values_list("digest", flat=True):
        del writer.outputs[digest]
    return stored


def _exhaust(writer: journal.JournalWriter, lack: Shortfall | model_call.PoolShortfall) -> Stopped:
    """Record that the budget or a pool cannot afford the call, and return the refusal."""
    if isinstance(lack, Shortfall):
        refused = e.CallerRefused(reason=Reason(lack.dimension), detail=writer.ask_for_more(lack))
    else:
        refused = e.CallerRefused(reason=Reason.POOL, detail=lack.detail, blocked=lack.blocked)
    writer.add(refused)
    return Stopped(writer.run_id, "exhausted", refused.detail)
