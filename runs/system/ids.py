"""Random UUIDs, from random bytes that are fetched in bulk: a step needs four."""

import os
from collections import deque

_spare: deque[str] = deque()
os.register_at_fork(after_in_child=_spare.clear)


def new() -> str:
    """Return a version 4 UUID, as text."""
    try:
        return _spare.pop()
    except IndexError:
        digits = os.urandom(16 * 64).hex()
        _spare.extend(_spelled(digits[at : at + 32]) for at in range(32, len(digits), 32))
        return _spelled(digits[:32])


def _spelled(digits: str) -> str:
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
