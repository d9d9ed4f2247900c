"""Seeded graphs, with failures, declines, cancels, crashes and repairs, on the real runtime."""

import random
from collections import Counter

import pytest

from approvals.errors import Invalid
from approvals.models import Request
from runs import actions, journal, steering
from runs.core import entries as e
from runs.core.states import ENDED
from runs.models import Run
from tests.support.flows import finishes
from tests.support.servers import Answer, calls
from tests.support.world import OPERATOR

KINDS = ("read", "send", "send", "agent", "for_each", "transform", "route", "ask", "all", "any")


def a_node(chance, name, earlier):
    sources = chance.sample(sorted(earlier), min(len(earlier), chance.choice([0, 1, 1, 2, 3])))
    after = []
    for source in sources:
        ports = ["", *["left", "right"] * ("route" in earlier[source])]
        if earlier[source]["on_failure"] != "continue" and chance.random() < 0.25:
            earlier[source]["on_failure"], ports = "branch", ["failed"]
        after.append(f"{source}.{chance.choice(ports)}".rstrip("."))
    kind = chance.choice(KINDS if len(sources) > 1 else KINDS[:-2])
    return {"after": after, "on_failure": chance.choice(["fail", "continue"])} | {
        "read": {"tool": "read", "arguments": {"item": f"'{name}'"}},
        "send": {"tool": "send", "arguments": {"text": f"'{name}'"}},
        "agent": {"agent": "agent", "task": f"['{name}']"},
        "for_each": {"agent": "agent", "for_each": f"[['{name}a'], ['{name}b']]"},
        "transform": {"transform": chance.choice(["1", "1", "input.missing"])},
        "route": {
            "route": [{"name": "left", "when": chance.choice(["true", "false"])}, {"name": "right"}]
        },
        "ask": {"ask": f"{name}?"},
        "all": {"join": "all"},
        "any": {"join": "any"},
    }[kind]


def configure(chance, flow):
    while True:
        nodes = {}
        for number in range(chance.randint(3, 9)):
            nodes[f"n{number}"] = a_node(chance, f"n{number}", nodes)
        try:
            return flow.has(**nodes)
        except Invalid as refusal:
            if "unreachable" not in refusal.message:
                raise


def disturb(chance, world, root):
    """One thing that a worker or a person could do next."""
    queued = list(Run.objects.filter(root=root, state="queued").order_by("created_at"))
    asked = list(Request.objects.filter(state="pending").order_by("created_at", "summary"))
    if chance.random() < 0.04 and world.fresh(root).state != "succeeded":
        actions.run_cancel(OPERATOR, root.id)
    elif queued and (not asked or chance.random() < 0.7):
        run = chance.choice(queued)
        if chance.random() < 0.1:
            world.worker.leases.release(world.worker.leases.claim(run.id)[0])
            world.take_away(run)
        else:
            world.worker.advance(run.id)
    elif asked:
        request = chance.choice(asked)
        verdicts = (
            ["happened"] if request.kind == "unknown_outcome" else ["approve"] * 3 + ["decline"]
        )
        world.decide(request, chance.choice(verdicts))
    world.sweep()


@pytest.mark.parametrize("seed", range(4))
def test_every_flow_stops_with_a_reason_and_no_node_runs_twice(world, flow, seed):
    chance, acted = random.Random(seed), Counter()

    def answer(arrival):
        name = arrival.json["text"] if arrival.method == "POST" else arrival.path
        fate = random.Random(f"{seed} {name} {len(world.service.arrivals)}").random()
        acted[name] += arrival.method == "POST" and fate > 0.2
        return (
            Answer(422) if fate <= 0.2 else Answer(hang_up=arrival.method == "POST" and fate > 0.9)
        )

    def steps(task):
        gives_up = random.Random(f"{seed} {task}").random() < 0.3
        return [
            calls(("send", {"text": task[0]})),
            finishes(1, "impossible" if gives_up else "done"),
        ]

    world.rule("some", "allow", tools=["send"], when="args.text < 'n4'")
    for path in ("/read", "/send"):
        world.service.answers(path, answer)
    flow.each_child(steps)
    for _ in range(8):
        configure(chance, flow)
        acted.clear()
        root = flow.root = world.start(agent="flow", input={})
        repairs = 2
        for _ in range(300):
            is_quiet = not (flow.pending or Run.objects.exclude(state__in=ENDED).exists())
            if is_quiet and world.fresh(root).state != "succeeded" and repairs:
                repairs -= 1
                steering.run_resume(OPERATOR, root.id, "Mended.")
            elif is_quiet:
                break
            else:
                disturb(chance, world, root)
        assert is_quiet, (flow.nodes, world.fresh(root).detail)
        check(world, flow, acted)


def check(world, flow, acted):
    root, state = flow.root, flow.state
    assert max(acted.values(), default=0) <= 1
    assert root.reason in ("unverified", "node_failed", "cancelled") and root.detail
    if root.state == "succeeded":
        assert all(state.node(vertex.name).has_ended for vertex in state.graph)
        assert state.lent == state.spent_below
    if root.state == "failed":
        assert any(f"{n} failed. {node.detail}" in root.detail for n, node in state.nodes.items())

    done = set()
    for _, _, entry in journal.read(root.id, kinds=[e.NodeStarted, e.NodeEnded]):
        assert entry.node not in done
        if isinstance(entry, e.NodeEnded) and entry.outcome != "failed":
            done.add(entry.node)
    children = Counter(str(child.input) for child in flow.children())
    assert max(children.values(), default=0) <= 1
