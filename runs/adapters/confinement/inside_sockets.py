"""Sockets that belong to a sandbox's network, for a process that is outside it."""

import ctypes
import fcntl
import os
import socket
import threading

_NS_GET_USERNS = 0xB701


class InsideSockets:
    """A child process that has entered a sandbox's network, and makes sockets there on request.

    So the proxy can listen on the sandbox's own loopback, with no program of ours inside it.
    """

    def __init__(self, pid: int) -> None:
        setns = ctypes.CDLL(None).setns
        self._asking, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._child = os.fork()
        if not self._child:
            try:
                os.closerange(0, theirs.fileno())
                os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
                if setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) == 0 and setns(network, 0) == 0:
                    while theirs.recv(1):
                        with socket.socket() as made:
                            socket.send_fds(theirs, [b"s"], [made.fileno()])
            finally:
                os._exit(0)
        theirs.close()

    def new(self) -> socket.socket:
        """Return a new IPv4 TCP socket. Raises `OSError`."""
        with self._lock:
            self._asking.send(b"s")
            if not (descriptors := socket.recv_fds(self._asking, 1, 1)[1]):
                raise OSError("The sandbox's network could not be entered.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self._asking.close()
        os.waitpid(self._child, 0)
