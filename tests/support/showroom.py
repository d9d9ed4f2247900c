"""An installation with something on every page, and `text` in every field that holds any."""

import json

from approvals.actors import Role
from console.accounts import tokens, users
from console.models import User
from runs.actions import (
    afterwards,
    backtests,
    following,
    halting,
    note_keeping,
    rolling_out,
    steering,
)
from runs.config import changes
from runs.doors import servers
from runs.effects import sampling
from runs.journal import files
from runs.launch import connection_tests, external_runs
from runs.triggers import webhooks
from tests.support import effects, samples
from tests.support.flows import Flow, finishes, reads
from tests.support.mcp_http import McpServer
from tests.support.servers import Answer, Refuses, calls, says
from tests.support.teams import Team, delegate
from tests.support.world import (
    ADMIN,
    FINANCE,
    OPERATOR,
    PAY,
    READ,
    SERVICE,
    SHOP_TOKEN,
    pay,
    schema,
)
from tests.support.writes import LOST


def fill(world, text):
    configure(world, text)
    add_runs(world, text)
    add_deliveries(world, text)
    add_children(world, text)
    add_flows(world, text)
    add_mail_and_notes(world, text)
    add_the_morning_after(world, text)
    halting.halt_lift(OPERATOR, halting.halt_create(OPERATOR, _halt("effects", None, text)).id)
    halting.halt_create(OPERATOR, _halt("tool", "ledger", text))
    visitor, _ = users.user_add(ADMIN, "visitor", Role.MANAGER, ["auditors"])
    printable = "".join(filter(str.isprintable, text))
    for user in (visitor, User.objects.get(username=ADMIN.name)):
        tokens.token_create(ADMIN, user, printable)


def configure(world, text):
    mcp = McpServer()
    mcp.offers("look", schema(item="string"), description=text)
    mcp.offers(text, description=text)
    world.server("shop", url=mcp.url, tools={"look": {"effect": "read"}, "pay": {}})
    mcp.offers("pay", schema(cents="integer"), description=text)
    servers.check("shop")
    mcp.stop()
    field = {"type": "string", "title": text, "description": text, "examples": [text]}
    fields = {"text": field, "tone": {"enum": [text, "dry"]}}
    world.tool("send", description=text, summary="Send {args.text}")
    world.tool("send", input_schema={"properties": fields})
    world.tool("send", preview={"tool": "read", "arguments": {"item": "'a'"}})
    world.agent(description=text, instructions=text, constraints=[text], title="About {input.text}")
    world.agent(
        input_schema={"type": "object", "properties": fields}, tools=["read", "pay", "send"]
    )
    world.rule(
        "large", "ask", when="args.cents > 500", approvals=2, group="finance", description=text
    )
    world.pool("spend", cost=100)
    world.pool("paid", tools=["pay"], sum="args.cents", limit=100_000)
    changes.secret_set(ADMIN, "unused", "nobody-uses-this")
    provider = {
        "issuer": "http://127.0.0.1:1",
        "client_id": text,
        "client_secret": "${secret:shop}",
    }
    world.configure(
        models={"model": {"label": text}},
        skills={"manners": {"description": text, "instructions": text}},
        notifications={"hook": {"url": f"json://127.0.0.1:{world.service.port}/hook"}},
        identity_providers={"acme": provider | {"label": text, "roles": {"manager": [text]}}},
        roles={"manager": {"require_totp": False}},
    )


def add_mail_and_notes(world, text):
    nowhere = {"imap": "imap://127.0.0.1:1", "smtp": "smtp://127.0.0.1:1"}
    clerk = {"model": "model", "instructions": text, "tools": ["desk__*", "notes__*"]}
    slack = {"bot_token": "xoxb-unused", "app_token": "xapp-unused", "channel": text}
    world.configure(
        mailboxes={"desk": nowhere | {"address": "a@shop.example", "password": "${secret:shop}"}},
        memories={"notes": {"scope": "input.text", "description": text}},
        servers={"hosted": {"url": "http://127.0.0.1:1/mcp", "oauth": "connect"}},
        agents={"clerk": clerk},
        triggers={"mail": {"agent": "clerk", "mailbox": "desk"}},
        notifications={"team": {"slack": slack | {"api_url": "http://127.0.0.1:1"}}},
    )
    note = note_keeping.note_add(OPERATOR, "notes", text, text)
    mail = ("desk__send", {"to": "b@buyer.example", "subject": "Bolts", "text": text})
    asked = calls(mail, ("notes__forget", {"id": note.id}))
    first = world.run(says(text), asked, agent="clerk", input={"text": text})
    world.work(following.run_follow_up(OPERATOR, first.id, text))


def add_the_morning_after(world, text):
    undo = {"tool": "mend", "arguments": {"text": "args.text"}}
    tool = world.config["tools"]["send"] | {"preview": None}
    judged = {"name": text, "judge": {"model": "model", "rubric": text}}
    agent = {"model": "model", "instructions": text, "tools": ["post", "read"], "checks": [judged]}
    world.configure(tools={"post": tool | {"undo": undo}, "mend": tool}, agents={"poster": agent})
    world.rule("posts", "allow", tools=["post"])
    sampling.sampling_set(ADMIN, "poster", 100)
    passes = calls(("verdict", {"passed": True, "reason": text}))

    def plays(*steps):
        world.model.plays(*steps)
        usual = world.model.script
        world.model.script = lambda body: passes if len(body["tools"]) == 1 else usual(body)

    plays(calls(("post", {"text": text}), ("post", {"text": "Fine."})))
    run = world.run(agent="poster", input=text)
    posts = effects.ids(tool="post")
    afterwards.effects_review(OPERATOR, posts[:1], "wrong", text)
    afterwards.effects_undo(OPERATOR, posts[:1], text)
    world.work_on_all()
    effects.draft(world, "poster", instructions=f"{text}!")
    plays(calls(("post", {"text": f"{text}!"}), ("read", {"item": text})))
    backtests.set_add(OPERATOR, "poster", "golden", [run.id])
    effects.backtest(world, run, with_live=True)
    rolling_out.rollout_set(ADMIN, "poster", 10)


def add_runs(world, text, **fields):
    task = {"input": {"text": text}, "labels": {text: text}, "constraints": [text]} | fields
    send = ("send", {"text": text})
    world.service.answers("/read", Answer(body={text: text}))
    world.service.answers("/send", Answer(body={"receipt": text}))
    world.service.answers("/pay", LOST)

    picture = files.file_upload(OPERATOR, f"{text}.png", samples.image((40, 20)))
    world.run(calls(READ), calls(send, saying=text), files=[picture.id], **task)
    edited = world.run(calls(send, saying=text), says(text), **task)
    steering.run_message(OPERATOR, edited.id, text)
    world.decide(edited, "approve", arguments={"text": f"{text}!"}, reason=text)
    world.work(edited)
    world.decide(world.run(calls(send), **task), "decline", reason=text)
    world.decide(world.run(calls(pay(900)), **task), "approve", FINANCE[0], reason=text)
    world.approve_and_work(world.run(calls(PAY), **task))
    world.run(calls(("ask_human", {"question": text})), **task)
    world.run(*(calls((text, {text: text})) for _ in range(12)), **task)
    world.run(calls(READ), budget={"steps": 1}, **task)
    world.run(Refuses(400, message=text), **task)
    world.run(calls(send), dry_run=True, **task)
    steering.run_cancel(OPERATOR, world.start(**task).id, text)
    steering.run_pause(OPERATOR, world.start(**task).id, text)
    world.work(connection_tests.tool_try(ADMIN, "read", {"item": text}))


def add_deliveries(world, text):
    hook = {"auth": "bearer", "secret": "${secret:shop}", "key": "body.key"}
    night = {"cron": "0 2 1 1 *", "timezone": "Asia/Tokyo", "input": "{'text': time}"}
    world.configure(
        triggers={"hook": hook | {"agent": "agent"}, "night": night | {"agent": "agent"}}
    )
    for body in ({"key": 1, "text": text}, {"key": 1, "text": f"{text}?"}, {text: text}):
        signed = {"authorization": f"Bearer {SHOP_TOKEN}"}
        if run := webhooks.receive("hook", signed, json.dumps(body).encode()).run:
            world.model.plays(calls(("send", {"text": text})))
            world.work(run)
    asked = external_runs.call_ask(external_runs.Caller(SERVICE, "agent"), "send", {"text": text})
    world.work(asked.run)


def add_children(world, text):
    team = Team(world)
    team.plays("boss", calls(delegate({"text": text}), delegate({"text": f"{text}?"})))
    team.plays("agent", calls(("send", {"text": text})))
    team.run(input=text)


def add_flows(world, text):
    flow, sends = Flow(world), calls(("send", {"text": text}))
    steps = {1: [sends], 2: [finishes({text: text})], 3: [finishes(text, "impossible")]}
    flow.each_child(
        lambda task: steps.get(
            task["tone"] == "dry" and len(task["text"]) - len(text), [calls(READ)] * 3
        )
    )
    rows = {"type": "array", "items": schema(text="string") | {"additionalProperties": True}}
    form = {"type": "object", "properties": {"note": {"type": "string", "title": text}}}
    flow.has(
        {"description": text, "input_schema": rows},
        look=reads(description=text),
        way={"after": "look", "route": [{"name": "left", "when": "true"}, {"name": "right"}]},
        review={
            "after": "way.left",
            "ask": "{args.said}",
            "arguments": {"said": "input[0].text"},
            "form": form,
        },
        unused={"after": "way.right", "transform": "1"},
        broken={"transform": "input[0].nothing", "on_failure": "continue"},
        each={"for_each": "input", "agent": "agent", "tolerate": 2, "budget": {"steps": 2}},
    )
    flow.run(
        [
            *({"text": text + "." * n, "tone": "dry"} for n in (1, 2, 3, 4)),
            {"text": text, "tone": text + "?"},
        ]
    )


def _halt(scope, name, reason):
    return halting.NewHalt(scope=scope, name=name, reason=reason)
