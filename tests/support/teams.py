"""An agent `boss`, with no tools of its own, that delegates to the world's `agent`."""

from runs.models import Run
from tests.support.servers import says


def delegate(task="Do it.", to="agent", **more):
    return "delegate", {"agent": to, "task": task} | more


class Team:
    def __init__(self, world):
        self.world, self._steps = world, {}
        self.hire("boss", delegates=["agent"])
        world.model.script = self._next_step

    def hire(self, name, **fields):
        plain = {"model": "model", "instructions": f"You are {name}."}
        self.world.configure(agents={name: plain | fields})

    def plays(self, agent, *steps):
        self._steps[agent] = steps

    def run(self, **fields):
        root = self.world.start(agent="boss", **fields)
        self.world.work_on_all()
        return self.world.fresh(root)

    def children(self, **filters):
        return list(Run.objects.filter(parent__isnull=False, **filters).order_by("created_at"))

    def sent_to(self, agent):
        return [body for body in self.world.model.requests if self._agent_of(body) == agent]

    def told(self, agent="boss"):
        """The results in its last request."""
        blocks = [b for message in self.sent_to(agent)[-1]["messages"] for b in message["content"]]
        return [str(block["content"]) for block in blocks if block["type"] == "tool_result"]

    def _agent_of(self, body):
        first = str(body["system"]).partition("You are ")[2].partition(".")[0]
        return first if first in self.world.config["agents"] else "agent"

    def _next_step(self, body):
        position = sum(message["role"] == "assistant" for message in body["messages"])
        steps = self._steps.get(self._agent_of(body), ())
        return steps[position] if position < len(steps) else says("All done.")
