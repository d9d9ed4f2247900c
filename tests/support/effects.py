"""Payments that a rule allows and `send` undoes, and a draft of the world's agent."""

from approvals.models import Request
from runs.actions import afterwards, backtests
from runs.config import drafts
from runs.config.document import parse
from runs.effects import listing
from runs.proving import backtesting
from tests.support.servers import Answer, calls
from tests.support.world import ADMIN, OPERATOR, pay

DRAFT = "Help, but carefully."


def undoable(world):
    world.rule("small", "allow", tools=["pay"])
    world.tool("pay", undo={"tool": "send", "arguments": {"text": "result.id"}})
    world.service.answers("/pay", lambda got: Answer(body={"id": f"p{got.json['cents']}"}))


def pays(world, *amounts, **fields):
    return world.run(*(calls(pay(cents)) for cents in amounts), **fields)


def effects(actor=ADMIN, **chosen):
    """The payments, oldest first."""
    found = listing.effects_for(actor, listing.EffectFilter(**{"tool": "pay"} | chosen))
    return list(found.order_by("created_at"))


def ids(**chosen):
    return [each.id for each in effects(**chosen)]


def undo(by=OPERATOR, **chosen):
    return afterwards.effects_undo(by, ids(**chosen), "It was wrong.")


def taken_back(world):
    return [arrival.json["text"] for arrival in world.service.at("/send")]


def draft(world, name="agent", **changes):
    agent = world.config["agents"][name] | {"instructions": DRAFT} | changes
    drafts.drafts_apply(ADMIN, parse({"agents": {name: agent}}))


def start_backtest(*runs, **fields):
    new = {"agent": runs[0].agent, "runs": [str(run.id) for run in runs]} | fields
    return backtests.backtest_start(OPERATOR, backtests.NewBacktest(**new))


def backtest(world, *runs, **fields):
    """Returns the report, having checked that no service was reached and nobody was asked."""
    before = len(world.service.arrivals), Request.objects.count()
    started = start_backtest(*runs, **fields)
    for _ in range(50):
        world.work_on_all()
        backtesting.advance_all()
        if backtests.backtest_get(ADMIN, started.id).state != "running":
            break
    assert (len(world.service.arrivals), Request.objects.count()) == before
    return backtests.backtest_report(ADMIN, started.id)
