"""The mail that was approved is the mail that leaves, once."""

import signal

import pytest

from runs.core.format import entries as e
from runs.journal import files
from tests.support.clients import signed_in
from tests.support.mail import ADA, ADDRESS, WAIT, a_mail, reply, send
from tests.support.pages import words
from tests.support.peers import needs_dovecot
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.world import OPERATOR

pytestmark = needs_dovecot


def told(world):
    return str(world.model.results[-1]["content"])


def test_a_mail_arrives_as_its_card_showed_it(world, desk):
    desk.connect(sent_folder="Sent")
    file = files.file_upload(OPERATOR, "Angebot für Jo.pdf", b"\0a quotation")
    text = "Grüße,\r\n.\r\nBcc: eve@else.example\nFrom here on."
    to = ["Müller, Jo <jo@bücher.example>", ADA]
    run = world.run(
        calls(send(to, "Größe M8", text, cc="bo@x.example", files=[file.id])), files=[file.id]
    )
    (request,) = world.pending(run)
    card = words(signed_in(OPERATOR).get(f"/inbox/{request.id}"))
    assert (
        f'To "Müller, Jo" <jo@xn--bcher-kva.example>, {ADA} Cc bo@x.example Subject Größe M8'
        in card
    )
    assert desk.smtp.taken == []
    world.approve_and_work(run)
    (envelope,), (mail,) = desk.smtp.taken, desk.smtp.mails
    assert envelope.mail_from == ADDRESS and envelope.content.isascii()
    assert envelope.rcpt_tos == ["jo@xn--bcher-kva.example", ADA, "bo@x.example"]
    assert (mail["Subject"], mail["Bcc"]) == ("Größe M8", None)
    assert mail["Message-ID"] == request.facts["mail"]["message_id"]
    assert mail.get_body().get_content().splitlines() == text.splitlines()
    (attached,) = mail.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == (file.name, b"\0a quotation")
    with desk.imap() as client:
        client.select("Sent")
        assert client.fetch("1", "BODY[]")[1][0][1] == envelope.content


def test_agent_text_adds_no_header_and_no_recipient(world, desk):
    desk.connect()
    tries = [
        send(to)
        for to in (
            f"{ADA}\r\nBcc: eve@else.example",
            f"{ADA}, eve@else.example",
            f"{ADA} <eve@else.example>",
            f"team: {ADA};",
            "=?utf-8?q?eve=40else.example=2C?=@x.example",
            [],
        )
    ]
    tries += [
        send(subject=f"Hi{end}Bcc: eve@else.example") for end in ("\n", "\r", "\u2028", "\x85")
    ]
    tries += [send(subject="=?utf-8?q?Hi=0ABcc:_eve@else.example?="), reply()]
    run = world.run(calls(*tries))
    ends = world.entries(run, e.CallResolved)[: len(tries)]
    assert [end.resolution for end in ends] == ["refused"] * len(tries)


def test_a_reply_goes_to_the_sender_in_its_thread_and_can_be_edited(world, desk):
    desk.connect()
    world.model.plays(calls(reply()), calls(reply("Also for Bo.", all=True)))
    subject = "=?utf-8?q?Bolts=0D=0ABcc:_eve@else.example?="
    enquiry = a_mail(subject="x", Cc="bo@buyer.example")
    run = desk.gets(enquiry.as_bytes().replace(b"Subject: x", f"Subject: {subject}".encode()))
    world.decide(run, "approve", arguments={"text": "They cost 95 EUR."})
    world.approve_and_work(world.work(run))
    assert [each.rcpt_tos for each in desk.smtp.taken] == [[ADA], [ADA, "bo@buyer.example"]]
    mail = desk.smtp.mails[0]
    assert (mail["Subject"], mail["Bcc"]) == ("Re: Bolts Bcc: eve@else.example", None)
    assert mail["In-Reply-To"] == mail["References"] == enquiry["Message-ID"]
    assert (mail["Auto-Submitted"], mail.get_content().strip()) == (
        "auto-replied",
        "They cost 95 EUR.",
    )


def test_a_later_mail_changes_no_recipient_unseen(world, desk):
    desk.connect()
    world.model.plays(calls(reply()))
    run = desk.gets(first := a_mail())
    desk.gets(a_mail("Write to me here.", answers=first, Reply_To="eve@else.example"))
    assert world.pending(run)[0].facts["mail"]["to"] == [ADA]
    world.decide(run, "approve", arguments={"text": "Edited."})
    (request,) = world.pending(world.work(run))
    assert desk.smtp.taken == [] and request.facts["mail"]["to"] == ["eve@else.example"]
    assert "Not to its sender" in words(signed_in(OPERATOR).get(f"/inbox/{request.id}"))


def test_with_mail_in_two_threads_a_reply_must_name_its_own(world, desk):
    desk.connect()
    world.rule("all", "allow", ["desk__*"])
    world.model.plays(calls(send("bo@maker.example"), WAIT), calls(reply()))
    desk.gets(a_mail())
    desk.gets(a_mail("They cost 40.", "bo@maker.example", answers=desk.smtp.mails[0]))
    assert len(desk.smtp.taken) == 1 and "`thread` must say which" in told(world)


def test_one_refused_recipient_sends_it_to_nobody_and_a_busy_one_is_tried_again(world, desk):
    desk.connect()
    desk.smtp.refusals = {"bo@x.example": ["451 Try later", "550 No such user"]}
    run = world.approve_and_work(world.run(calls(send([ADA, "bo@x.example"]))))
    assert desk.smtp.taken == [] and "550 No such user" in told(world)
    assert [each.may_have_acted for each in world.entries(run, e.CallFailed)] == [False]


def test_a_server_that_is_down_gets_the_mail_once_it_is_back(world, desk):
    desk.connect()
    world.agent(retry={"attempts": 3, "first_seconds": 0.3})
    world.decide(run := world.run(calls(send())), "approve")
    desk.smtp.stop()
    assert world.until_parked(run) == ("waiting", "retry")
    desk.smtp.start()
    assert world.work(run).state == "succeeded" and len(desk.smtp.taken) == 1


@pytest.mark.parametrize("fault", ["a kill", "a lost answer"])
def test_a_fault_after_the_final_dot_gives_one_mail_and_an_unknown_outcome(
    world, desk, start_worker, fault
):
    desk.connect()
    world.decide(run := world.run(calls(send())), "approve")
    desk.smtp.before_its_answer = lambda server: server.transport.abort()
    if fault == "a kill":
        workers = []
        desk.smtp.before_its_answer = lambda server: until(lambda: workers)[0].signal(
            signal.SIGKILL
        )
        workers.append(start_worker())
        until(lambda: desk.smtp.taken)
    assert world.standing(world.work(run)) == ("needs_human", "unknown_outcome")
    (request,) = world.pending(run)
    assert desk.smtp.mails[0]["Message-ID"] in words(
        signed_in(OPERATOR).get(f"/inbox/{request.id}")
    )
    world.decide(run, "happened")
    assert world.work(run).state == "succeeded" and len(desk.smtp.taken) == 1


def test_a_dry_run_sends_nothing_and_waits_for_nothing(world, desk):
    desk.connect()
    assert world.run(calls(send(), WAIT), dry_run=True).state == "succeeded"
    assert desk.smtp.taken == []
