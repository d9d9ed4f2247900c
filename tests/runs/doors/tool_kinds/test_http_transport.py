"""The HTTP client sends a request once, and only if it still may."""

import socket
import struct
import threading

import pytest

from runs.adapters import http
from runs.system import event_loop
from tests.support.servers import Answer
from tests.support.waiting import until


def exchange(url, method="GET", body=None, may_send=lambda: True, **more):
    request = {"method": method, "url": url, "headers": {}, "body": body}
    options = {"seconds": 20, "max_bytes": 10**6, "is_effect": method != "GET"} | more
    return event_loop.run([http.exchange(request, may_send=may_send, **options)])[0]


@pytest.fixture
def raw():
    """A server that answers one request with these bytes, and notes what it was sent."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serving(answer, resets=False):
            def serve():
                with server.accept()[0] as client:
                    received.append(client.recv(65536))
                    if received[0]:
                        client.sendall(answer)
                    if resets:
                        client.setsockopt(
                            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                        )

            received = []
            threading.Thread(target=serve, daemon=True).start()
            return f"http://127.0.0.1:{server.getsockname()[1]}", received

        yield serving


@pytest.mark.parametrize("is_effect", [True, False])
@pytest.mark.parametrize(("method", "body"), [("PUT", "{}"), ("DELETE", None), ("GET", None)])
def test_a_request_whose_connection_closes_is_not_sent_again(world, method, body, is_effect):
    world.service.answers("/it", Answer(), Answer(hang_up=True), Answer())
    first, second = (
        exchange(f"{world.service.url}/it", method, body, is_effect=is_effect) for _ in range(2)
    )
    assert (first.status, second.status, second.sent) == (200, None, True)
    assert len(world.service.arrivals) == 2


@pytest.mark.parametrize("is_effect", [True, False])
@pytest.mark.parametrize("body", ["{}", None])
def test_no_byte_leaves_once_the_call_may_not_be_sent(raw, body, is_effect):
    url, received = raw(b"")
    known = exchange(url, "POST", body, may_send=lambda: False, is_effect=is_effect)
    assert (known.sent, known.was_tried) == (False, False)
    assert until(lambda: received) == [b""]


def test_a_worker_that_froze_after_the_head_of_an_effect_does_not_send_its_body(raw):
    url, received = raw(b"")
    known = exchange(url, "POST", '{"cents": 1}', may_send=iter([True, False]).__next__)
    assert known.sent and "broken off" in known.trouble
    assert until(lambda: received)[0].endswith(b"\r\n\r\n")


def test_an_answer_that_breaks_off_keeps_its_status_and_its_start(raw):
    url, _ = raw(b"HTTP/1.1 201 Created\r\nContent-Length: 100\r\n\r\nhalf")
    known = exchange(url, "POST")
    assert (known.status, known.content) == (201, b"half") and "broke" in known.trouble


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_answer_without_a_length_is_not_whole_if_its_connection_is_reset(raw, method):
    assert "broke" in exchange(raw(b"HTTP/1.1 200 OK\r\n\r\nhalf", resets=True)[0], method).trouble


@pytest.mark.parametrize(
    "rest",
    [
        b"204 No Content\r\nContent-Length: 2\r\n\r\n{}",
        b"200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n{}",
        b"200 OK\r\nContent-Length: 2\r\n\r\n{}junk",
    ],
)
def test_a_flawed_answer_is_an_effects_receipt_and_serves_a_reads_next_try(raw, rest):
    def status(method):
        return exchange(raw(b"HTTP/1.1 " + rest)[0], method).status

    assert status("POST") == (status("GET") or status("GET")) == int(rest[:3])


def test_an_address_is_sent_as_it_was_written_and_a_long_header_is_read(raw):
    url, received = raw(
        b"HTTP/1.0 200 OK\r\nLink: <x>; rel=next; a=" + b"a" * 20_000 + b"\r\n\r\nok"
    )
    known = exchange(url.replace("//", "//ana:pw@") + "/a%2Fb/%7E?q=a%2Bb+c&r=[1]")
    assert received[0].startswith(b"GET /a%2Fb/%7E?q=a%2Bb+c&r=[1] HTTP/1.1\r\n")
    assert b"Authorization: Basic YW5hOnB3\r\n" in received[0]
    assert (known.content, known.next_link) == (b"ok", "x")
