"""Installing and removing the demo, through the same actions that any admin uses."""

import json
import os
import re
import secrets
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from django.db import transaction

from approvals.actors import Actor, Permission, Role
from approvals.errors import Conflict, Refusal
from console import environment
from console.configuration.yaml_file import ConfigFile
from console.demo import returns
from console.stack import address
from console.stack.progress import say
from console.stack.supervisor import Child
from runs.actions import steering
from runs.config import catalog, changes, problems, references, versions
from runs.config.changes import config_apply, config_export, secret_set
from runs.config.document import Document, parse
from runs.core.format.status import ENDED
from runs.core.values import jsontext
from runs.doors import sandboxes
from runs.launch.starting import NewRun, run_start
from runs.models import Run

AGENT = "demo-support"
CODING_AGENT = "demo-coder"
RETURNS_AGENT = "demo-returns"
CLAUDE_AGENT = "demo-support-claude"
SECRET = "demo-order-desk"
DESK_ADDRESS = re.compile(r"http://127\.0\.0\.1:(\d+)")
STARTER = Actor("the demo", Role.SERVICE)
RUNS: list[dict[str, Any]] = [
    {"order": "1042", "message": "The machine leaks from its base. I would like my money back."},
    {"order": "1043", "message": "One leg of the table is cracked. Please refund it."},
    {"order": "1044", "message": "Two glasses came broken. A replacement or a refund is fine."},
    {"order": "1045", "message": "Where is my blanket?"},
    {"order": "1046", "message": "Has my lamp been delivered?", "steps": 1},
    {"order": "1048", "message": "Urgent: the kettle leaks. Refund it today."},
    {"order": "1O99", "message": "Where is my order?"},
]


def prepare(admin: Actor, *, wanted: bool) -> Child | None:
    """Configure the demo, and return its process for the supervisor, or None if there is no demo.

    A home's first start decides whether it has a demo: none is ever added later.
    """
    state = _read_state() or {"installed": wanted, "port": None, "runs_started": False}
    state["installed"] = state["installed"] and AGENT not in catalog.current().deleted.agents
    if wanted and state["installed"]:
        if SECRET not in catalog.current().encrypted_secrets:
            secret_set(admin, SECRET, secrets.token_urlsafe(24))
        old_port = state["port"]
        if not old_port or not address.becomes_free("127.0.0.1", old_port):
            state["port"] = _free_port()
        _configure(admin, old_port, state["port"])
    _write_state(state)
    if not (wanted and state["installed"]):
        return None
    return Child(
        "demo's order desk",
        ["console.demo", str(state["port"]), str(environment.home().file("demo-ledger.jsonl"))],
        {"ORDER_DESK_TOKEN": catalog.current().secret(SECRET)},
        stops_last=True,
    )


def start_runs() -> None:
    """Say where the desk's ledger is, and start the demo's runs if this home never has."""
    state = _read_state()
    say(f"The demo's order desk keeps its ledger at {_url(state['port'])}/ledger")
    if state["runs_started"]:
        return
    wanted: dict[str, dict[str, Any]] = {
        task["order"]: {
            "agent": AGENT,
            "input": {"order": task["order"], "message": task["message"]},
            "budget": {"steps": task.get("steps")},
        }
        for task in RUNS
    }
    if CODING_AGENT in catalog.current().document.agents:
        ticket = {"ticket": "Discounts are a cent off", "branch": "fix-discounts"}
        wanted["coding"] = {"agent": CODING_AGENT, "input": ticket}
    for key, new in wanted.items():
        try:
            labelled = NewRun.model_validate(new | {"labels": {"demo": "true"}})
            run_start(STARTER, labelled, f"demo-{key}")
        except Refusal as refusal:
            say(f"A demo run was not started: {refusal.message}")
    _write_state(state | {"runs_started": True})


def play_the_night(admin: Actor) -> None:
    """Add the returns agent, and have it refund 40 returns, once. 30 of them came too late."""
    if RETURNS_AGENT not in catalog.current().document.agents:
        config_apply(admin, _file("returns.yaml", _read_state()["port"]))
    for order in returns.OF_THE_NIGHT:
        new = NewRun(agent=RETURNS_AGENT, input={"returned": str(order)}, labels={"demo": "true"})
        run_start(STARTER, new, f"demo-{order}")


def is_installed() -> bool:
    return AGENT in catalog.current().document.agents


def owns(section: str, name: str) -> bool:
    """Whether a definition is one of the demo's."""
    return (section, name) in names()


@dataclass(frozen=True)
class Removal:
    """What removing the demo would do to each of its entries."""

    going: list[changes.Name]
    edited: list[changes.Name]
    # Unedited entries that stay, because something else that stays uses them or is guarded by them.
    needed: list[changes.Name]

    @property
    def digest(self) -> str:
        return jsontext.digest(jsontext.dumps(self.going))


def removal(config: catalog.Catalog) -> Removal:
    """Work out which of the demo's entries a removal would delete, and which it would keep."""
    present = [each for each in names() if each[1] in getattr(config.document, each[0])]
    edited = [each for each in present if _is_edited(*each)]
    going = removable(config.document, [each for each in present if each not in edited])
    return Removal(going, edited, [each for each in present if each not in (*going, *edited)])


def remove(admin: Actor, listed: str = "") -> list[str]:
    """Delete the demo's entries, cancel their runs, and return the names of entries that stay.

    `listed` is the digest of the removal that the admin was shown.
    """
    admin.require(Permission.CONFIGURE)
    with transaction.atomic():
        config = catalog.locked()
        plan = removal(config)
        if listed and listed != plan.digest:
            message = "Nothing was removed: the list has changed. Reload the page to see it."
            raise Conflict("edited_meanwhile", message)
        if users := changes.users_of(config, plan.going):
            raise Conflict("in_use", f"The demo is used by {', '.join(users)}. Change that first.")
        changes.delete_all(admin, config, plan.going)
    agents = [name for section, name in plan.going if section in ("agents", "flows")]
    for run in Run.objects.filter(agent__in=agents).exclude(state__in=ENDED).only("id"):
        with suppress(Conflict):
            steering.run_cancel(admin, run.id, "The demo was removed.")
    with suppress(Refusal):
        changes.secret_delete(admin, SECRET)
    return [versions.called(*each) for each in (*plan.edited, *plan.needed)]


def removable(whole: Document, candidates: list[changes.Name]) -> list[changes.Name]:
    """Return the candidates that the rest of a configuration neither uses nor is guarded by."""
    secret_names = {name for name, _ in references.secrets_in(whole)}

    def broken(document: Document) -> set[problems.Path]:
        return {problem.path for problem in references.broken(document, secret_names)}

    anyway = broken(whole)
    users = {
        each: {path[:2] for path in broken(whole.without([each])) - anyway} for each in candidates
    }
    for name, rule in whole.rules.items():
        if ("rules", name) in users and rule.then != "allow":
            users["rules", name] |= {("tools", tool) for tool in rule.tools or ()}
    going = candidates
    # Each candidate that stays may need further candidates to stay with it.
    while needed := [each for each in going if not users[each].issubset(going)]:
        going = [each for each in going if each not in needed]
    return going


@cache
def names() -> list[changes.Name]:
    """Return the section and the name of every definition that the demo can install."""
    whole = _file("returns.yaml", 1).merged_into(document(1))
    in_the_file = [(section, name) for section, name, _ in whole.definitions()]
    return [("agents", CLAUDE_AGENT), ("models", "demo-claude"), *in_the_file]


def desk_address() -> str | None:
    port = _read_state().get("port")
    return _url(port) if port else None


def _is_edited(section: str, name: str) -> bool:
    """Whether a definition differs from its first version, other than in the desk's port."""
    first = versions.data_of(section, name, 1)
    moved = json.loads(DESK_ADDRESS.sub(desk_address() or r"\g<0>", json.dumps(first)))
    return versions.data_in(versions.of(section, name).first()) not in (first, moved)


def on_claude(agent: dict[str, Any]) -> Document:
    """Return a document with a copy of the demo's agent that runs on Claude."""
    description = "The same agent and order desk, on Claude. A run spends real money."
    agents = {CLAUDE_AGENT: agent | {"model": "demo-claude", "description": description}}
    models = {"demo-claude": {"id": "claude-sonnet-5-6", "max_output_tokens": 4000}}
    return parse({"models": models, "agents": agents})


def document(port: int, *, with_coding: bool = True) -> Document:
    """Return the demo's configuration, for an order desk on `port`."""
    whole = Document()
    for name in ("support.yaml", "quotation.yaml", *["coding.yaml"] * with_coding):
        whole = _file(name, port).merged_into(whole)
    return whole


def _file(name: str, port: int) -> Document:
    source = Path(__file__).with_name(name).read_text("utf-8").replace("DESK", _url(port))
    return ConfigFile(name, source.encode()).document


def _configure(admin: Actor, old_port: int | None, port: int) -> None:
    """Install the demo or move it to a new port, keeping whatever an admin has changed in it."""
    if AGENT not in catalog.current().document.agents:
        config_apply(admin, document(port, with_coding=_can_code()))
    elif old_port and old_port != port:
        moved = json.dumps(config_export()).replace(_url(old_port), _url(port))
        config_apply(admin, parse(json.loads(moved)))
    agents = config_export()["agents"]
    if os.environ.get("ANTHROPIC_API_KEY") and CLAUDE_AGENT not in catalog.current().any_agent:
        config_apply(admin, on_claude(agents[AGENT]))


def _can_code() -> bool:
    """Whether this machine has a sandbox, with git beside it and Python inside it."""
    has_programs = shutil.which("git") and shutil.which("python3", path="/usr/local/bin:/usr/bin")
    return bool(has_programs) and not sandboxes.problem()


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _read_state() -> dict[str, Any]:
    path = environment.home().file("demo.json")
    return json.loads(path.read_text()) if path.exists() else {}


def _write_state(state: dict[str, Any]) -> None:
    draft = environment.home().file("demo.json.new")
    draft.write_text(json.dumps(state))
    draft.rename(draft.with_suffix(""))
