"""A click in Slack is a signed vote on what its message showed, by the user who linked it."""

import json
import re

import pytest

from approvals.models import Vote
from console.accounts import slack_accounts
from console.models import SlackAccount
from runs.actions import deciding, steering
from runs.config.changes import config_export
from runs.doors import notifications
from runs.doors.slack import Listeners
from runs.models import Destination, Note, Notification
from tests.support.clients import signed_in
from tests.support.pages import words
from tests.support.servers import calls
from tests.support.slack import BOT, TEAM, Slack, buttons_of, text_in
from tests.support.waiting import until
from tests.support.world import ADMIN, COLLEAGUE, FINANCE, MANAGER, OPERATOR, PAY, SEND, pay

pytestmark = pytest.mark.slow


class Channel(Slack):
    @property
    def latest(self):
        """The newest message, once all that is due has been delivered."""
        notifications.deliver("team")
        return self.messages[-1]

    def press(self, actor, action, message=None):
        return self.click(actor.name, message or self.latest, action)


@pytest.fixture
def slack(world):
    slack, listeners = Channel(), Listeners()
    world.configure(notifications={"team": {"slack": slack.definition}})
    for actor in (OPERATOR, COLLEAGUE, *FINANCE):
        slack_accounts.account_link(
            slack_accounts.code_create(actor), f"{TEAM} U{actor.name}", actor.name
        )
    slack.listeners = listeners
    listeners.tend()
    yield slack
    listeners.close()
    slack.close()
    SlackAccount.objects.all().delete()
    assert slack.refused == []


def paid(world):
    return [arrival.json["cents"] for arrival in world.service.at("/pay")]


def test_a_click_is_a_signed_vote_and_the_message_says_so(world, slack):
    run = world.run(calls(PAY))
    (request,) = world.pending(run)
    assert {"Pay 10 cents", "cents: 10"} <= {*text_in(slack.latest).splitlines()}
    assert "⚠ Nowhere in this run: 10" in text_in(slack.latest)
    slack.press(OPERATOR, "approve")
    world.work(run)
    said = json.loads(Vote.objects.get().statement)
    assert (said["by"], said["digest"], said["via"]) == (OPERATOR.name, request.digest, "slack")
    assert "oli approved." in text_in(slack.latest) and list(buttons_of(slack.latest)) == ["open"]
    assert paid(world) == [10] and len(slack.messages) == 1 and BOT not in str(config_export())
    slack.press(OPERATOR, "open")


def test_a_stranger_decides_nothing_until_a_signed_in_user_gives_their_code(world, slack):
    run = world.run(calls(PAY))
    slack.click("stranger", slack.latest, "approve")
    assert "wrong" in slack.submit("stranger", "AAAA-AAAA-AAAA") and not Vote.objects.exists()
    code = re.search(r"\w{4}-\w{4}-\w{4}", signed_in(ADMIN).post("/account/slack").text)[0]
    assert slack.submit("stranger", f" {code.lower()} ") is None and not Vote.objects.exists()
    assert "wrong" in slack.submit("another", code)
    assert "Linked to stranger" in words(signed_in(ADMIN).get("/account"))
    slack.click("stranger", slack.latest, "approve")
    assert Vote.objects.get().by == ADMIN.name and world.work(run).state == "succeeded"


def test_a_click_that_comes_late_or_after_a_change_of_connection_is_answered(world, slack):
    run = world.run(calls(PAY))
    slack.click(OPERATOR.name, slack.latest, "decline", seconds_ago=3)
    assert slack.refused.pop() == "expired_trigger_id" and "again" in slack.whispers[0][1]
    slack.refresh()
    slack.press(OPERATOR, "approve")
    assert world.work(run).state == "succeeded"


def test_a_link_ends_with_its_account(world, slack, staff):
    world.run(calls(PAY))
    staff.disable(OPERATOR)
    staff.change(COLLEAGUE, MANAGER.role, ())
    slack.press(OPERATOR, "approve")
    slack.press(COLLEAGUE, "approve")
    assert slack.views[-1]["callback_id"] == "link" and "may not decide" in slack.whispers[0][1]
    assert not Vote.objects.exists()


def test_groups_quorum_and_four_eyes_apply_and_a_double_click_is_one_vote(world, slack):
    world.rule("large", "ask", approvals=2, group="finance", four_eyes=True)
    run, (starter, one, other) = world.run(calls(PAY), by=FINANCE[0]), FINANCE
    first = slack.latest
    for actor in (OPERATOR, starter, one, one):
        slack.press(actor, "approve", first)
    assert [user for user, _ in slack.whispers] == ["Uoli", "Ufay", "Ufin"]
    assert "fin approved. It needs 2 approvals from finance." in text_in(slack.latest)
    assert world.work(run).state == "needs_human"
    slack.press(other, "approve", first)
    assert world.work(run).state == "succeeded" and paid(world) == [10]


def test_several_processes_handle_a_click_once(world, slack, start_worker):
    start_worker(), start_worker()
    slack.listeners.close()
    until(lambda: len(slack.sockets) == 2)
    world.rule("two", "ask", approvals=2)
    world.run(calls(PAY))
    payload = slack.click(OPERATOR.name, until(lambda: slack.messages)[0], "approve")
    world.together(*[lambda: slack.deliver(payload)] * 4)
    assert Vote.objects.count() == 1 and slack.whispers == []
    world.together(*[lambda: slack.click(COLLEAGUE.name, slack.messages[0], "approve")] * 2)
    until(lambda: "ona approved" in text_in(slack.messages[0]) and paid(world))
    assert Vote.objects.count() == 2 and paid(world) == [10] and len(slack.messages) == 1


@pytest.mark.parametrize("change", ["an edit", "a message"])
def test_a_stale_message_decides_nothing_and_is_brought_up_to_date(world, slack, change):
    world.rule("two", "ask", approvals=2)
    run = world.run(calls(PAY))
    stale = slack.latest
    if change == "an edit":
        world.decide(run, "approve", COLLEAGUE, arguments={"cents": 9000})
    else:
        steering.run_message(COLLEAGUE, run.id, "It is fraud.")
    slack.press(OPERATOR, "approve", stale)
    assert (
        "has changed" in slack.whispers[0][1] and not Vote.objects.filter(by=OPERATOR.name).exists()
    )
    assert ("cents: 9000" if change == "an edit" else "ona wrote: It is fraud.") in text_in(
        slack.latest
    )
    slack.press(OPERATOR, "approve")
    assert Vote.objects.filter(by=OPERATOR.name).exists() and len(slack.messages) == 1


def test_declining_takes_a_reason_that_can_be_remembered(world, slack):
    world.configure(memories={"notes": None}, agents={"agent": {"tools": ["pay", "notes__*"]}})
    run = world.run(calls(PAY))
    slack.press(OPERATOR, "decline")
    assert "Write what" in slack.submit(OPERATOR.name, "", "notes")
    assert slack.submit(OPERATOR.name, "Never on Fridays.", "notes") is None
    world.work(run)
    assert "Never on Fridays." in world.model.results[0]["content"] and paid(world) == []
    assert Note.objects.get().text == "Never on Fridays."
    assert "oli declined: Never on Fridays." in text_in(slack.latest)


def test_a_question_is_answered_unless_someone_was_quicker(world, slack):
    world.agent(tools=["ask_human"])
    run = world.run(*[calls(("ask_human", {"question": f"Which {n}?"})) for n in ("size", "day")])
    slack.press(OPERATOR, "answer")
    assert slack.submit(OPERATOR.name, "M8") is None
    world.work(run)
    slack.press(OPERATOR, "answer")
    world.decide(run, "answer", COLLEAGUE, answer="Monday")
    assert "already decided: ona" in slack.submit(OPERATOR.name, "Friday")
    assert world.model.results[0]["content"] == "oli answered: M8"


def test_the_message_follows_a_revocation_and_a_cancel(world, slack):
    first = world.run(calls(PAY))
    assert slack.latest
    deciding.request_revoke(COLLEAGUE, world.decide(first, "approve").id, "Wrong order.")
    assert "ona took back the approval: Wrong order." in text_in(slack.latest)
    second = world.run(calls(pay(20)))
    assert "approve" in buttons_of(slack.latest)
    steering.run_cancel(OPERATOR, second.id)
    assert "It is withdrawn." in text_in(slack.latest) and "approve" not in buttons_of(slack.latest)


def test_what_does_not_fit_or_is_for_the_console_gets_only_a_link(world, slack):
    def is_only_a_link():
        return list(buttons_of(slack.latest)) == ["open"]

    run = world.run(calls(("send", {"text": "word " * 700})))
    assert is_only_a_link() and buttons_of(slack.latest)["open"]["url"].endswith(
        str(world.pending(run)[0].id)
    )
    world.rule("large", "ask")
    world.run(calls(PAY))
    with_buttons = slack.latest
    world.rule("large", "ask", console_only=True)
    slack.press(OPERATOR, "approve", with_buttons)
    assert "console only" in slack.whispers[0][1] and not Vote.objects.exists() and is_only_a_link()
    world.agent(groups=["finance"])
    world.run(calls(SEND), by=FINANCE[0])
    assert is_only_a_link() and "Tool:" not in text_in(slack.latest)


def test_a_models_text_is_no_markup_and_passes_for_no_other_argument(world, slack):
    world.run(calls(("send", {"text": "<!channel> <https://evil.example|here> \u202e\ncents: 1"})))
    message = slack.latest
    assert "mrkdwn" not in json.dumps(message) and "<" not in message["text"]
    assert "U+202E\n│ cents: 1" in text_in(message)


def test_slacks_troubles_lose_no_message(world, slack):
    world.run(calls(PAY))
    slack.errors = ["ratelimited", "not_in_channel"]
    Destination.objects.get_or_create(name="team")
    notifications.deliver("team")
    assert not Destination.objects.get().failing_since
    notifications.deliver("team")
    assert "Invite the app" in Destination.objects.get().error
    assert slack.latest and not Notification.objects.exists()


def test_a_socket_that_slack_closes_is_opened_again(world, slack):
    run = world.run(calls(PAY))
    until(lambda: slack.sockets)[0].close()
    until(lambda: not slack.sockets)
    until(lambda: slack.listeners.tend() or slack.sockets)
    slack.press(OPERATOR, "approve")
    assert world.work(run).state == "succeeded"


def test_a_wrong_app_token_is_shown(world, slack):
    Destination.objects.all().delete()
    world.configure(notifications={"team": {"slack": {"app_token": "xapp-1-another"}}})
    slack.listeners.tend()
    assert slack.refused.pop() == "invalid_auth"
    assert "Its buttons do not work" in words(signed_in(ADMIN).get("/settings/notifications"))
