"""Calls over TLS, as every hosted model and nearly every service takes them."""

import ssl

import httpx2
import pytest

from runs.adapters import http_clients
from runs.adapters.direct_transport import DirectTransport
from runs.system import event_loop
from tests.support.certificates import self_signed
from tests.support.servers import Listening


class Secure(Listening):
    def __init__(self, context):
        self.ports = []
        super().__init__()
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def serve(self, handler):
        self.ports.append(handler.client_address[1])
        handler.answer(200, {"got": len(handler.read_body())})


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    certificate, key = self_signed("localhost")
    (file := tmp_path_factory.mktemp("tls") / "both.pem").write_text(certificate + key)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    server = Secure(context)
    server.trusted = ssl.create_default_context(cadata=certificate)
    yield server
    server.stop()


def post(transport, url, times=1):
    async def send():
        async with httpx2.AsyncClient(transport=transport, trust_env=False) as client:
            return [(await client.post(url, content=bytes(300_000))).json() for _ in range(times)]

    return event_loop.start(send()).result()


def test_a_trusted_server_is_called_on_one_connection(secure):
    answers = post(DirectTransport(secure.trusted), f"https://localhost:{secure.port}", times=2)
    assert (answers, len(set(secure.ports))) == ([{"got": 300_000}] * 2, 1)


def test_a_certificate_for_another_host_is_refused(secure):
    with pytest.raises(httpx2.ConnectError, match="mismatch"):
        post(DirectTransport(secure.trusted), f"https://127.0.0.1:{secure.port}")


@pytest.mark.parametrize("reuse_connections", [True, False])
def test_the_shared_clients_refuse_a_certificate_that_nobody_vouches_for(secure, reuse_connections):
    url = httpx2.URL(f"https://localhost:{secure.port}")
    client = http_clients.client_for(url, reuse_connections=reuse_connections)
    with pytest.raises(httpx2.ConnectError, match="self-signed"):
        event_loop.start(client.send(httpx2.Request("GET", url), stream=True)).result()
