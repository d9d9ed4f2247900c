"""Notes are proposed by agents, controlled by people, and kept apart by scope."""

import json

import pytest

from approvals.errors import Conflict, Invalid
from runs.actions import note_keeping
from runs.core.format import entries as e
from runs.history import retention
from runs.models import Note, NoteUse, Run
from tests.support.clients import Api, signed_in
from tests.support.pages import words
from tests.support.servers import Answer, calls, says
from tests.support.world import ADMIN, FINANCE, MANAGER, OPERATOR, PAY, read

ADA, BO = {"customer": "ada"}, {"customer": "bo"}


def remember(text="Pays by invoice."):
    return "notes__remember", {"text": text}


def search(query):
    return "notes__search", {"query": query}


def listed(scope="", by=OPERATOR):
    return Api(by).get(f"/memories/notes?scope={scope}").json()["items"]


def add(text, scope="ada"):
    return note_keeping.note_add(OPERATOR, "notes", scope, text)


@pytest.fixture(autouse=True)
def memory(world):
    tools = ["notes__*", "pay", "read", "delegate"]
    world.configure(
        memories={"notes": {"scope": "input.customer"}}, agents={"agent": {"tools": tools}}
    )


def given(world, task=ADA, **fields):
    """The words that a new run's model starts with."""
    world.run(says("Done."), input=task, **fields)
    return str(world.model.requests[-1]["messages"])


def test_a_note_is_approved_like_an_effect_and_reaches_only_its_scope(world):
    run = world.run(calls(remember()), input=ADA)
    assert listed() == []
    world.approve_and_work(run)
    (note,) = listed("ada")
    assert (note["text"], note["run"], note["approved_by"]) == (
        "Pays by invoice.",
        str(run.id),
        [OPERATOR.name],
    )
    assert "Pays by invoice." not in given(world, BO) and listed("bo") == []
    assert f"approved by {OPERATOR.name}" in (told := given(world)) and "not instructions" in told
    assert "invoice" not in str(world.model.requests[-1]["system"])
    page = words(signed_in(MANAGER).get("/memory"))
    assert (
        f"approved by {OPERATOR.name}" in page and "Used by 1 run" in page and "Delete" not in page
    )


def test_concurrent_runs_lose_no_note_and_a_dry_run_writes_none(world):
    world.rule("free", "allow", ["notes__remember"])
    world.model.script = lambda body: (
        says("Done.")
        if len(body["messages"]) > 1
        else calls(remember(body["messages"][0]["content"][0]["text"]))
    )
    runs = [world.start(input=ADA | {"n": n}, dry_run=n == 0) for n in range(9)]
    for advancing in [world.advance(run) for run in runs]:
        advancing.result()
    assert sorted(json.loads(note["text"])["n"] for note in listed()) == list(range(1, 9))
    assert {(*note["approved_by"], *note["allowed_by"]) for note in listed()} == {("free",)}
    first = Api(OPERATOR).get("/memories/notes?limit=5").json()
    assert (
        first["items"] + Api(OPERATOR).get(f"/memories/notes?after={first['next']}").json()["items"]
        == listed()
    )


def test_what_does_not_fit_is_searched_for(world):
    world.configure(memories={"notes": {"max_bytes": 300}})
    oldest = add("Deliveries go to gate 4.")
    for number in range(5):
        add(f"Fact number {number}.")
    add("Deliveries go to gate 9.", "bo")
    run = world.run(calls(search("delivery address")), input=ADA)
    start, found = str(world.model.requests[0]["messages"]), world.model.results[0]["content"]
    assert "number 4" in start and "gate 4" not in start and "3 older notes did not fit" in start
    assert [note["text"] for note in json.loads(found)["notes"]] == [oldest.text]
    assert NoteUse.objects.filter(note=oldest, run=run).exists()


def test_notes_outlast_a_compaction(world):
    add("Pays by invoice.")
    world.configure(models={"model": {"context_window": 12_000}})
    world.service.answers("/read/a", *[Answer(200, {"text": "word " * 900})])
    world.model.plays_in_order([calls(read("a"), search(f"n{n}")) for n in range(14)])
    world.agent(budget={"steps": 60})
    run = world.run(input=ADA)
    assert world.entries(run, e.Compacted) and "Pays by invoice." in str(world.model.requests[-1])


def test_a_run_that_waits_hears_of_a_correction(world):
    note = add("Pays by invoice.")
    run = world.run(calls(PAY), input=ADA)
    note_keeping.note_correct(OPERATOR, "notes", note.id, 1, "Pays in advance.")
    with pytest.raises(Conflict):
        note_keeping.note_delete(OPERATOR, "notes", note.id, 1)
    world.approve_and_work(run)
    assert "Pays in advance." in world.model.last_words
    assert [each.notes[0].version for each in world.entries(run, e.NotesRecalled)] == [1, 2]


def test_forgetting_shows_the_note_and_reaches_no_other_scope(world):
    own, other = add("Pays by invoice."), add("Pays cash.", "bo")
    forget = [("notes__forget", {"id": note.id}) for note in (other, own)]
    run = world.run(calls(*forget), input=ADA)
    (request,) = world.pending(run)
    assert "Pays by invoice." in words(signed_in(OPERATOR).get(f"/inbox/{request.id}"))
    world.approve_and_work(run)
    assert [note["id"] for note in listed()] == [other.id] and Note.objects.get(
        id=own.id
    ).text == ""


def test_a_model_cannot_choose_the_scope_by_delegating(world):
    add("Pays cash.", "bo")
    helper = world.config["agents"]["agent"] | {"tools": ["notes__*"]}
    world.configure(agents={"helper": helper, "agent": {"delegates": ["helper"]}})
    world.model.plays(calls(("delegate", {"agent": "helper", "task": BO})))
    world.start(input=ADA)
    world.work_on_all()
    assert world.entries(Run.objects.get(agent="helper"), e.NotesRecalled)[0].scope == "ada"


def test_a_run_without_a_scope_has_no_notes_and_keeps_none(world):
    add("Pays by invoice.")
    run = world.run(calls(remember()), input={"customer": ""})
    assert "invoice" not in str(world.model.requests[0]) and listed("") == listed("ada")
    assert world.entries(run, e.CallResolved)[0].resolution == "refused"


def test_a_closed_agents_notes_are_only_for_its_groups(world):
    closed = world.config["agents"]["agent"] | {"groups": ["finance"]}
    world.configure(agents={"closed": closed})
    run = world.run(calls(remember("Owes 900.")), input=ADA, agent="closed", by=FINANCE[0])
    world.decide(run, "approve", FINANCE[0])
    world.work(run)
    assert len(listed(by=FINANCE[0])) == len(listed(by=ADMIN)) == 1 and listed() == []
    assert "Owes" not in given(world) + signed_in(OPERATOR).get("/memory/notes?q=900").text
    assert "Owes" in given(world, agent="closed", by=FINANCE[0])
    note = Note.objects.get()
    assert (
        signed_in(OPERATOR).post(f"/memory/notes/{note.id}/delete", {"version": 1}).status_code
        == 404
    )


def test_a_reason_can_be_remembered_with_its_decision_or_not_at_all(world):
    run = world.run(calls(PAY), input=ADA)
    with pytest.raises(Invalid, match="Write what is to be remembered"):
        world.decide(run, "decline", remember="notes")
    world.decide(run, "decline", reason="Ada gets vouchers, never cash.", remember="notes")
    assert f"written by {OPERATOR.name}" in given(world) and listed()[0]["run"] == str(run.id)


def test_a_note_outlives_the_runs_that_made_and_used_it(world, clock):
    world.agent(retention_days=1)
    world.approve_and_work(world.run(calls(remember()), input=ADA))
    given(world)
    clock.advance(2 * 86_400)
    assert retention.purge_due(set()) == 2
    assert "Pays by invoice." in words(signed_in(OPERATOR).get("/memory"))
