"""What the pages say of a tool that its caller runs."""

from runs.config.changes import config_export
from tests.support.clients import signed_in
from tests.support.own_tools import ask, start
from tests.support.pages import Form, words
from tests.support.world import ADMIN, OPERATOR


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
