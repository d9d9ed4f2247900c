import pytest
from django.db import IntegrityError, connection

from approvals.errors import Conflict
from runs.actions import steering
from runs.core.format import entries as e
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.journal.verification import Verifier
from runs.models import Run
from tests.support.clients import Api, signed_in
from tests.support.processes import command
from tests.support.servers import Answer, calls
from tests.support.world import OPERATOR, PAY, READ, as_superuser


@pytest.fixture
def run(world):
    world.service.answers("/read", Answer(body={"large": "x" * 30_000}))
    return world.approve_and_work(world.run(calls(READ), calls(PAY)))


@pytest.mark.parametrize(
    "table", ["runs_journalentry", "runs_output", "runs_blob", "approvals_vote"]
)
def test_the_database_refuses_to_change_evidence(run, table):
    column = connection.introspection.get_table_description(connection.cursor(), table)[1].name
    update = f'UPDATE {table} SET "{column}" = "{column}"'
    for statement in (update, f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE"):
        with pytest.raises(IntegrityError, match="append-only"), connection.cursor() as cursor:
            cursor.execute(statement)


@pytest.mark.parametrize(
    ("statement", "found"),
    [
        ("UPDATE runs_journalentry SET data = replace(data, 'Pay 10', 'Pay 1')", "was altered"),
        (
            "UPDATE runs_journalentry SET at = at + 1 WHERE seq = 3",
            "entry 3 (model_called) was altered",
        ),
        ("DELETE FROM runs_journalentry WHERE seq = 4", "entry 4 is missing"),
        ("DELETE FROM runs_journalentry WHERE seq > 9", "ends at entry 9"),
        ("UPDATE runs_run SET sealed_seq = 0", "is not signed"),
        ("UPDATE runs_output SET text = 'small'", "stored output"),
        ("UPDATE approvals_vote SET by = 'ona'", "does not match its signature"),
        ("UPDATE approvals_request SET arguments_json = '{}'", "was altered or removed"),
        (
            "UPDATE runs_run SET checkpoint = replace(checkpoint, ':100,', ':900,')",
            "checkpoint differs",
        ),
        ("UPDATE runs_run SET output_json = '1'", "row differs"),
    ],
)
def test_verify_catches_tampering(world, run, statement, found):
    assert Verifier().problems(run.id) == []
    world.is_tampered = True
    with as_superuser() as cursor:
        cursor.execute(statement)
    assert found in " ".join(Verifier().problems(run.id))


def test_verify_catches_a_run_that_is_passed_off_as_another(world, run):
    changes = {"agent": "other", "title": "Other", "labels": {"a": "b"}, "dry_run": True}
    for name, value in (changes | {"parent_id": run.id, "forked_from_id": run.id}).items():
        row = Run.objects.get(id=run.id)
        setattr(row, name, value)
        assert Verifier().problems_in(row) == ["its row differs from what its journal says"], name


def test_a_rewritten_chain_fails_its_signature(world, run):
    world.is_tampered, head = True, e.GENESIS
    with as_superuser():
        for row in run.entries.order_by("seq"):
            data = row.data.replace("Pay 10", "Pay 1")
            head = e.chain(head, str(run.id), row.seq, row.at, row.kind, data)
            run.entries.filter(seq=row.seq).update(data=data, hash=head)
        Run.objects.update(head=head)
    assert "signature over entries" in Verifier().problems(run.id)[0]


@pytest.mark.slow
def test_the_verify_command_exits_with_1_and_names_the_entry(world, run):
    sound = command("verify")
    assert (sound.returncode, "1 signed decision" in sound.stdout) == (0, True)
    world.is_tampered = True
    with as_superuser() as cursor:
        cursor.execute("UPDATE runs_journalentry SET data = data || ' ' WHERE seq = 2")
    altered = command("verify")
    assert altered.returncode == 1
    assert f"Run {run.id}: entry 2 (run_claimed) was altered." in altered.stdout


def test_an_older_checkpoint_is_refolded_from_the_journal(world):
    run = world.run(calls(PAY))
    Run.objects.update(checkpoint_version=CHECKPOINT_VERSION - 1, checkpoint="an older format")
    assert world.approve_and_work(run).state == "succeeded"
    assert (run.checkpoint_version, len(world.service.arrivals)) == (CHECKPOINT_VERSION, 1)


def test_a_newer_checkpoint_is_refused_untouched_and_says_so(world):
    run = world.start()
    newer = {"checkpoint_version": CHECKPOINT_VERSION + 1, "checkpoint": "a newer format"}
    Run.objects.update(**newer, wake_at=run.created_at)
    before = Run.objects.values().get()

    world.worker.advance(run.id)
    world.worker.chores.sweep()
    with pytest.raises(Conflict, match="newer version"):
        steering.run_cancel(OPERATOR, run.id)

    assert Run.objects.values().get() == before
    assert (run.entries.count(), world.model.requests) == (1, [])
    assert Api(OPERATOR).get(f"/runs/{run.id}").json()["reason"] == "incompatible_checkpoint"
    assert "newer version" in signed_in(OPERATOR).get(f"/runs/{run.id}").text
