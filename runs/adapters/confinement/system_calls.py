"""The seccomp filter, which refuses the few system calls that namespaces do not contain."""

import errno
import platform
import socket
import struct
from typing import NamedTuple


class _Numbers(NamedTuple):
    architecture: int
    ioctl: int
    socket: int
    fallocate: int
    # add_key, request_key and keyctl reach the worker's keys; the others are bpf, perf_event_open
    # and userfaultfd.
    absent: tuple[int, ...]


_BY_MACHINE = {
    "x86_64": _Numbers(0xC000003E, 16, 41, 285, (248, 249, 250, 321, 298, 323)),
    "aarch64": _Numbers(0xC00000B7, 29, 198, 47, (217, 218, 219, 280, 241, 282)),
}
# It would make these same calls unseen.
_IO_URING_SETUP = 425
# Like fallocate, these take any amount of disk at once, before a limit could be seen to be passed.
_RESERVING_IOCTLS = (0x40305828, 0x4030582A, 0x40305839)
_OTHER_ABIS_FROM = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000

Instruction = tuple[int, int, int, int]


def is_supported() -> bool:
    return platform.system() == "Linux" and platform.machine() in _BY_MACHINE


def program() -> bytes:
    """Return the filter, as the kernel takes it."""
    numbers = _BY_MACHINE[platform.machine()]
    absent = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    steps = [
        *((_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, numbers.architecture), absent),
        *((_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _OTHER_ABIS_FROM), absent),
        *_failing((*numbers.absent, _IO_URING_SETUP), errno.ENOSYS),
        *_failing((numbers.fallocate,), errno.EOPNOTSUPP),
        *_by_argument(numbers.ioctl, _SECOND_ARGUMENT, _RESERVING_IOCTLS, errno.EOPNOTSUPP),
        # A virtual machine's socket to its host belongs to no network namespace.
        *_by_argument(numbers.socket, _FIRST_ARGUMENT, (socket.AF_VSOCK,), errno.EAFNOSUPPORT),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _failing(values: tuple[int, ...], error: int) -> list[Instruction]:
    return [
        step
        for value in values
        for step in ((_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, _FAIL | error))
    ]


def _by_argument(
    call: int, argument: int, values: tuple[int, ...], error: int
) -> list[Instruction]:
    steps = [(_LOAD, 0, 0, argument), *_failing(values, error), (_RETURN, 0, 0, _ALLOW)]
    return [(_IF_EQUAL, 0, len(steps), call), *steps]
