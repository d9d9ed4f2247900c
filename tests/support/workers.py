"""Real worker processes, as the database knows them."""

from runs.models import Worker
from tests.support.waiting import until


def once_alive(worker):
    until(Worker.objects.filter(id__contains=f":{worker.pid}:").exists, 90)
    return worker
