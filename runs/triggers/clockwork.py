"""Whichever schedules and polls are due. Every worker looks, and skips what another has locked."""

from django.db import transaction
from django.db.models.functions import Now

from runs import clock
from runs.config import catalog
from runs.limits import halts
from runs.models import Trigger
from runs.triggers import polls, schedules
from runs.triggers.deliveries import Firing


def due() -> list[str]:
    names = list(Trigger.objects.filter(next_at__lte=Now()).values_list("name", flat=True))
    return [] if names and halts.of_triggers(catalog.current()) else names


@transaction.atomic
def advance(name: str) -> None:
    rows = Trigger.objects.select_for_update(skip_locked=True)
    if not (row := rows.filter(name=name, next_at__lte=clock.moment()).first()):
        return
    if not (config := catalog.current().document.triggers.get(name)):
        polls.retire(row)
        row.delete()
        return
    firing = Firing(row, config)
    if firing.row.run and not (config.enabled and config.poll):
        polls.retire(row)
        firing.row.next_at = config.first_due(clock.moment())
    elif config.poll:
        polls.advance(firing)
    else:
        schedules.fire(firing)
    firing.row.save()
