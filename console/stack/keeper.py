"""The process that keeps the embedded Postgres running while any command is using it.

Each command holds a shared lock on `users.lock`. When none does, however they ended, the keeper
stops Postgres and exits. So commands can start and end in any order, with or without `up`.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from console.environment import Home, SetupError
from console.stack import locks
from console.stack.cluster import Cluster

POLL_SECONDS = 0.1
# After the first seconds, in which a short command ends, an idle installation should cost little.
SETTLED_POLL_SECONDS = 0.5
# After a crash, Postgres refuses to start until the last of its old processes has gone.
FAILED_STARTS = 20


def keep(cluster: Cluster, keeper_lock: int) -> None:
    """Run Postgres, restarting it if it dies, until no command holds `users.lock`."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server, started_at, failed_starts = cluster.start(sys.stdout.buffer), time.monotonic(), 0
    try:
        while not (last_user := locks.try_exclusive(cluster.home.path / "users.lock")):
            is_new = time.monotonic() - started_at < 10
            time.sleep(POLL_SECONDS if is_new else SETTLED_POLL_SECONDS)
            if server.poll() is not None:
                failed_starts = failed_starts + 1 if time.monotonic() - started_at < 5 else 0
                if cluster.home.is_full:
                    # Keep trying: Postgres starts once there is room, and nobody else would start
                    # it.
                    failed_starts = 0
                    time.sleep(1)
                if failed_starts >= FAILED_STARTS:
                    sys.exit("Postgres keeps stopping.")
                time.sleep(2 * POLL_SECONDS)
                server, started_at = cluster.start(sys.stdout.buffer), time.monotonic()
    finally:
        server.send_signal(signal.SIGINT)
        server.wait()
        with suppress(OSError):
            cluster.home.sockets.rmdir()
        # Release this before `users.lock`, so that a command waiting for that finds no keeper.
        os.close(keeper_lock)
    last_user.close()


if __name__ == "__main__":
    try:
        keep(Cluster(Home(Path(sys.argv[1])), Path(sys.argv[2])), int(sys.argv[3]))
    except SetupError as error:
        sys.exit(str(error))
