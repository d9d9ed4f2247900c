import signal

import psutil
from django.db import OperationalError, connection

from console import environment
from tests.support.waiting import until


def crash_postgres(meanwhile=lambda: None):
    """An immediate shutdown of the tests' own cluster. Its keeper starts it again."""
    pid = (environment.home().data / "postmaster.pid").read_text().split()[0]
    server = psutil.Process(int(pid))
    connection.close()
    server.send_signal(signal.SIGQUIT)
    meanwhile()
    until(lambda: not server.is_running())
    until(_answers, 90)


def _answers():
    try:
        connection.ensure_connection()
    except OperationalError:
        return False
    return True
