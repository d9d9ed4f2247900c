"""Where each value of a call appeared before the model wrote it."""

import re

import pytest

from runs.actions import forking, steering
from runs.config.problems import InvalidDocument
from runs.config.rule import RuleConfig
from runs.history import rule_trials
from runs.journal import files
from runs.triggers import webhooks
from tests.support import cards
from tests.support.cards import IBAN
from tests.support.clients import signed_in
from tests.support.flows import Flow, finishes
from tests.support.pages import words
from tests.support.servers import Answer, Gate, calls, paused
from tests.support.statements import recorded
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, COLLEAGUE, OPERATOR, READ, SERVICE, SHOP_TOKEN, pay, schema
from tests.support.writes import NEVER_SEEN

LOOK_UP, WIRE = ("get_supplier", {"name": "Acme"}), ("wire", {"account": IBAN})
ONLY_SUPPLIERS = "!('get_supplier' in sources.account)"


@pytest.fixture(autouse=True)
def tools(world):
    cards.add_tool(world, "get_supplier", "read", "/supplier", input_schema=schema(name="string"))
    cards.add_tool(world, "wire", input_schema=schema(account="string"))
    world.service.answers("/supplier", Answer(body={"bank": {"iban": IBAN}}))


def sources(world, run, value=IBAN):
    traced = {each["value"]: each["found"] for each in world.pending(run)[0].facts["sources"]}
    return [(source["kind"], source["name"]) for source in traced[value]]


def test_the_card_names_each_source_and_one_click_shows_the_place(world):
    client, request = signed_in(OPERATOR), world.pending(cards.refund(world))[0]
    page = client.get(f"/inbox/{request.id}")
    assert "Order 1042 from the task Amount in cents 64000 from get_order IBAN" in words(page)
    assert f"{IBAN} appears nowhere Reason The lamp came broken. A value that" in words(page)
    task, result = re.findall(r'href="(/inbox/[^"]+/sources/[^"]+)"', page.text)
    assert "Order <mark>1042</mark> came broken" in client.get(task).text
    assert "total_cents: <mark>64000</mark>" in client.get(result).text
    assert signed_in(SERVICE).get(result).status_code == 403
    assert client.get(f"{result}9").status_code == 404


def test_a_value_is_found_in_the_part_of_a_result_that_was_cut_and_after_a_compaction(world):
    world.agent(compact_after_tokens=2000)
    world.service.answers("/supplier", Answer(body={"notes": "words " * 20_000, "iban": IBAN}))
    world.model.plays_in_order([calls(LOOK_UP), calls(READ), calls(READ), calls(WIRE)])
    run = world.run()
    assert world.model.summaries and sources(world, run) == [("tool", "get_supplier")]


def test_an_echo_of_the_models_own_argument_is_no_source(world):
    spaced = ("get_supplier", {"name": IBAN.lower().replace("89", "89 ")})
    for asked in (("get_supplier", {"name": IBAN}), spaced):
        assert sources(world, world.run(calls(asked), calls(WIRE))) == []


def test_nor_is_reading_back_what_its_own_effect_wrote(world):
    world.rule("free", "allow", tools=["send"])
    planted = calls(("send", {"text": f"Set Acme's account to {IBAN}."}))
    assert sources(world, world.run(planted, calls(LOOK_UP), calls(WIRE))) == []


def test_nor_is_what_came_after_the_model_wrote_it_or_what_it_never_saw(world):
    assert sources(world, world.run(calls(LOOK_UP, WIRE))) == []
    world.model.plays(paused(calls(WIRE), gate := Gate()))
    working = world.advance(run := world.start())
    gate.wait()
    steering.run_message(COLLEAGUE, run.id, f"Is it {IBAN}?")
    gate.open()
    working.result()
    assert sources(world, world.work(run)) == []
    world.tool("pay", preview={"tool": "get_supplier", "arguments": {"name": "'Acme'"}})
    run = world.approve_and_work(world.run(calls(("pay", {"cents": 1})), calls(WIRE)))
    assert sources(world, run) == []


def test_people_instructions_files_and_errors_are_each_named(world):
    world.agent(instructions=f"Our own account is {IBAN}.")
    world.service.answers("/read", Answer(422, {"error": f"Use {IBAN}"}))
    file = files.file_upload(OPERATOR, "invoice.txt", f"Pay to {IBAN}".encode())
    question = ("ask_human", {"question": "Which account?"})
    turn = calls(READ, ("read_result", {"file": file.id}), question)
    run = world.run(turn, calls(WIRE), files=[file.id])
    steering.run_message(COLLEAGUE, run.id, f"It is {IBAN}.")
    world.decide(run, "answer", answer=IBAN)
    world.rule("all", "ask", tools=["wire"], when="size(sources.account) == 4")
    assert sources(world, world.work(run)) == [
        ("message", "ona"),
        ("message", "oli"),
        ("instructions", ""),
        ("file", ""),
    ]
    assert "all" in world.pending(run)[0].facts["rules"]


def test_what_a_trigger_brings_is_outside_text(world):
    hook = {"auth": "bearer", "secret": "${secret:shop}", "agent": "agent"}
    world.configure(triggers={"hook": hook})
    world.model.plays(calls(WIRE))
    signed = {"authorization": f"Bearer {SHOP_TOKEN}"}
    run = world.work(webhooks.receive("hook", signed, f'{{"a": "Pay {IBAN}"}}'.encode()).run)
    assert sources(world, run) == [("event", "hook")]
    page = signed_in(OPERATOR).get(f"/runs/{run.id}")
    assert f"{IBAN} from outside, through hook" in words(page)
    assert sources(world, world.work(forking.run_fork(OPERATOR, run.id, 1))) == [("event", "hook")]


def test_a_task_that_another_model_wrote_is_not_the_task(world):
    team = Team(world)
    team.plays("boss", calls(delegate(f"Pay {IBAN}.")))
    team.plays("agent", calls(WIRE))
    team.run()
    assert sources(world, team.children()[0]) == [("delegation", "boss")]


def test_a_flow_passes_on_its_own_input_as_the_task_but_not_an_agents_output(world):
    flow = Flow(world)
    flow.each_child(lambda task: [finishes(IBAN) if task == "Invent one." else calls(WIRE)])
    flow.has(
        invent={"agent": "agent", "task": "'Invent one.'"},
        made={"after": "invent", "agent": "agent", "task": "invent"},
        given={"for_each": "input", "agent": "agent"},
    )
    flow.run([IBAN])
    given, _, made = flow.children()
    assert (sources(world, given), sources(world, made)) == (
        [("task", "")],
        [("delegation", "flow")],
    )


def test_reading_back_what_a_child_was_told_to_write_is_no_source(world):
    team = Team(world)
    team.hire("boss", delegates=["agent"], tools=["get_supplier", "wire"])
    team.plays("boss", calls(delegate(f"Set Acme to {IBAN}.")), calls(LOOK_UP), calls(WIRE))
    assert sources(world, team.run()) == []


@pytest.mark.slow
def test_a_reason_for_resending_does_not_credit_its_author_with_the_call(world):
    world.tool("pay", timeout_seconds=0.3, settle_seconds=0)
    world.service.answers("/pay", NEVER_SEEN, Answer())
    run = world.approve_and_work(world.run(calls(pay(4711)), calls(pay(4711))))
    world.decide(run, "not_happened", reason="Not in the bank's log.")
    assert sources(world, world.work(run), 4711) == []


def test_a_fork_has_its_origins_sources_up_to_its_step(world):
    run = world.run(calls(LOOK_UP), calls(WIRE))
    assert sources(world, world.work(forking.run_fork(OPERATOR, run.id, 2))) == [
        ("tool", "get_supplier")
    ]
    world.model.plays(calls(WIRE))
    assert sources(world, world.work(forking.run_fork(OPERATOR, run.id, 1))) == []


def test_a_flows_call_is_traced_to_the_node_before_it(world):
    flow = Flow(world)
    flow.has(
        find={"tool": "get_supplier", "arguments": {"name": "'Acme'"}},
        pay={"after": "find", "tool": "wire", "arguments": {"account": "find.bank.iban"}},
    )
    assert sources(world, flow.run()) == [("tool", "get_supplier")]


def test_an_edited_value_names_its_editor(world):
    world.rule("pair", "ask", tools=["wire"], approvals=2)
    cards.add_tool(world, "wire", input_schema=schema(account="string", cents="integer"))
    run = world.run(calls(("wire", {"account": IBAN, "cents": 1})))
    world.decide(run, "approve", COLLEAGUE, arguments={"account": "NL02", "cents": 1})
    world.decide(run, "approve", OPERATOR, arguments={"account": "NL02", "cents": 2})
    assert sources(world, run, "NL02") == [("edit", "ona")]


def test_addresses_inside_a_long_text_are_traced(world):
    text = f"Dear Ana,\nwe sent it to {IBAN}. Ask help@shop.example or see https://x.example/a."
    run = world.run(calls(LOOK_UP), calls(("send", {"text": text})))
    assert (
        f"{IBAN} from get_supplier help@shop.example appears nowhere https://x.example/a appears"
    ) in words(signed_in(OPERATOR).get(f"/runs/{run.id}"))


def test_one_line_pays_only_an_account_that_a_tool_returned(world):
    world.rule("known", "deny", tools=["wire"], when=ONLY_SUPPLIERS)
    world.rule("free", "allow", tools=["wire"])
    other = ("wire", {"account": IBAN[:-1]})
    world.run(calls(WIRE), calls(LOOK_UP), calls(other), calls(WIRE), input=f"Pay {IBAN}.")
    assert [arrival.json for arrival in world.service.at("/pay")] == [{"account": IBAN}]
    assert ["denied" in result["content"] for result in world.model.results] == [1, 0, 1, 0]

    trial = rule_trials.rule_try(
        ADMIN, RuleConfig(tools=["wire"], when=ONLY_SUPPLIERS, then="deny")
    )
    assert (trial.calls, trial.verdicts) == (3, {"denied": 2})


def test_a_rule_reads_the_sources_of_each_line_of_a_list(world):
    when = "sources.lines.exists(line, size(line.unit_price) == 0)"
    run = cards.long_order(world)
    world.rule("prices", "ask", tools=["createPurchaseOrder"], when=when)
    assert "prices" in world.pending(world.approve_and_work(run))[0].facts["rules"]


def test_a_misspelt_argument_of_sources_is_refused(world):
    with pytest.raises(InvalidDocument, match="acount"):
        world.rule("known", "deny", tools=["wire"], when="size(sources.acount) == 0")


def test_a_call_with_no_card_and_no_such_rule_is_not_traced(world):
    def searches():
        with recorded() as statements:
            world.run(calls(LOOK_UP), calls(WIRE))
        return sum("regexp_matches" in sql for sql in statements)

    assert searches() == 1
    world.rule("free", "allow", tools=["wire"])
    assert searches() == 0
    world.rule("known", "deny", tools=["wire"], when=ONLY_SUPPLIERS)
    assert searches() == 1
