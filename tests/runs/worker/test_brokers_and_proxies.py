"""Brokers behind TLS or sentinels, and proxies. All of them listen on loopback."""

import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest
from celery import Celery
from django.conf import settings
from kombu.exceptions import OperationalError

from runs.adapters import http_clients
from runs.system import broker
from tests.support.certificates import self_signed
from tests.support.peers import needs_redis
from tests.support.processes import command, free_port, is_listening
from tests.support.servers import Listening, calls
from tests.support.waiting import until
from tests.support.world import PAY, READ


@pytest.fixture
def redis(tmp_path):
    started = []

    def redis(settings, *options):
        """`{port}` in its settings is the port, which is returned."""
        port, file = free_port(), tmp_path / f"{len(started)}.conf"
        file.write_text(f'bind 127.0.0.1\nsave ""\n{settings.format(port=port)}\n')
        arguments = ["redis-server", file, *options]
        started.append(subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.DEVNULL))
        until(lambda: is_listening(port))
        return port

    yield redis
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def echo(monkeypatch):
    def echo(url):
        """Passes a message through this broker, as Loopwarden would reach it."""
        monkeypatch.setenv("CELERY_BROKER_URL", url)
        monkeypatch.setattr(settings, "BROKER_URL", url)
        app = Celery(set_as_current=False, fixups=[], changes=broker.configuration())
        with app.connection_for_write() as link:
            link.ensure_connection(max_retries=0)
            with link.SimpleQueue("test") as queue:
                queue.put("hello")
                return queue.get(timeout=10).payload

    return echo


@pytest.fixture
def certificate(tmp_path):
    for name, pem in zip(("cert.pem", "key.pem"), self_signed("localhost"), strict=True):
        (tmp_path / name).write_text(pem)
    return tmp_path / "cert.pem"


@pytest.mark.slow
@needs_redis
def test_redis_over_tls_has_its_certificate_checked(redis, echo, certificate, monkeypatch):
    files = "tls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no"
    port = redis("port 0\ntls-port {port}\n" + files)
    with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
        echo(f"rediss://localhost:{port}")
    assert echo(f"rediss://localhost:{port}?ssl_ca_certs={certificate}") == "hello"
    with pytest.raises(OperationalError, match="mismatch"):
        echo(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert echo(f"rediss://localhost:{port}") == "hello"


def test_amqp_over_tls_has_its_certificate_checked(echo, certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    greetings = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as link:
                greetings.append(link.recv(4))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        port = server.server_address[1]
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            echo(f"amqps://localhost:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(OperationalError, match="mismatch"):
            echo(f"amqps://127.0.0.1:{port}")
        certificate.write_text("".join(self_signed("127.0.0.1")))
        context.load_cert_chain(certificate)
        with pytest.raises(OperationalError):
            echo(f"amqps://127.0.0.1:{port}")
        server.shutdown()
    assert greetings == [b"AMQP"]


@needs_redis
def test_sentinels_name_the_redis(redis, echo):
    main = redis("port {port}\nrequirepass for-redis")
    monitor = f"sentinel monitor queue 127.0.0.1 {main} 1\nsentinel auth-pass queue for-redis"
    port = redis("port {port}\nrequirepass for-sentinels\n" + monitor, "--sentinel")
    addresses = ";".join(
        f"sentinel://:for-redis@127.0.0.1:{each}/1" for each in (free_port(), port)
    )
    assert echo(f"{addresses}?master_name=queue&sentinel_password=for-sentinels") == "hello"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"CELERY_BROKER_URL": "sentinel://127.0.0.1:1"}, "?master_name=NAME"),
        ({"all_proxy": "socks4://user:hidden@127.0.0.1:1"}, "ALL_PROXY must start with"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(variables, said):
    result = command("worker", **variables)
    assert (result.returncode, said in result.stderr, "hidden" in result.stderr) == (1, True, False)


@pytest.fixture
def use_proxy(monkeypatch):
    def use_proxy(url):
        for scheme in ("http", "https", "all", "no"):
            monkeypatch.delenv(f"{scheme}_proxy", raising=False)
            monkeypatch.delenv(f"{scheme.upper()}_PROXY", raising=False)
        monkeypatch.setenv("ALL_PROXY", url)
        http_clients.shared_client.cache_clear()

    yield use_proxy
    http_clients.shared_client.cache_clear()


def test_calls_go_through_a_socks_proxy(world, use_proxy):
    asked = []

    class Socks(socketserver.StreamRequestHandler):
        """RFC 1928, for a host's name and without a password. Every name is the test's service."""

        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            asked.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            world.service._handler(self.request, self.client_address, self.server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        use_proxy(f"socks5://127.0.0.1:{proxy.server_address[1]}")
        world.tool("read", http={"url": "http://shop.invalid/read/{item}"})
        world.run(calls(READ))
        proxy.shutdown()
    assert (asked, world.model.results[0]["content"]) == ([b"shop.invalid"], '{"ok": "/read/a"}')


def test_a_write_for_which_a_proxy_opens_no_tunnel_is_not_in_doubt(world, use_proxy):
    # It knows no CONNECT, and answers 501.
    proxy = Listening()
    use_proxy(proxy.url)
    world.agent(retry={"attempts": 1})
    world.tool("pay", http={"url": "https://shop.invalid/pay"})
    world.approve_and_work(world.run(calls(PAY)))
    proxy.stop()
    assert (
        "The proxy did not connect to the service. It did not" in world.model.results[0]["content"]
    )
