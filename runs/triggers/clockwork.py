"""Whichever schedules and polls are due. Every worker looks, and skips what another has locked."""

from django.db import transaction
from django.db.models.functions import Now

from runs import clock
from runs.models import Trigger
from runs.triggers import polls, schedules
from runs.triggers.deliveries import Firing


def due() -> list[str]:
    return list(Trigger.objects.filter(next_at__lte=Now()).values_list("name", flat=True))


@transaction.atomic
def advance(name: str) -> None:
    firing = Firing.of(name, skip_locked=True)
    if not (firing and firing.row.next_at and firing.row.next_at <= clock.moment()):
        return
    config = firing.config
    if firing.row.run and not (config.enabled and config.poll):
        polls.retire(firing)
        firing.row.next_at = config.first_due(clock.moment())
    elif config.poll:
        polls.advance(firing)
    else:
        schedules.fire(firing)
    firing.row.save()
