"""Keeping work that blocks, such as a query or a helper process, off the event loop.

Most moves need neither, and a thread would cost more than the move. So a move is first tried on the
loop, inside `refused`. Whatever would block calls `announce`, which ends that try, and the move is
made again `in_a_thread`.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
_is_refused = ContextVar("is_refused", default=False)
# A move can wait many seconds for a helper process or an OAuth token, so commits have their own.
FOR_MOVES = ThreadPoolExecutor(128, "moves")
# So an agent whose moves all wait leaves threads for the others.
MOVES_OF_ONE_AGENT = 24
FOR_COMMITS = ThreadPoolExecutor(6, "commits")


class WouldBlock(BaseException):
    """The work needs a thread. It is no `Exception`, so that no handler takes it for a failure."""


def announce() -> None:
    """Say that the next step may block. Raises `WouldBlock` inside `refused`."""
    if _is_refused.get():
        raise WouldBlock


def refused(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function here. Raises `WouldBlock` as soon as it would block."""
    token = _is_refused.set(True)
    try:
        return function(*arguments)
    finally:
        _is_refused.reset(token)


async def in_a_thread(threads: ThreadPoolExecutor, function: Callable[..., T], *given: Any) -> T:
    """Call a function in one of these threads, and then give back its database connection."""

    from django.db import connection  # A helper process imports this module, but not Django.

    def call() -> T:
        try:
            return function(*given)
        finally:
            connection.close()

    return await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, call)
