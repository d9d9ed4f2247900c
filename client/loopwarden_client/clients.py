"""The two clients, which carry out the same plans with and without blocking."""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast

import httpx2

from loopwarden_client import runs
from loopwarden_client.gates import Gate, GateOptions, Passage
from loopwarden_client.plans import Api, follow, follow_async
from loopwarden_client.runs import Event, EventReader, Run, RunOptions, Until

P = ParamSpec("P")
R = TypeVar("R")

# Each waiting call holds a connection, and a report must never queue behind those.
_UNLIMITED = httpx2.Limits(max_connections=None, max_keepalive_connections=10)


class Client:
    """A connection to a Loopwarden console. Threads may share it.

    While the console is away or busy, each request is tried again for `retry_seconds`.
    """

    def __init__(self, url: str, token: str, *, retry_seconds: float = 30) -> None:
        self._api, self._tls = Api(url, token.strip(), retry_seconds), httpx2.create_ssl_context()
        self._http = httpx2.Client(verify=self._tls, limits=_UNLIMITED)

    def run(
        self,
        agent: str,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run of an agent or a flow. A key that was used before gives its run instead."""
        return follow(self._http, runs.start(self._api, agent, input, idempotency_key, options))

    def get(self, run: Run | str) -> Run:
        """Return the run as it stands now."""
        return follow(self._http, runs.get(self._api, run))

    def wait(
        self, run: Run | str, *, until: Until = "stopped", timeout: float | None = None
    ) -> Run:
        """Return the run once it has ended or needs a person. Raises `TimeoutError`.

        With `until="ended"`, wait for people too.
        """
        return follow(self._http, runs.wait(self._api, run, until, timeout))

    def events(
        self, run: Run | str, *, after: str | None = None, until: Until = "stopped"
    ) -> Iterator[Event]:
        """Yield each of the run's AG-UI events after a cursor once, for as long as `wait` waits."""
        reader = EventReader(self._api, run, until, after)
        while not reader.is_done:
            yield from follow(self._http, reader.read_on())

    def gate(
        self, agent: str, tool: str, **options: Unpack[GateOptions]
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Return a decorator that puts a function, sync or async, behind a caller-run tool.

        A call then waits for the rules and for people, runs the function at most once with the
        stored arguments, and reports how it ended. If it may not run, the call raises `NotRun`.
        """

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            gate = Gate(self._api, agent, tool, function, options)

            def gated(*args: Any, **kwargs: Any) -> Any:
                return _pass(self._http, Passage(gate, args, kwargs))

            async def gated_async(*args: Any, **kwargs: Any) -> Any:
                # Connections belong to one event loop, and the next call may be on another.
                async with httpx2.AsyncClient(verify=self._tls) as http:
                    return await _pass_async(http, Passage(gate, args, kwargs))

            wrapper = gated_async if inspect.iscoroutinefunction(function) else gated
            return cast(Callable[P, R], functools.wraps(function)(wrapper))

        return decorate

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Use it on one event loop."""

    def __init__(self, url: str, token: str, *, retry_seconds: float = 30) -> None:
        self._api = Api(url, token.strip(), retry_seconds)
        self._http = httpx2.AsyncClient(limits=_UNLIMITED)

    async def run(
        self,
        agent: str,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run of an agent or a flow. A key that was used before gives its run instead."""
        plan = runs.start(self._api, agent, input, idempotency_key, options)
        return await follow_async(self._http, plan)

    async def get(self, run: Run | str) -> Run:
        """Return the run as it stands now."""
        return await follow_async(self._http, runs.get(self._api, run))

    async def wait(
        self, run: Run | str, *, until: Until = "stopped", timeout: float | None = None
    ) -> Run:
        """Return the run once it has ended or needs a person, as `Client.wait` does."""
        return await follow_async(self._http, runs.wait(self._api, run, until, timeout))

    async def events(
        self, run: Run | str, *, after: str | None = None, until: Until = "stopped"
    ) -> AsyncIterator[Event]:
        """Yield each of the run's AG-UI events after a cursor once, for as long as `wait` waits."""
        reader = EventReader(self._api, run, until, after)
        while not reader.is_done:
            for event in await follow_async(self._http, reader.read_on()):
                yield event

    def gate(
        self, agent: str, tool: str, **options: Unpack[GateOptions]
    ) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Coroutine[Any, Any, R]]]:
        """Return a decorator that gates an async function, as `Client.gate` does."""

        def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
            gate = Gate(self._api, agent, tool, function, options)

            @functools.wraps(function)
            async def gated(*args: P.args, **kwargs: P.kwargs) -> R:
                return cast(R, await _pass_async(self._http, Passage(gate, args, kwargs)))

            return gated

        return decorate

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _pass(http: httpx2.Client, passage: Passage) -> Any:
    if not follow(http, passage.begin()):
        return passage.earlier_result
    # An interrupt is not reported: the function was cut short, so its outcome is unknown.
    try:
        with passage as call:
            result = call()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("It returned a coroutine. Put the gate on the `async def` itself.")
    except Exception as error:
        follow(http, passage.report_error(error))
        raise
    follow(http, passage.report_result(result))
    return result


async def _pass_async(http: httpx2.AsyncClient, passage: Passage) -> Any:
    if not await follow_async(http, passage.begin()):
        return passage.earlier_result
    try:
        with passage as call:
            result = call()
            result = await result if inspect.isawaitable(result) else result
    except Exception as error:
        await follow_async(http, passage.report_error(error))
        raise
    await follow_async(http, passage.report_result(result))
    return result
