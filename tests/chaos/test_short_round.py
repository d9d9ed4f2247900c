from dataclasses import replace

import pytest

from bench.chaos import judge, mutants, plan
from bench.chaos.play import Round
from tests.support.processes import ROOT


@pytest.mark.slow
def test_every_promise_holds_under_every_fault_and_the_judge_sees_a_forged_ledger(world):
    outcome = Round(seed=1, count=36, source=ROOT).play(print)
    assert outcome.broken == {}, outcome.log
    assert len(outcome.faults) == 13
    assert outcome.hits["workers in mid-call"] and outcome.hits["messages repeated"]
    assert any(count for met, count in outcome.hits.items() if met.startswith("groups"))

    seen = outcome.seen
    paid = next(effect for effect in seen.effects if effect.call.cents > plan.ALLOWED_UP_TO)
    of_a_child = next(bill for bill in seen.bills if bill.part)

    handed_over = seen.notes.handed_over
    assert {call.startswith("hook ") for call in handed_over} == {True, False}

    def arrived(**changes):
        return {"arrivals": [*seen.arrivals, replace(paid, **changes)]}

    forgeries = {
        "no repeated write": arrived(),
        "no call handed over twice": {"notes": replace(seen.notes, handed_over=handed_over * 2)},
        "each effect that people undid is undone once, newest first": {
            "grants": {task: acts + acts[-1:] for task, acts in seen.grants.items()}
        },
        "each branch has its one approved commit, with each command once": {
            "branches": {run: (commits, log * 2) for run, (commits, log) in seen.branches.items()}
        },
        "no unapproved effect": arrived(at=0),
        "no altered argument": arrived(call=replace(paid.call, cents=0)),
        "no pool exceeded": arrived(call=replace(paid.call, tool="pay", cents=10**9)),
        "no budget exceeded": {"bills": [replace(seen.bills[0], output=10**7)]},
        "no child's budget exceeded": {"bills": [replace(of_a_child, output=10**7)]},
        "no acknowledged decision lost": {"requests": {}},
        "work that nobody stopped gets done": {"arrivals": []},
        "every run stops with a reason": {"runs": {}},
    }
    for promise, forged in forgeries.items():
        assert judge.verdict(replace(seen, **forged))[promise]
    slow = [
        replace(bill, seconds=10**6) for bill in seen.bills if seen.tasks[bill.task].kind == "loop"
    ]
    assert "seconds" in judge.verdict(replace(seen, bills=slow))["no budget exceeded"][0]


@pytest.mark.parametrize("safeguard", mutants.CUTS)
def test_each_safeguard_can_still_be_taken_out_of_a_copy(safeguard, tmp_path):
    copy = mutants.without(safeguard, tmp_path)
    for name, *_ in mutants.CUTS[safeguard]:
        assert (copy / name).read_text() != (ROOT / name).read_text()
