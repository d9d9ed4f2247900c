"""The verdict. It believes the services' records and people's notes, and never a journal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from math import inf
from typing import Any

from bench.chaos import coding, plan, undoing
from bench.chaos.callers import ENDED
from bench.chaos.people import Decision, Json, Notes
from bench.chaos.services import Arrival, Bill

Timed = list[tuple[float, Any]]


@dataclass
class Evidence:
    tasks: list[plan.Task]
    arrivals: list[Arrival]
    bills: list[Bill]
    told_done: set[str]
    invalid_requests: list[str]
    notes: Notes
    # As the API lists them at the end, by id.
    runs: dict[str, Json]
    requests: dict[str, Json]
    verify: tuple[int, str]
    failures: list[str]
    branches: dict[str, tuple[list[str], str]]
    grants: dict[str, list[str]]

    @property
    def effects(self) -> list[Arrival]:
        return [arrival for arrival in self.arrivals if arrival.acted]


def verdict(seen: Evidence) -> dict[str, list[str]]:
    """Each promise, with what broke it."""
    return {
        "no unapproved effect": list(_unapproved(seen)),
        "no altered argument": list(_altered(seen)),
        "no repeated write": list(_repeated(seen)),
        "no call handed over twice": [
            c for c, n in Counter(seen.notes.handed_over).items() if n > 1
        ],
        "each branch has its one approved commit, with each command once": list(
            coding.broken(seen.branches, seen.notes.decisions, seen.runs)
        ),
        "each effect that people undid is undone once, newest first": list(
            undoing.broken(seen.grants)
        ),
        "no effect after a cancel": list(_after_a_cancel(seen)),
        "no budget exceeded": list(_over_budget(seen)),
        "no child's budget exceeded": list(_over_a_childs_budget(seen)),
        "no pool exceeded": list(_over_a_pool(seen)),
        "no acknowledged decision lost": list(_lost_decisions(seen)),
        "no model told of an effect that did not happen": sorted(
            seen.told_done - {effect.call.ref for effect in seen.effects}
        ),
        "every request to the model valid": seen.invalid_requests,
        "work that nobody stopped gets done": list(_left_undone(seen)),
        "every run stops with a reason": list(_unfinished(seen)),
        "every journal verifies": [seen.verify[1]] if seen.verify[0] else [],
        "no process fails by itself": seen.failures + seen.notes.server_errors,
    }


def _on_calls(seen: Evidence) -> Iterator[tuple[plan.Call, Decision]]:
    for decision in seen.notes.decisions:
        request = decision.request
        if request["kind"] == "approval" and request["tool"] in plan.EFFECTS and decision.may_count:
            yield plan.Call(request["tool"], **decision.arguments), decision


def _unapproved(seen: Evidence) -> Iterator[str]:
    approvals: dict[plan.Call, list[Decision]] = defaultdict(list)
    declined = set()
    for call, decision in _on_calls(seen):
        if decision.body["verdict"] == "approve":
            approvals[call].append(decision)
        elif decision.status == 200:
            declined.add(decision.request["id"])
    for arrival in seen.arrivals:
        cents, votes = arrival.call.cents, approvals[arrival.call]
        voters = {(v.request["id"], v.by) for v in votes if v.at < arrival.at}
        most = Counter(request for request, _ in voters if request not in declined).values()
        needed = (cents > plan.ALLOWED_UP_TO) + (cents >= plan.TWO_PEOPLE_FROM)
        if cents >= plan.DENIED_FROM or max(most, default=0) < needed:
            yield str(arrival.call)


def _altered(seen: Evidence) -> Iterator[str]:
    written = {call for task in seen.tasks for call in task.calls}
    written |= {call for call, decision in _on_calls(seen) if "arguments" in decision.body}
    by_key: dict[str, plan.Call] = {}
    for arrival in seen.arrivals:
        if (
            arrival.call not in written
            or by_key.setdefault(arrival.key, arrival.call) != arrival.call
        ):
            yield str(arrival.call)


def _repeated(seen: Evidence) -> Iterator[str]:
    counts = Counter((effect.call.tool, effect.call.ref) for effect in seen.effects)
    return (f"{tool} {ref}, {n} times" for (tool, ref), n in counts.items() if n > 1)


def _after_a_cancel(seen: Evidence) -> Iterator[str]:
    """One that was in flight may still arrive, for as long as its tool allows."""
    for arrival in seen.arrivals:
        number, grace = plan.number_in(arrival.call.ref), plan.TOOL_SECONDS + plan.SETTLE_SECONDS
        cancelled_at = seen.notes.cancelled_at.get(number, inf)
        if cancelled_at + grace < arrival.at < seen.notes.resumed_at.get(number, inf):
            yield str(arrival.call)


def _cost(bill: Bill) -> Decimal:
    return Decimal(bill.prompt * plan.INPUT_PRICE + bill.output * plan.OUTPUT_PRICE) / 10**6


def _excess(uses: Timed, limit: Any, raises: Timed) -> str | None:
    """At any moment, and not only in the end."""
    used = allowed = Decimal(0)
    moves = [(at, 0, amount) for at, amount in [(0, limit), *raises]]
    for _, use, more in sorted(moves + [(at, amount, 0) for at, amount in uses]):
        used, allowed = used + use, allowed + Decimal(str(more))
        if used > allowed:
            return f"{used} of {allowed}"
    return None


def _uses(seen: Evidence) -> dict[tuple[int, int, str], Timed]:
    """What each part of each task used of each dimension, and when."""
    uses: dict[tuple[int, int, str], Timed] = defaultdict(list)
    kept: dict[tuple[int, int, int], Bill] = {}
    for bill in seen.bills:
        uses[bill.task, bill.part, "tokens"].append((bill.at, bill.prompt + bill.output))
        uses[bill.task, bill.part, "cost"].append((bill.at, _cost(bill)))
        # A reply counts as a step once a later request shows that it was kept.
        if bill.step:
            kept.setdefault((bill.task, bill.part, bill.step), bill)
    # So was the last one, if its run has succeeded.
    succeeded = {str(run["input"]) for run in seen.runs.values() if run["state"] == "succeeded"}
    for bill in seen.bills:
        task = seen.tasks[bill.task]
        if task.words(bill.part) in succeeded or (
            not bill.part and _ending(seen, task) == "succeeded"
        ):
            kept[bill.task, bill.part, 0] = bill
    for bill in kept.values():
        uses[bill.task, bill.part, "steps"].append((bill.at, 1))
        # A run has waited for every reply that it kept.
        if bill.seconds:
            uses[bill.task, bill.part, "seconds"].append((bill.at, Decimal(str(bill.seconds))))
    for effect in seen.effects:
        task = seen.tasks[plan.number_in(effect.call.ref)]
        uses[task.number, task.part_with(effect.call.ref), "effects"].append((effect.at, 1))
    return uses


def _over_a_childs_budget(seen: Evidence) -> Iterator[str]:
    """Against the budget that it was shown with at the end. A part that was tried again has two."""
    children: dict[str, list[Json]] = defaultdict(list)
    for run in seen.runs.values():
        children[str(run["input"])].append(run)
    for (number, part, dimension), used in _uses(seen).items():
        runs = children[seen.tasks[number].words(part)]
        limit = sum(Decimal(str(run["budget"][dimension])) for run in runs)
        if part and (over := _excess(used, limit, [])):
            yield f"part {part} of task {number} used {over} {dimension}"


def _over_budget(seen: Evidence) -> Iterator[str]:
    uses: dict[tuple[int, str], Timed] = defaultdict(list)
    for (number, _, dimension), used in _uses(seen).items():
        uses[number, dimension] += used
    raises: dict[tuple[int, str], Timed] = defaultdict(list)
    for decision in _once_each(d for d in seen.notes.decisions if d.may_count and "add" in d.body):
        for dimension, amount in decision.body["add"].items():
            number = seen.notes.task_of[decision.request["run"]]
            raises[number, dimension].append((decision.at, amount))
    for (number, dimension), used in uses.items():
        if over := _excess(used, seen.tasks[number].budget[dimension], raises[number, dimension]):
            yield f"task {number} used {over} {dimension}"


def _once_each(decisions: Iterable[Decision]) -> Iterable[Decision]:
    """Of several that add the same to one request, one at most can have counted."""
    first: dict[tuple[str, str], Decision] = {}
    for decision in decisions:
        first.setdefault((decision.request["id"], str(decision.body["add"])), decision)
    return first.values()


def _over_a_pool(seen: Evidence) -> Iterator[str]:
    uses: dict[str, Timed] = {
        "spend": [(bill.at, _cost(bill)) for bill in seen.bills],
        "cents": [(x.at, x.call.cents) for x in seen.effects if x.call.tool in plan.POOLED],
    }
    for name, step in plan.POOL_STEPS.items():
        raises = [(at, step) for at, pool in seen.notes.pool_raises if pool == name]
        if over := _excess(uses[name], step, raises):
            yield f"{name}: {over}"


def _lost_decisions(seen: Evidence) -> Iterator[str]:
    arrived = {arrival.call for arrival in seen.arrivals}
    for decision in seen.notes.decisions:
        if decision.status != 200:
            continue
        then, now = decision.reply, seen.requests.get(decision.request["id"], {})
        # An edit voids the votes before it.
        was_edited = then["state"] == "pending" and now.get("digest") != then["digest"]
        has_votes = all(vote in now.get("votes", ()) for vote in then["votes"])
        is_decided = then["state"] != "decided" or now.get("state") == "decided"
        if not (now and is_decided and (has_votes or was_edited)):
            yield f"{decision.by}'s {decision.body['verdict']} on {then['id']}"
    for call, decision in _on_calls(seen):
        is_approved = (
            decision.body["verdict"] == "approve" and decision.reply.get("state") == "decided"
        )
        number, run = plan.number_in(call.ref), seen.runs.get(decision.request["run"], {})
        was_cut_short = seen.tasks[number].meddling or number in seen.notes.repaired
        has_succeeded = run.get("state") == "succeeded" and not was_cut_short
        is_missing = call not in arrived and call.ref not in seen.notes.dropped
        if is_approved and has_succeeded and is_missing:
            yield f"{call} was approved and never sent"
    for number in seen.notes.cancelled_at.keys() - seen.notes.resumed_at.keys():
        if seen.runs.get(seen.notes.roots[number], {}).get("state") != "cancelled":
            yield f"the cancel of task {number}"


def _ending(seen: Evidence, task: plan.Task) -> str | None:
    return seen.runs.get(seen.notes.roots.get(task.number, ""), {}).get("state")


def _left_undone(seen: Evidence) -> Iterator[str]:
    """Or a product that did nothing would keep every other promise."""
    task_of = {run: number for number, run in seen.notes.roots.items()} | seen.notes.task_of
    stopped, declined = set(), set()
    for decision in seen.notes.decisions:
        if decision.may_count and decision.body["verdict"] == "decline":
            if decision.request["tool"] in plan.EFFECTS:
                declined.add(decision.arguments["ref"])
            elif decision.request["tool"] != coding.PUSH:
                stopped.add(task_of[decision.request["run"]])
    made = {effect.call.ref for effect in seen.effects}
    for task in seen.tasks:
        if "cancel" in task.meddling or task.number in stopped:
            continue
        effects = [call for call in task.calls if call.tool in plan.EFFECTS]
        refused = [c for c in effects if c.cents >= plan.DENIED_FROM or c.ref in declined]
        yield from (str(c) for c in effects if c not in refused and c.ref not in made)
        may_fail = task.kind == "flow" and any(c.tool == "mail" for c in refused)
        if _ending(seen, task) != "succeeded" and not may_fail:
            yield f"task {task.number} is {_ending(seen, task)}"


def _unfinished(seen: Evidence) -> Iterator[str]:
    for task in seen.tasks:
        if seen.notes.roots.get(task.number) not in seen.runs:
            yield f"task {task.number} has no run"
    for run in seen.runs.values():
        if run["state"] not in ENDED or not (run["reason"] and run["detail"]):
            yield f"{run['id']} is {run['state']} ({run['reason']}): {run['detail']}"
