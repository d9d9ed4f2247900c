"""The Celery app. Its queue is in Postgres, unless CELERY_BROKER_URL names another broker."""

from typing import Any

from celery import Celery
from django.conf import settings
from kombu.transport import pgmq
from pgmq import PGMQueue
from psycopg_pool import ConnectionPool

QUEUE = "loopwarden"
SILENCE_SECONDS = 5


class PostgresTransport(pgmq.Transport):
    """pgmq rebuilds connection strings and loses `sslmode` and quoting; this hands it a pool."""

    def _create_pgmq_client(self) -> PGMQueue:
        pool = ConnectionPool(
            settings.DATABASE_CONNINFO,
            min_size=1,
            max_size=1,
            timeout=5,
            # Or its pauses would double, and outlast an outage by as long again.
            reconnect_timeout=4,
            open=True,
            kwargs={"autocommit": True},
        )
        client = PGMQueue(pool=pool, conn_string=None, init_extension=False)
        client._own_pool = True
        return client


def _configuration() -> dict[str, Any]:
    in_postgres = {
        "broker_url": "pgmq://unused",
        "broker_transport": f"{__name__}:PostgresTransport",
        # Its NOTIFY mode deadlocks under concurrent publishers, so it polls. The interval
        # trades an approval's delay against what an idle installation costs.
        "broker_transport_options": {"wait_time_seconds": 0, "polling_interval": 0.075},
    }
    elsewhere = {
        "broker_url": settings.BROKER_URL,
        # Or a Redis that has gone silent would keep a process from ever stopping.
        "broker_transport_options": {
            "socket_timeout": SILENCE_SECONDS,
            "socket_connect_timeout": SILENCE_SECONDS,
        },
    }
    return {
        **(elsewhere if settings.BROKER_URL else in_postgres),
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
app.conf.update(_configuration())
