"""A sandbox's only way out: an HTTP proxy that connects to the listed hosts, and counts."""

import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from runs.adapters.confinement.inside_sockets import InsideSockets
from runs.core.format.workspaces import Connections
from runs.core.workspaces import hosts

PORT = 3128
AT_ONCE, MOST_REFUSED_HOSTS = 128, 100
NOT_LISTED, PRIVATE = "It is not listed.", "Its address is private, and is not listed itself."
_LONGEST_HEAD, _PATIENCE_SECONDS = 64 * 1024, 30
_FOR_THE_PROXY = re.compile(rb"(?im)^(proxy-[\w-]+|connection|keep-alive):.*\n")


def variables(listed: Sequence[str]) -> dict[str, str]:
    """Return the variables that send programs to the proxy."""
    if not listed:
        return {}
    found = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PORT}")
    # Loopback is the sandbox's own, unless a listed host is on the machine's.
    if not any(hosts.is_loopback(hosts.split(each)[0]) for each in listed):
        found["no_proxy"] = "localhost,127.0.0.1,::1"
    return (
        found | {name.upper(): text for name, text in found.items()} | {"NODE_USE_ENV_PROXY": "1"}
    )


class _Refused(Exception):
    pass


class Proxy:
    """Serves one sandbox until it is closed. `on_connection` hears of each new host."""

    def __init__(
        self, pid: int, listed: Sequence[str], on_connection: Callable[[list[Connections]], None]
    ) -> None:
        self._listed, self._on_connection = listed, on_connection
        self._totals: dict[tuple[str, int, str], Counter[str]] = {}
        self._open: set[socket.socket] = set()
        self._lock, self._turns = threading.Lock(), threading.Semaphore(AT_ONCE)
        self._is_closed = False
        self._inside = InsideSockets(pid)
        try:
            self._listener = self._inside.new()
        except OSError:
            self._inside.close()
            raise
        # The sandbox has no other interface than loopback, which may not be up yet.
        self._listener.bind(("", PORT))
        self._listener.listen(AT_ONCE)
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def connections(self) -> list[Connections]:
        with self._lock:
            return [
                Connections(*key, n["count"], n["sent"], n["received"])
                for key, n in self._totals.items()
            ]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for each in (self._listener, *self._open):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self._inside.close()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while self._turns.acquire():
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            try:
                client.settimeout(_PATIENCE_SECONDS)
                host, port, is_a_tunnel, first_bytes = _request_of(client)
                server, totals = self._connect(host, port)
            except ValueError:
                client.sendall(
                    _answer(400, "This proxy takes CONNECT, or a whole http:// address.")
                )
            except _Refused as refusal:
                client.sendall(_answer(403, f"Loopwarden did not connect to {refusal}"))
            else:
                with server:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n" * is_a_tunnel)
                    self._relay(client, server, first_bytes, totals)
        self._turns.release()

    def _connect(self, host: str, port: int) -> tuple[socket.socket, Counter[str]]:
        """Return a connection with the totals that it counts towards. Raises `_Refused`."""
        why = NOT_LISTED
        if hosts.is_listed(self._listed, host, port):
            try:
                # Resolved once, so that the address which was checked is the one that is used.
                found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                addresses, why = [str(each[4][0]) for each in found], PRIVATE
            except (OSError, UnicodeError):
                addresses, why = [], "Its name could not be resolved."
            for address in hosts.permitted(self._listed, addresses, port):
                why = "It is listed, but did not answer."
                with suppress(OSError):
                    server = socket.create_connection((address, port), _PATIENCE_SECONDS)
                    return server, self._note(host, port, "")
        elif hosts.is_loopback(host) and port != PORT:
            own = self._inside.new()
            if own.connect_ex(("127.0.0.1", port)) == 0:
                return own, Counter()
            own.close()
        self._note(host, port, why)
        raise _Refused(f"{host}:{port}. {why}")

    def _note(self, host: str, port: int, refused: str) -> Counter[str]:
        with self._lock:
            key = host, port, refused
            if key not in self._totals and len(self._totals) >= MOST_REFUSED_HOSTS * (
                2 - bool(refused)
            ):
                key = "other hosts", 0, refused
            is_new = key not in self._totals
            totals = self._totals.setdefault(key, Counter())
            totals["count"] += 1
        if is_new and not self._is_closed:
            self._on_connection(self.connections)
        return totals

    def _relay(
        self, client: socket.socket, server: socket.socket, first: bytes, totals: Counter[str]
    ) -> None:
        def copy(source: socket.socket, target: socket.socket, way: str, piece: bytes) -> None:
            with suppress(OSError):
                while piece := piece or source.recv(2**16):
                    with self._lock:
                        totals[way] += len(piece)
                    target.sendall(piece)
                    piece = b""
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)

        with self._lock:
            if self._is_closed:
                return
            self._open |= {client, server}
        for each in (client, server):
            each.settimeout(None)
        back = threading.Thread(target=copy, args=[server, client, "received", b""], daemon=True)
        back.start()
        copy(client, server, "sent", first)
        back.join()
        with self._lock:
            self._open -= {client, server}


def _request_of(client: socket.socket) -> tuple[str, int, bool, bytes]:
    """Read a request's head. Return its host, its port, whether it tunnels, and what to send on."""
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) > _LONGEST_HEAD or not (piece := client.recv(2**16)):
            raise ValueError
        received += piece
    head, _, rest = received.partition(b"\r\n\r\n")
    line, _, headers = (head + b"\r\n").partition(b"\r\n")
    method, target, version = line.decode("ascii").split(" ")
    if method == "CONNECT":
        return *hosts.split(target), True, rest
    url = urlsplit(target)
    if url.scheme != "http":
        raise ValueError
    place = url.netloc.rpartition("@")[2] + ":80" * (url.port is None)
    path = (url.path or "/") + f"?{url.query}" * bool(url.query)
    # Closed after one request, because the client's next one could be for another host.
    headers = _FOR_THE_PROXY.sub(b"", headers) + b"Connection: close\r\n\r\n"
    return *hosts.split(place), False, f"{method} {path} {version}\r\n".encode() + headers + rest


def _answer(status: int, text: str) -> bytes:
    """Return a refusal. It is in the status line too, which is all that many clients show."""
    head = f"HTTP/1.1 {status} {text}\r\nContent-Length: {len(text) + 1}\r\nConnection: close"
    return f"{head}\r\n\r\n{text}\n".encode()
