"""What the pages say of a tool that its caller runs."""

from approvals.models import Request
from runs.config.changes import config_export
from tests.support.clients import signed_in
from tests.support.own_tools import ask, hand_to_its_caller, report, start
from tests.support.pages import Form, words
from tests.support.world import ADMIN, OPERATOR, PAY


def test_a_card_shows_an_edit_as_a_diff_and_promises_no_resend(world, clock):
    edit = {"description": "Edit a file.", "caller": True}
    world.configure(tools={"Edit": edit}, agents={"agent": {"tools": ["*"]}})
    asked = ask("Edit", {"file_path": "a.py", "old_string": "x = 1", "new_string": "x = '<b>'"})
    client = signed_in(OPERATOR)

    def card():
        world.work_on_all()
        return client.get(f"/inbox/{world.pending(asked.run)[0].id}")

    assert "What its caller will run" in words(card())
    assert "<del>-x = 1\n</del><ins>+x = &#x27;&lt;b&gt;&#x27;\n</ins>" in card().text
    world.decide(asked.run, "approve")
    world.work_on_all()
    start(asked)
    clock.advance(31)
    said = words(card())
    assert "Its caller started it on" in said and "sent again" not in said


def test_an_approved_call_says_that_it_waits_for_its_caller_and_until_when(world):
    hand_to_its_caller(world, PAY[0])
    asked, client = ask(*PAY), signed_in(OPERATOR)
    world.work_on_all()
    request = world.pending(asked.run)[0]
    world.decide(request, "approve")
    world.work_on_all()
    paths = (f"/inbox/{request.id}", f"/runs/{asked.run_id}")
    asked.run.refresh_from_db()
    expiry = f"{asked.run.wake_at:%Y-%m-%d %H:%M}"
    for path in paths:
        assert f"for its caller to start it, and expires {expiry}" in words(client.get(path))
    start(asked)
    assert not any("If that program has stopped" in client.get(path).text for path in paths)


def test_a_card_shows_no_task_and_doubts_no_value_where_there_is_nothing_to_look_in(world):
    tool = {"description": "A tool.", "caller": True}
    tools = {"deploy": tool, "look": tool | {"effect": "read"}}
    world.configure(tools=tools, agents={"agent": {"tools": ["*"]}})

    def card(order):
        asked = ask("deploy", {"id": order})
        world.work_on_all()
        request = Request.objects.get(part=asked.call)
        return words(signed_in(OPERATOR).get(f"/inbox/{request.id}"))

    first = card("R-1042")
    assert "appears nowhere" not in first and "What the agent was asked" not in first
    assert "whose task Loopwarden has not seen" in first
    looking = ask("look", {})
    world.work_on_all()
    start(looking)
    report(looking, "R-1043")
    assert "R-1044 appears nowhere" in card("R-1044")


def test_the_row_of_an_edited_call_says_so_before_it_is_opened(world):
    hand_to_its_caller(world, PAY[0])
    asked, client = ask(*PAY), signed_in(OPERATOR)
    world.work_on_all()
    tag = f'<span class="what"><span class="tag">Edited by {OPERATOR.name}</span>'
    assert tag not in client.get(f"/runs/{asked.run_id}").text
    world.decide(asked.run, "approve", arguments=PAY[1] | {"cents": 7})
    assert tag in client.get(f"/runs/{asked.run_id}").text


def test_its_form_makes_the_tool_and_says_whether_it_takes_other_arguments(world):
    def schema():
        return config_export()["tools"]["deploy"]["input_schema"]

    admin = signed_in(ADMIN)
    typed = {"name": "deploy", "f.description": "Deploy.", "f.timeout_seconds": "600"}
    Form(admin, "/settings/new/tools?kind=caller").set(typed).post()
    assert config_export()["tools"]["deploy"]["caller"] is True
    assert schema()["additionalProperties"] is True
    world.configure(tools={"deploy": config_export()["tools"]["deploy"]})
    world.tool("deploy", input_schema={"properties": {"version": {"type": "string"}}})
    Form(admin, "/settings/tools/deploy").set({"f.input_schema.additionalProperties": []}).post()
    assert schema() == {"type": "object", "properties": {"version": {"type": "string"}}}
