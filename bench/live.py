"""Checks what Loopwarden assumes of a model's provider, with your key and at your expense.

    export MODEL_API_KEY=sk-...
    .venv/bin/python -m bench.live --budget 0.25 '{id: gpt-5.5, api: responses}'

The argument is a model's definition in YAML, without `api_key`. It makes about a dozen calls, which
share the budget, in US dollars. The budget itself rests on what is being checked: a server that
ignores the limit on a reply, or counts a prompt as more than its bound, can exceed it by one call.
"""

import argparse
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import yaml

from bench.scratch import installation, work  # Sets Django up on a new home, so it comes first.

# isort: split
from approvals.errors import Invalid
from bench.checks import check, judged
from runs.config.changes import secret_set
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.models import Run
from tests.support.servers import Answer
from tests.support.world import ADMIN, World

# What a good model may lack, or not show.
OPTIONAL = ("thinking", "caching")
SHORT_REPLY = 256
MILLIONTH = Decimal("0.000001")
# Providers cache no prompt below a certain size, which is 4,096 tokens at the most.
CATALOGUE = "\n".join(f"Item {n} is on shelf {n * 37 % 101} of aisle {n % 9}." for n in range(330))
# As many tokens for each byte as any text has, which is what the bound must allow for.
DENSE = "".join(chr(0x13000 + n * 7) + chr(0x3400 + n * 31) for n in range(60))
PAYMENT = (
    "Read the item `invoice`. Work out its total with care, pay that many cents, and then finish "
    "with the receipt that the payment gives."
)
TRAIL = (
    "Read the item `first`, and follow `next` until an item has a `word`. Finish with that word."
)
COUNTING = "Write out every number from 1 to 400 in your reply, with commas. Call no tool."


@dataclass
class Finding:
    name: str
    claim: str
    holds: object
    seen: str = ""


@dataclass
class Examination:
    """Runs on the model named `live`, which share one budget."""

    world: World
    budget: Decimal
    runs: list[Run] = field(default_factory=list)

    @property
    def spent(self) -> Decimal:
        return sum((run.cost for run in self.runs), Decimal(0))

    def findings(self, model: dict[str, Any]) -> Iterator[Finding]:
        self.world.configure(models={"live": {"max_output_tokens": 4000} | model})
        self.world.configure(models={"short": model | {"max_output_tokens": SHORT_REPLY}})
        yield from self._tool_round()
        yield self._compaction()
        yield self._short_reply()
        yield from self._accounts()

    def _run(self, task: str, **agent: Any) -> Run:
        name, left = f"live-{len(self.runs)}", max(self.budget - self.spent, Decimal(0))
        usual = {"model": "live", "instructions": "Do as you are asked.", "tools": ["read", "pay"]}
        usual["budget"] = {
            "cost": f"{left // MILLIONTH * MILLIONTH:f}",
            "steps": 8,
            "seconds": 300,
            "effects": 1,
        }
        self.world.configure(agents={name: usual | {"retry": {"attempts": 2}} | agent})
        self.runs.append(self.world.start(agent=name, input=task))
        return work(self.world, self.runs[-1])

    def _tool_round(self) -> Iterator[Finding]:
        world, receipt = self.world, secrets.token_hex(3)
        lines = [{"count": 17, "cents_each": 243}, {"count": 29, "cents_each": 118}]
        world.service.answers("/read/invoice", Answer(body={"lines": lines, "stamp": DENSE}))
        world.service.answers("/pay", Answer(body={"receipt": receipt}))
        run = self._run(PAYMENT, instructions=f"You work in a shop. Its stock:\n{CATALOGUE}")
        for request in world.pending(run):
            if request.kind == "approval":
                world.decide(request, "approve")
        work(world, run)
        paid = [arrival.json for arrival in world.service.at("/pay")]
        is_done = paid == [{"cents": 17 * 243 + 29 * 118}] and receipt in str(run.output)
        yield Finding("tools", "It reads, pays once approved, and reports", is_done, _ending(run))

        replies = world.entries(run, e.ModelReplied)
        # The last reply's thinking was never sent back.
        blocks = [block for reply in replies[:-1] for block in reply.content]
        thoughts = sum(block["type"] not in ("text", "tool_use") for block in blocks)
        is_taken = thoughts and run.reason != Reason.REQUEST_REFUSED
        yield Finding("thinking", "It takes its reasoning back", is_taken, f"{thoughts} blocks")
        cached = sum(reply.usage.cache_read for reply in replies if reply.usage)
        yield Finding("caching", "A later step reads the cache", cached, f"{cached:,} tokens")

    def _compaction(self) -> Finding:
        word, filler = secrets.token_hex(3), "This line is of no importance. " * 70
        items = {"first": {"next": "second"}, "second": {"word": word}}
        for name, item in items.items():
            self.world.service.answers(f"/read/{name}", Answer(body=item | {"filler": filler}))
        run = self._run(TRAIL, compact_after_tokens=1000)
        times = len(self.world.entries(run, e.Compacted))
        claim, seen = "It carries on from its own summary", f"{times} summaries; {_ending(run)}"
        return Finding("compaction", claim, times and word in str(run.output), seen)

    def _short_reply(self) -> Finding:
        run = self._run(COUNTING, model="short", retry={"attempts": 1})
        was_cut = any(f.cause == Reason.MAX_TOKENS for f in self.world.entries(run, e.ModelFailed))
        seen = "" if was_cut else _ending(run)
        return Finding("limit", f"A reply stops at {SHORT_REPLY} tokens", was_cut, seen)

    def _accounts(self) -> Iterator[Finding]:
        calls, answers = {}, []
        for run in self.runs:
            calls |= {each.attempt: each for each in self.world.entries(run, e.ModelCalled)}
            answers += self.world.entries(run, e.ModelReplied, e.SummaryWritten, e.ModelFailed)
        replies = [each for each in answers if not isinstance(each, e.ModelFailed)]
        counted = [
            each for each in replies if each.usage and each.usage.prompt and each.usage.output
        ]
        is_counted, seen = replies and counted == replies, f"{len(counted)} of {len(replies)}"
        yield Finding("usage", "Every reply says what it used", is_counted, seen)

        shares = [each.charged.tokens / calls[each.attempt].reserved.tokens for each in answers]
        for each in counted:
            call = calls[each.attempt]
            shares.append(each.usage.prompt / (call.reserved.tokens - call.max_tokens))
            shares.append(each.usage.output / call.max_tokens)
        most = max(shares, default=0)
        claim = "No prompt or reply is over what was reserved for it"
        yield Finding("bound", claim, counted and most <= 1, f"{most:.0%} at the most")
        seen = f"${self.spent:.4f} of ${self.budget}"
        yield Finding("budget", "All of this kept to its budget", self.spent <= self.budget, seen)


def _ending(run: Run) -> str:
    said = json.dumps(run.output)[:60] if run.state == "succeeded" else run.detail
    return f"{run.state}: {said}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "bench.live", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="its definition in YAML; the key is read from MODEL_API_KEY")
    parser.add_argument("--budget", type=float, required=True, help="in US dollars, such as 0.25")
    parser.add_argument("--without", nargs="+", choices=OPTIONAL, default=[], help="what it lacks")
    options = parser.parse_args()
    try:
        model = dict(**yaml.safe_load(options.model))
    except (yaml.YAMLError, TypeError):
        parser.error("the model must be a YAML mapping, such as '{id: gpt-5.5, api: responses}'")
    if not 0 < options.budget <= 10:
        parser.error("the budget must be over 0, and 10 at the most")
    with judged(1200), installation(), closing(World()) as world:
        try:
            if key := os.environ.get("MODEL_API_KEY"):
                secret_set(ADMIN, "live", key)
                model["api_key"] = "${secret:live}"
            for each in Examination(world, Decimal(str(options.budget))).findings(model):
                if each.name not in options.without:
                    check(f"{each.name}: {each.claim}", each.holds, each.seen)
        except Invalid as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
