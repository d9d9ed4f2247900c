"""The process's one event loop, on which its runs advance and its outside calls are made.

A blocked socket read cannot be woken from another thread, but a task can be cancelled at any point.
That gives every call a total deadline, and lets a cancel take effect within two seconds.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

# A process that was frozen past a deadline may have the answer waiting in its socket.
LAST_LOOK_SECONDS = 0.1
# Reading fewer bytes than this takes less time than handing them to a thread.
SMALL_BYTES = 16 * 1024

T = TypeVar("T")
_starting = threading.Lock()
# The threads for `aside`. The loop's own few threads must stay free to look up host names.
_readers = ThreadPoolExecutor(64, "reading")


def run(calls: Sequence[Awaitable[T]], aborted: Future[None] | None = None) -> list[T] | None:
    """From a thread, make calls together and return their results, or None once `aborted`."""
    future = start(together(calls))
    if aborted:
        either: list[Future[Any]] = [future, aborted]
        wait(either, return_when=FIRST_COMPLETED)
        if future.cancel():
            return None
    return future.result()


def start(call: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the loop, from any thread, and return its future."""
    with _starting:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(call, loop)


async def together(calls: Sequence[Awaitable[T]]) -> list[T]:
    """Await calls side by side. A single one needs no task of its own."""
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


async def within(seconds: float, call: Awaitable[T]) -> T:
    """Await a call for up to `seconds`, and then cancel it and raise `TimeoutError`.

    It does not wait for the call to clean up, as a library may take any time over that.
    """
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(call)
    over = loop.create_future()

    def end(*_: object) -> None:
        if not over.done():
            over.set_result(None)

    timer = loop.call_later(seconds, loop.call_later, LAST_LOOK_SECONDS, end)
    task.add_done_callback(end)
    try:
        await over
        if task.done():
            return task.result()
        raise TimeoutError
    finally:
        timer.cancel()
        task.cancel()


async def within_in_place(seconds: float, call: Awaitable[T]) -> T:
    """Do as `within` does, but without a task, for a call that cleans up at once."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as scope:
        timer = loop.call_later(seconds, lambda: scope.reschedule(loop.time() + LAST_LOOK_SECONDS))
        try:
            return await call
        finally:
            timer.cancel()


async def aside(function: Callable[..., T], *arguments: Any, size: int | None = None) -> T:
    """Run a function in a thread, so that it does not block the loop that every call shares.

    If `size`, the bytes of its input, is small, the function runs on the loop after all.
    """
    if size is not None and size < SMALL_BYTES:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_readers, function, *arguments)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="event-loop", daemon=True).start()
    return loop
