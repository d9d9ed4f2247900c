"""Each new thread starts one run, once, and each answer finds its run."""

import ssl
import time
import uuid

import pytest

from approvals.models import Request
from runs.actions import forking, halting
from runs.adapters.mail import sign_in
from runs.config import catalog
from runs.config.changes import secret_set
from runs.core.format import entries as e
from runs.doors import mailboxes
from runs.journal import files
from runs.models import Delivery, Mailbox
from runs.triggers import clockwork
from runs.triggers.mail import reader
from tests.support.flows import Flow, pays
from tests.support.mail import ADA, ADDRESS, PASSWORD, WAIT, a_mail, reply, send
from tests.support.peers import needs_dovecot
from tests.support.processes import free_port
from tests.support.servers import calls, says
from tests.support.world import ADMIN, FINANCE, PAY

pytestmark = needs_dovecot


def subjects(desk):
    return [run.input["subject"] for run in desk.runs]


def bounce_of(mail, action="failed"):
    return (
        "From: MAILER-DAEMON@mx.shop.example\nSubject: Undelivered Mail Returned to Sender\n"
        f"Message-ID: <{uuid.uuid4()}@mx.shop.example>\nAuto-Submitted: auto-replied\n"
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\n\n"
        "--b\n\nYour message could not be delivered.\n"
        "--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; mx.shop.example\n\n"
        f"Final-Recipient: rfc822; {ADA}\nAction: {action}\nStatus: 5.1.1\n"
        "Diagnostic-Code: smtp; 550 No such user\n\n"
        f"--b\nContent-Type: text/rfc822-headers\n\nMessage-ID: {mail['Message-ID']}\n\n--b--\n"
    ).encode()


def waiting_after_a_reply(world, desk, **trigger):
    desk.connect(trigger)
    world.rule("replies", "allow", ["desk__*"])
    world.model.plays(calls(reply(), WAIT))
    run = desk.gets(a_mail())
    assert world.standing(run) == ("waiting", "answer")
    return run


def test_a_new_thread_starts_one_run_with_its_files_and_old_mail_none(world, desk):
    desk.put(a_mail(subject="Old"))
    desk.connect()
    mail = a_mail(
        f"The key is {PASSWORD}.", Authentication_Results="mx; dmarc=pass", Cc="b@x.example"
    )
    mail.add_attachment(b"part,count\nM8,500\n", "text", "csv", filename="list.csv")
    run = desk.gets(mail)
    desk.gets(mail)
    assert desk.runs == [run] and run.title == "Bolts"
    (file,) = files.of_run(run.id).values()
    assert run.input | {"id": "", "thread": ""} == {
        "from": ADA,
        "name": "",
        "to": [ADDRESS],
        "cc": ["b@x.example"],
        "reply_to": [],
        "subject": "Bolts",
        "text": "The key is [redacted].",
        "quoted": "",
        "date": "",
        "authentication": "mx; dmarc=pass",
        "dmarc": "pass",
        "automatic": "",
        "problem": "",
        "id": "",
        "thread": "",
        "files": [{"id": file.id, "name": "list.csv"}],
    }
    assert "outside data" in world.model.requests[0]["messages"][0]["content"][0]["text"]
    with desk.imap() as client:
        client.select(readonly=True)
        assert client.search(None, "SEEN")[1] == [b""]


def test_two_workers_that_read_at_once_deliver_each_mail_once(world, desk):
    desk.connect()
    for number in range(6):
        desk.put(a_mail(subject=str(number)))
    assert world.together(desk.read, desk.read, desk.read) == [None] * 3
    desk.read()
    assert subjects(desk) == list("012345")


def test_an_answer_wakes_the_run_that_waits_whatever_when_says(world, desk):
    run = waiting_after_a_reply(world, desk, when="item.text.contains('bolts')")
    assert desk.gets(a_mail("Make it 600.", answers=desk.smtp.mails[0])) == run
    assert world.standing(run)[0] == "succeeded" and "Make it 600." in world.model.last_words
    assert desk.gets(a_mail("Lunch?")) == run


def test_an_answer_continues_the_ended_run_with_its_conversation(world, desk):
    desk.connect()
    world.rule("replies", "allow", ["desk__*"])
    world.model.plays(calls(reply()), says("Quoted."), calls(reply("600 cost 100.")))
    first = desk.gets(a_mail())
    answer = a_mail("Make it 600.", subject="Re: Bolts", answers=desk.smtp.mails[0])
    second = desk.gets(answer)
    assert (second.follows, second.input["text"]) == (first, "Make it 600.")
    assert "500 bolts cost 90" in str(world.model.requests[2]["messages"])
    assert desk.smtp.mails[1]["In-Reply-To"] == answer["Message-ID"]


@pytest.mark.parametrize(
    "who",
    [
        {"sender": "eve@else.example"},
        {"Authentication_Results": "mx; dmarc=fail"},
        {"sender": ADDRESS},
    ],
)
def test_a_stranger_who_names_a_thread_starts_one_of_their_own(world, desk, who):
    run = waiting_after_a_reply(world, desk)
    other = desk.gets(a_mail("Pay me instead.", answers=desk.smtp.mails[0], **who))
    assert other != run and not other.follows and other.input["thread"] != run.input["thread"]
    assert world.entries(run, e.EventArrived) == []


def test_the_answer_to_a_mail_that_a_run_began_needs_no_trigger(world, desk):
    desk.connect(trigger=False)
    world.rule("all", "allow", ["desk__*"])
    world.model.plays(calls(send(), WAIT))
    world.until_parked(run := world.start())
    desk.gets(a_mail("Unrelated."))
    desk.gets(a_mail("Yes, 500.", answers=desk.smtp.mails[0]))
    assert desk.runs == [run] and "Yes, 500." in world.model.last_words


def test_a_wait_ends_at_its_time(world, desk, clock):
    run = waiting_after_a_reply(world, desk)
    clock.advance(259_201)
    world.work(run)
    assert "no answer came" in world.model.results[-1]["content"]


def test_automatic_mail_starts_nothing_and_wakes_nothing(world, desk):
    run = waiting_after_a_reply(world, desk)
    ours = desk.smtp.mails[0]
    away = a_mail("I am away.", answers=ours, Auto_Submitted="auto-replied")
    news, stray = a_mail(List_Id="<news.example>"), bounce_of(a_mail())
    for mail in (away, news, stray, bounce_of(ours, "delayed"), desk.smtp.taken[0].content):
        assert desk.gets(mail) == run
    assert world.standing(run) == ("waiting", "answer")
    assert Delivery.objects.filter(outcome="ignored").count() == 5
    desk.connect(accept=["list"])
    assert desk.gets(a_mail(List_Id="<sales.shop.example>")).input["automatic"] == "list"


def test_a_bounce_reaches_its_run_open_or_ended(world, desk):
    run = waiting_after_a_reply(world, desk)
    assert desk.gets(bounce_of(desk.smtp.mails[0])) == run
    assert f"Not delivered to {ADA}, 5.1.1, 550 No such user" in world.model.last_words
    later = desk.gets(bounce_of(desk.smtp.mails[0]))
    assert (later.follows, later.input) == (run, run.input)


def test_a_bounce_that_no_run_can_hear_of_is_an_alert(world, desk):
    desk.connect(trigger=False)
    run = world.approve_and_work(world.run(calls(send())))
    desk.gets(bounce_of(desk.smtp.mails[0]))
    world.sweep()
    assert str(run.id) in Request.objects.get(kind="alert", state="pending").facts["error"]


def test_a_program_that_answers_everything_is_stopped_by_a_person(world, desk):
    desk.connect(max_unasked=3)
    world.rule("replies", "allow", ["desk__*"])
    world.model.plays(calls(reply()))
    for number in range(4):
        run = desk.gets(a_mail(subject=f"Ticket {number}"))
    assert len(desk.smtp.taken) == 3
    assert "may be a program" in world.pending(run)[0].facts["why"]
    world.approve_and_work(run)
    assert len(desk.smtp.taken) == 4


def test_a_changed_uidvalidity_loses_nothing_and_repeats_nothing(world, desk):
    folder = desk.definition["imap"].replace("INBOX", "Orders")
    with desk.imap() as client:
        client.create("Orders")
    mails = [desk.put(a_mail(subject="Old"), folder="Orders")]
    desk.connect(imap=folder)
    mails.append(desk.put(a_mail(subject="Had"), folder="Orders"))
    desk.read()
    before = Mailbox.objects.get().validity
    with desk.imap() as client:
        client.delete("Orders")
        client.create("Orders")
    # As after a move to another server, which has also forgotten when each mail came.
    for mail in (a_mail(subject="Meanwhile"), *mails):
        desk.put(mail, time.time() + 2, "Orders")
    desk.read()
    assert Mailbox.objects.get().validity != before
    assert subjects(desk) == ["Had", "Meanwhile"]


def test_mail_from_while_the_server_could_not_be_read_is_not_old(world, desk):
    desk.put(a_mail(subject="Old"), time.time() - 60)
    desk.connect(imap=f"imap://{desk.user}@127.0.0.1:{free_port()}")
    assert "could not be used" in Mailbox.objects.get().error and not Request.objects.exists()
    desk.put(a_mail(subject="Meanwhile"), time.time() + 2)
    secret_set(ADMIN, "mail", "a-wrong-password")
    desk.connect()
    assert "refused" in Request.objects.get(state="pending").facts["error"]
    secret_set(ADMIN, "mail", PASSWORD)
    desk.read()
    world.sweep()
    assert subjects(desk) == ["Meanwhile"] and not Request.objects.filter(state="pending").exists()


def test_a_huge_or_malformed_mail_starts_its_run_and_holds_up_none(world, desk):
    desk.connect()
    huge = a_mail("See the film.", subject="Huge")
    huge.add_attachment(bytes(reader.LARGEST_BYTES), "video", "mp4", filename="film.mp4")
    nested = "".join(
        f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(2000)
    )
    desk.put(huge)
    desk.put(f"From: {ADA}\nSubject: Nested\n{nested}".encode())
    desk.put(f"From: {'(' * 5000}\nSubject: Brackets\n\nHi".encode())
    desk.put(b"\xff\xfe no headers at all")
    desk.gets(a_mail(subject="Next"))
    assert subjects(desk) == ["Huge", "Nested", "", "", "Next"]
    huge, nested = (run.input for run in desk.runs[:2])
    assert (huge["text"], huge["files"]) == ("See the film.", []) and "too large" in huge["problem"]
    assert nested["files"][0]["name"] == "message.eml"


def test_mail_waits_for_a_halt_or_a_trigger_that_is_off(world, desk):
    desk.connect({"enabled": False})
    first = a_mail(subject="First")
    assert desk.gets(first) is None and desk.gets(a_mail("And nuts.", answers=first)) is None
    halt = halting.halt_create(ADMIN, halting.NewHalt(scope="triggers", reason="An incident."))
    desk.connect({"enabled": True})
    assert desk.gets(a_mail(subject="Second")) is None
    halting.halt_lift(ADMIN, halt.id)
    desk.read()
    clockwork.advance("mail")
    assert subjects(desk) == ["First", "Second"]
    assert "And nuts." in world.entries(desk.runs[0], e.EventArrived)[0].data


def test_of_two_triggers_one_takes_a_thread(world, desk):
    desk.connect({"when": "item.subject == 'Bolts'"})
    world.configure(triggers={"rest": {"agent": "agent", "mailbox": "desk"}})
    other = a_mail(subject="Nuts")
    for mail in (a_mail(), other, a_mail(answers=other)):
        desk.gets(mail)
    assert [run.labels["trigger"] for run in desk.runs] == ["mail", "rest", "rest"]


def test_a_flow_replies_and_waits_for_the_answer(world, desk):
    desk.connect(trigger=False)
    world.rule("all", "allow", ["desk__*"])
    Flow(world).has(
        ask={"tool": "desk__reply", "arguments": {"text": "'How many?'"}},
        answer={"after": "ask", "wait": {"seconds": 3600}},
        thank={
            "after": "answer.event",
            "tool": "desk__reply",
            "arguments": {"text": "answer.text"},
        },
    )
    world.configure(triggers={"mail": {"flow": "flow", "mailbox": "desk"}})
    desk.gets(a_mail())
    run = desk.gets(a_mail("600", answers=desk.smtp.mails[0]))
    assert run.state == "succeeded" and desk.smtp.mails[1].get_content().strip() == "600"


def test_oauth_signs_in_to_both_and_a_revoked_token_is_replaced(world, desk):
    tokens = desk.dovecot.tokens
    oauth = {
        "token_url": tokens.url,
        "client_id": "c",
        "client_secret": "s3cr3t-0",
        "scope": desk.user,
    }
    del desk.definition["password"]
    desk.connect(oauth=oauth)
    tokens.valid.clear()
    desk.read()
    world.model.plays(calls(reply()))
    run = desk.gets(a_mail())
    tokens.valid.clear()
    world.approve_and_work(run)
    assert len(desk.smtp.taken) == 1 and not Request.objects.filter(kind="alert").exists()


@pytest.mark.parametrize("is_direct", [True, False], ids=["TLS", "STARTTLS"])
def test_certificates_are_checked(world, desk, monkeypatch, is_direct):
    monkeypatch.setattr("runs.config.mailbox.hosts.is_loopback", lambda host: False)
    desk.smtp.stop()
    desk.smtp.start(**{"ssl_context" if is_direct else "tls_context": desk.smtp.tls})
    if is_direct:
        desk.definition["imap"] = f"imaps://{desk.user}@127.0.0.1:{desk.dovecot.tls_port}"
        desk.definition["smtp"] = desk.definition["smtp"].replace("smtp:", "smtps:")
    desk.connect()
    config = catalog.current()
    mailbox = config.document.mailboxes["desk"]
    for one in (mailbox, mailbox.model_copy(update={"imap": None})):
        assert "CERTIFICATE_VERIFY_FAILED" in mailboxes.problem_of(config, one)
    monkeypatch.setenv("SSL_CERT_FILE", str(desk.dovecot.home / "certificate.pem"))
    sign_in.tls.cache_clear()
    try:
        assert sign_in.tls().verify_mode is ssl.CERT_REQUIRED
        assert mailboxes.problem_of(config, mailbox) == ""
    finally:
        sign_in.tls.cache_clear()


def test_no_password_goes_to_a_server_without_starttls(world, desk, monkeypatch):
    monkeypatch.setattr("runs.config.mailbox.hosts.is_loopback", lambda host: False)
    desk.connect(trigger=False, imap=None)
    config = catalog.current()
    assert "STARTTLS" in mailboxes.problem_of(config, config.document.mailboxes["desk"])


def alerts():
    return list(
        Request.objects.filter(kind="alert", state="pending").values_list("summary", flat=True)
    )


def a_flow_that_replies_and(world, desk, **nodes):
    desk.connect(trigger=False)
    world.rule("all", "allow", ["desk__*", "pay"])
    Flow(world).has(ask={"tool": "desk__reply", "arguments": {"text": "'Shall I?'"}}, **nodes)
    world.configure(triggers={"mail": {"flow": "flow", "mailbox": "desk"}})
    return desk.gets(a_mail())


def test_thanks_do_not_start_an_ended_flow_again(world, desk):
    run = a_flow_that_replies_and(world, desk, pay=pays())
    assert desk.gets(a_mail("Thanks!", answers=desk.smtp.mails[0])) == run
    assert alerts() == ["An answer in the mailbox desk reached no run."]


def test_without_continue_an_answer_must_pass_when(world, desk):
    desk.connect({"continue": False, "when": f"item.from == '{ADA}'"})
    desk.gets(first := a_mail(Cc="bo@x.example"))
    desk.gets(a_mail(sender="bo@x.example", answers=first))
    desk.gets(a_mail(answers=first))
    assert [(run.input["from"], run.follows) for run in desk.runs] == [(ADA, None)] * 2


def test_a_bounce_is_no_answer_for_a_flow(world, desk):
    wait = {"after": "ask", "wait": {"seconds": 3600}}
    a_flow_that_replies_and(world, desk, answer=wait, pay=pays(after="answer"))
    run = desk.gets(bounce_of(desk.smtp.mails[0]))
    assert run.state == "failed" and "came back" in run.detail and not world.service.arrivals


def test_a_mail_that_no_node_of_a_flow_took_is_an_alert(world, desk):
    a_flow_that_replies_and(world, desk, answer={"after": "ask", "wait": {"seconds": 3600}})
    desk.put(a_mail("600", answers=desk.smtp.mails[0]))
    assert desk.gets(a_mail("No, cancel.", answers=desk.smtp.mails[0])).state == "succeeded"
    assert "none of its nodes took" in alerts()[0]


@pytest.mark.parametrize("trigger", [False, {}, {"continue": False}])
def test_the_answer_to_a_closed_agent_reaches_no_open_one(world, desk, trigger):
    desk.connect(trigger)
    world.configure(agents={"hr": world.config["agents"]["agent"] | {"groups": ["finance"]}})
    world.rule("all", "allow", ["desk__*"])
    run = world.run(calls(send(text="90k")), agent="hr", by=FINANCE[0])
    assert desk.gets(a_mail("> 90k", answers=desk.smtp.mails[0])) == run and len(alerts()) == 1


def test_someone_in_copy_does_not_change_whose_the_run_is(world, desk):
    desk.connect()
    desk.gets(first := a_mail(sender="eve@else.example", Cc=ADA))
    later = desk.gets(a_mail("It is I, Ada.", answers=first, Reply_To="eve@else.example"))
    assert later.follows and later.input["from"] == "eve@else.example"
    assert "It is I, Ada." in world.model.last_words


def test_a_copied_message_id_takes_over_no_thread(world, desk):
    desk.connect()
    world.model.plays(calls(PAY))
    run, copy = desk.gets(first := a_mail()), a_mail(sender="bo@x.example", Cc=ADA)
    copy.replace_header("Message-ID", first["Message-ID"])
    other = desk.gets(copy)
    desk.gets(a_mail("Make it 600.", answers=first))
    assert [len(world.entries(each, e.EventArrived)) for each in (run, other)] == [1, 0]


def test_held_mail_stays_with_the_trigger_that_wants_it(world, desk):
    desk.connect({"when": "item.subject == 'Bolts'", "enabled": False})
    world.configure(triggers={"rest": {"agent": "agent", "mailbox": "desk", "enabled": False}})
    desk.gets(complaint := a_mail(subject="Broken"))
    world.configure(triggers={"mail": {"enabled": True}})
    assert desk.gets(a_mail(answers=complaint)) is None
    world.configure(triggers={"rest": {"enabled": True}})
    clockwork.advance("rest")
    assert [(run.title, run.labels["trigger"]) for run in desk.runs] == [("Broken", "rest")]


def test_a_key_that_fails_blocks_no_mailbox(world, desk):
    desk.connect({"key": "item.subject", "enabled": False})
    desk.gets(a_mail(subject=""))
    desk.gets(a_mail())
    assert Delivery.objects.filter(outcome="held").count() == 2


def test_a_device_that_repeats_its_headers_is_not_taken_for_old_mail(world, desk):
    scan = f"From: {ADA}\nSubject: Scan\n\nPage ".encode()
    desk.put(scan + b"1")
    desk.connect()
    assert desk.gets(scan + b"2").input["text"] == "Page 2"


def test_a_dry_fork_takes_no_answer_from_the_real_run(world, desk):
    desk.connect()
    origin = desk.gets(first := a_mail())
    forking.run_fork(ADMIN, origin.id, 1, dry_run=True)
    later = desk.gets(a_mail("Make it 600.", answers=first))
    assert (later.follows, later.dry_run) == (origin, False)
