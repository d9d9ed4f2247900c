import pytest

from runs.models import Delivery


@pytest.fixture
def trigger(world):
    return lambda **fields: world.configure(triggers={"it": {"agent": "agent"} | fields})


def outcomes():
    return list(Delivery.objects.order_by("id").values_list("outcome", flat=True))
