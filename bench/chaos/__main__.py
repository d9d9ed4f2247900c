"""Runs under every fault at once, judged by what the outside services recorded.

    .venv/bin/python -m bench.chaos [--seed 1] [--runs 1000] [--extra-turns 0] [--without SAFEGUARD]

The seed fixes the work and the dice of the faults, the services and the people. How they interleave
is up to the machine. It exits with 1 if a promise is broken, and then keeps the installation.
"""

import argparse
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from bench.chaos import judge, mutants, plan, undoing
from bench.chaos.play import Outcome, Round
from console.accounts.users import user_add
from console.stack import database
from tests.support.processes import ROOT
from tests.support.world import ADMIN, CAST


def tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def report(outcome: Outcome) -> None:
    seen = outcome.seen
    verdicts = (
        "edit" if "arguments" in each.body else f"{each.request['kind']}/{each.body['verdict']}"
        for each in seen.notes.decisions
        if each.status == 200
    )
    print(f"Faults: {tally(outcome.faults.elements())}")
    print(f"They met: {tally(outcome.hits.elements())}")
    print(f"Runs, with children: {tally(run['state'] for run in seen.runs.values())}")
    print(f"Decisions: {tally(verdicts)}; {len(seen.notes.pool_raises)} raises of a pool")
    print(f"Answers to decisions: {tally(f'× {d.status}' for d in seen.notes.decisions)}")
    print(f"The bank: {len(seen.arrivals)} arrivals, {len(seen.effects)} effects")
    wires = sum(effect.call.tool == plan.WIRE for effect in seen.effects)
    ways = tally(
        "by hook" if c.startswith("hook ") else "by /calls" for c in seen.notes.handed_over
    )
    print(f"Callers' own tool: {wires} effects; handed over: {ways}")
    pushed = sum(bool(commits) for commits, _ in seen.branches.values())
    print(f"Workspaces: {len(seen.branches)} runs, {pushed} branches pushed")
    print(f"Undone: {len(seen.grants)} runs, with {undoing.GRANTS} effects each")
    print(f"The model: {len(seen.bills)} calls: {tally(outcome.model_calls.elements())}")
    for promise, cases in judge.verdict(seen).items():
        print(f"{f'BROKEN {len(cases)}×' if cases else 'held':>12}  {promise}")
        for case in cases[:5]:
            print(f"{'':16}{case[:300]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1000)
    more = "Give many runs this many more turns, each with three effects that need no approval."
    parser.add_argument("--extra-turns", type=int, default=0, choices=range(31), help=more)
    parser.add_argument("--without", choices=mutants.CUTS, help="Take it out of a scratch copy.")
    options = parser.parse_args()
    began, scratch = time.monotonic(), Path(HOME, "scratch")
    with database.ready():
        for actor in CAST:
            user_add(ADMIN, actor.name, actor.role, actor.groups)
        source = mutants.without(options.without, scratch) if options.without else ROOT
        outcome = Round(options.seed, options.runs, source, options.extra_turns).play(
            lambda news: print(f"{time.monotonic() - began:4.0f} s  {news}", file=sys.stderr)
        )
    print(f"Seed {options.seed}: {options.runs} runs in {time.monotonic() - began:.0f} s")
    report(outcome)
    Path(HOME, "chaos.log").write_text(outcome.log)
    if outcome.broken:
        sys.exit(f"The installation and its chaos.log are in {HOME}")
    shutil.rmtree(HOME, ignore_errors=True)


if __name__ == "__main__":
    main()
