"""The Celery app. Its queue is in Postgres, unless CELERY_BROKER_URL names another broker."""

import ssl
from typing import Any
from urllib.parse import parse_qsl

from celery import Celery
from django.conf import settings
from kombu.transport import pgmq
from pgmq import PGMQueue
from psycopg_pool import ConnectionPool

QUEUE = "loopwarden"
SILENCE_SECONDS = 5
# Left to itself, kombu accepts any certificate.
_VERIFIED = {
    "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
    "amqps": {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None},
}


class PostgresTransport(pgmq.Transport):
    """The pgmq transport, on a connection pool of our own.

    Left to itself, pgmq rebuilds the connection string, and loses `sslmode` and quoting.
    """

    def _create_pgmq_client(self) -> PGMQueue:
        pool = ConnectionPool(
            settings.DATABASE_CONNINFO,
            min_size=1,
            max_size=1,
            timeout=5,
            # Without this, the pool's pauses keep doubling, and can double an outage's length.
            reconnect_timeout=4,
            open=True,
            kwargs={"autocommit": True},
        )
        client = PGMQueue(pool=pool, conn_string=None, init_extension=False)
        client._own_pool = True
        return client


def _external_broker(url: str) -> dict[str, Any]:
    """Return Celery's settings for a broker other than Postgres."""
    # Without timeouts, a Redis that has gone silent would keep a process from ever stopping.
    timeouts = {"socket_timeout": SILENCE_SECONDS, "socket_connect_timeout": SILENCE_SECONDS}
    options: dict[str, Any] = dict(timeouts)
    if url.startswith("sentinel:"):
        url, _, query = url.partition("?")
        given = dict(parse_qsl(query))
        options["master_name"] = given["master_name"]
        options["sentinel_kwargs"] = timeouts | {"password": given.get("sentinel_password")}
    return {
        "broker_url": url,
        # Celery lets CELERY_BROKER_URL override `broker_url`, but not these two.
        "broker_read_url": url,
        "broker_write_url": url,
        "broker_transport_options": options,
        "broker_use_ssl": _VERIFIED.get(url.partition(":")[0], False),
    }


def configuration() -> dict[str, Any]:
    in_postgres = {
        "broker_url": "pgmq://unused",
        "broker_transport": f"{__name__}:PostgresTransport",
        # pgmq's NOTIFY mode deadlocks under concurrent publishers, so workers poll. They
        # can do so slowly, because `wakeups` sends a NOTIFY of its own.
        "broker_transport_options": {"wait_time_seconds": 0, "polling_interval": 1},
    }
    return {
        **(_external_broker(settings.BROKER_URL) if settings.BROKER_URL else in_postgres),
        "broker_pool_limit": 2,
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        # A message is only a wake-up, and leases do the rest, so it is acknowledged at once.
        "task_acks_late": False,
        "task_ignore_result": True,
        "task_publish_retry": False,
        "task_default_queue": QUEUE,
        "worker_prefetch_multiplier": 1,
        "worker_enable_remote_control": False,
        "worker_hijack_root_logger": False,
        "worker_redirect_stdouts": False,
    }


app = Celery("loopwarden", fixups=[])
app.conf.update(configuration())
