"""What a large or awkward input leads to. `bench.inputs` measures how long that takes."""

import base64
import random
import threading

import pytest

from console.templatetags.display import markdown
from runs.actions import recheck_rules
from runs.core.tools import previews
from runs.core.values.redaction import Redactor
from tests.support.clients import Api
from tests.support.servers import Gate, calls
from tests.support.waiting import until
from tests.support.world import OPERATOR, PAY


@pytest.mark.parametrize(
    "reply",
    [
        "[a]: http://x.example/" + "a" * 16_000 + "\n\n" + "[a] " * 1000,
        "[a]: http://x.example/" + "a" * 2000 + "\n\n" + "[a] " * 700,
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "x\n" * 250 + "\n") * 3,
    ],
    ids=["long address", "short reply", "wide table"],
)
def test_a_replys_html_is_in_proportion_to_it(reply):
    html = markdown(f"{reply}\n\n<b>")
    assert len(html) < 3 * len(reply) and "&lt;b&gt;" in html


def test_a_long_ordinary_reply_keeps_its_links_and_tables():
    html = markdown(
        "See [it][a].\n\n|a|b|\n|-|-|\n" + "|1|2|\n" * 1000 + "\n[a]: http://x.example/"
    )
    assert 'href="http://x.example/"' in html and html.count("<td>") == 2000


def test_secrets_are_struck_wherever_they_fall_in_a_long_text():
    chance = random.Random(1)
    secrets = [f"sk-{chance.randbytes(12).hex()}/é" for _ in range(44)] + ["a-b-c-d-e"]
    redact, piece = Redactor(secrets), 256 * 1024
    for shift in range(0, 48, 3):
        secret = chance.choice(secrets[-3:])
        encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
        start = "é" * (shift % 4) + "." * (piece - shift)
        assert redact(f"{start}{secret} {encoded}") == f"{start}[redacted] [redacted]"


@pytest.mark.slow
def test_a_change_in_a_long_preview_is_found():
    before = [{"n": n % 150} for n in range(20_000)]
    after = [*before[:7], {"n": -1}, *before[7:]]
    assert list(previews.differences(before, after)) == [("7.n", previews.ABSENT, -1)]
    assert len(list(previews.differences(before, before[::-1]))) == 20_000


def test_a_long_list_of_the_wrong_type_is_refused_by_its_first_item(world):
    world.agent(input_schema={"type": "array", "items": {"type": "string"}})
    answer = Api(OPERATOR).post("/runs", {"agent": "agent", "input": [1] * 200_000})
    assert answer.status_code == 422 and "0: 1 is not of type 'string'" in answer.text


def test_a_sweep_does_not_wait_for_requests_to_be_judged_again(world, monkeypatch):
    world.rule("large", "ask")
    run, gate, rejudge = world.run(calls(PAY)), Gate(), recheck_rules.rejudge
    threads = []

    def slowly(writer):
        threads.append(threading.current_thread())
        gate.hold()
        rejudge(writer)

    monkeypatch.setattr(recheck_rules, "rejudge", slowly)
    world.rule("large", "ask", approvals=2)
    world.worker.chores.sweep()
    gate.wait()
    world.worker.chores.sweep()
    gate.open()
    until(lambda: world.pending(run)[0].facts["requires"][0]["approvals"] == 2)
    assert len(threads) == 1 and threads[0] is not threading.current_thread()
    threads[0].join()
