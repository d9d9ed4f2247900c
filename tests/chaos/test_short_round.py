from dataclasses import replace

import pytest

from bench.chaos import judge, mutants, plan
from bench.chaos.play import Round
from tests.support.processes import ROOT


def test_every_promise_holds_under_every_fault_and_the_judge_sees_a_forged_ledger(world):
    outcome = Round(seed=1, count=36, source=ROOT).play(print)
    assert outcome.broken == {}, outcome.log
    assert len(outcome.faults) == 9

    seen = outcome.seen
    paid = next(effect for effect in seen.effects if effect.call.cents > plan.ALLOWED_UP_TO)
    forged = {
        "no repeated write": paid,
        "no unapproved effect": replace(paid, at=0, acted=False),
        "no altered argument": replace(paid, call=replace(paid.call, cents=0), acted=False),
    }
    for promise, arrival in forged.items():
        assert judge.verdict(replace(seen, arrivals=[*seen.arrivals, arrival]))[promise]


@pytest.mark.parametrize("safeguard", mutants.CUTS)
def test_each_safeguard_can_still_be_taken_out_of_a_copy(safeguard, tmp_path):
    copy = mutants.without(safeguard, tmp_path)
    for name, *_ in mutants.CUTS[safeguard]:
        assert (copy / name).read_text() != (ROOT / name).read_text()
