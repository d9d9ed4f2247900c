import gzip
import json
import zlib

import httpx2
import pytest

from runs.config.changes import secret_set
from runs.core.values import jsontext
from runs.journal import files
from runs.models import Delivery, File, Run
from runs.triggers import bodies, deliveries
from tests.runs.triggers.conftest import BEARER, FORM, from_github, inputs, outcomes, post
from tests.support.clients import signed_in
from tests.support.servers import calls
from tests.support.world import ADMIN, PAY, SHOP_TOKEN

JSON, NAME = "application/json", '{"name": "Müller €"}'
MULTIPART = "multipart/form-data; boundary=xYzZY"
SCAN = b"\x00\x01\r\n--xYzZ\r\n\xff\r"


def multipart(*parts):
    """Each is the rest of a part's headers, and its content."""
    lead = b"--xYzZY\r\nContent-Disposition: form-data; "
    written = [lead + head.encode() + b"\r\n\r\n" + content + b"\r\n" for head, content in parts]
    return b"".join(written) + b"--xYzZY--\r\n"


def files_of(run):
    return {file.name: files.content_of(file.id) for file in files.of_run(run.id).values()}


def read(content, kind, coding=""):
    body = bodies.read(content, {"content-type": kind, "content-encoding": coding})
    return jsontext.parse(body.json)


def test_a_form_keeps_repeated_and_empty_fields(hook):
    hook(auth="bearer")
    post("item=lamp&item=desk&note=", BEARER, FORM)
    assert inputs() == [{"item": ["lamp", "desk"], "note": ""}]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (NAME.encode("cp1252"), JSON),
        (NAME.encode("utf-16"), JSON),
        (NAME.encode("utf-8-sig"), "application/cloudevents+json; charset=utf-8"),
        (NAME.encode("utf-16-be"), f"{JSON}; charset=UTF-16BE"),
        (NAME.encode("iso-8859-15"), f'{JSON}; charset="ISO-8859-15"'),
        (NAME.encode(), f"{JSON}; charset=nonsense"),
        (NAME.encode(), FORM),
        (NAME.encode(), ""),
        (b"name=M%FCller+%80", FORM),
        (b"name=M%FCller+%A4", f"{FORM}; charset=iso-8859-15"),
        ("name=Müller+%E2%82%AC".encode(), FORM),
        (multipart(('name="name"', "Müller €".encode("cp1252"))), MULTIPART),
    ],
)
def test_text_arrives_the_same_in_any_charset(content, kind):
    assert read(content, kind) == {"name": "Müller €"}


@pytest.mark.parametrize(
    ("content", "kind", "expected"),
    [
        (b"city=%CC%E8%F0&charset=windows-1251", FORM, {"city": "Мир", "charset": "windows-1251"}),
        (b"name=Anna&charset=utf-16", FORM, {"name": "Anna", "charset": "utf-16"}),
        (b"a=\xcc%E8&_charset_=windows-1251", FORM, {"a": "Ми", "_charset_": "windows-1251"}),
        (b"\n{\n\x05hello\x10\x01\x00", "application/x-protobuf", "body"),
        (b"%PDF-1.4\n", "application/octet-stream", "body"),
        (b"payload=2+kg&id=007", FORM, {"payload": "2 kg", "id": "007"}),
        (b'{"a": 1}\r\n{"a": 2}\n', "application/x-ndjson", [{"a": 1}, {"a": 2}]),
        (b'level="warning" ip=10.98.0.2', "text/plain", 'level="warning" ip=10.98.0.2'),
        (b"<order id='7'/>", "application/soap+xml", "<order id='7'/>"),
        (b"", JSON, None),
    ],
)
def test_other_kinds_of_body(content, kind, expected):
    assert read(content, kind) == expected


@pytest.mark.parametrize(
    ("content", "kind", "coding", "message"),
    [
        (b"{", JSON, "", "not valid JSON"),
        ("name=Anna".encode("utf-16"), FORM, "", "as UTF-16 has"),
        (b"a=1&" * 10_001, FORM, "", "10,000 fields"),
        (multipart(('name="a"', b"1"))[:-12], MULTIPART, "", "ends before"),
        (b"--xYzZY\r\nno header\r\n", MULTIPART, "", "not a valid multipart"),
        (b"a=1", "multipart/form-data", "", "no boundary"),
        (multipart(*[('name="a"; filename="a"', b"1")] * 101), MULTIPART, "", "100 files"),
        (gzip.compress(b"12345")[:-6], JSON, "gzip", "not the gzip"),
        (zlib.compress(b"12345")[:-2], JSON, "deflate", "not the deflate"),
        (b"{}", JSON, "br", "compressed with br"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_read_whole_is_refused_by_name(content, kind, coding, message):
    with pytest.raises(bodies.Unreadable, match=message):
        read(content, kind, coding)


@pytest.mark.slow
def test_a_compressed_body_is_read_up_to_the_limit(hook):
    hook(auth="bearer")
    for coding, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
        headers = BEARER | {"Content-Encoding": coding}
        assert post(compress(b'{"a": 1}'), headers).status_code == 200
        assert post(compress(b" " * 33 * 2**20, 1), headers).status_code == 413
    assert inputs() == [{"a": 1}] * 2


def test_a_mail_as_sendgrid_posts_it_gives_the_run_its_text_and_files(hook):
    hook(auth="bearer", input="{'text': body.text, 'files': [body.attachment1, body.attachment2]}")
    mail = multipart(
        ('name="text"', "Счёт".encode("koi8-r")),
        ('name="attachment1"; filename="Übersicht.bin"\r\nContent-Type: image/png', SCAN),
        ('name="attachment2"; filename=""\r\nContent-Type: message/rfc822', b"To: a\r\n\r\nHi"),
        ("name=\"a3\"; filename*=UTF-8''%E2%82%AC\r\nContent-Transfer-Encoding: base64", b"QQ=="),
        ('name="charsets"', b'{"subject": "UTF-8", "text": "koi8-r"}'),
    )
    assert post(mail, BEARER, MULTIPART).status_code == 200
    assert inputs() == [{"text": "Счёт", "files": ["Übersicht.bin", "attachment2"]}]
    expected = {"Übersicht.bin": SCAN, "attachment2": b"To: a\r\n\r\nHi", "€": b"A"}
    assert files_of(Run.objects.get()) == expected


def test_files_are_stored_only_for_a_run_and_outlast_a_failure(hook):
    hook(auth="bearer", when="body.to == 'desk'", input="body.subjcet")
    for to in ("spam", "desk"):
        fields, scan = {"to": to, "subject": "Hi"}, {"attachment-1": ("scan", SCAN)}
        sent = httpx2.Request("POST", "http://localhost", data=fields, files=scan)
        post(sent.read(), BEARER, sent.headers["content-type"])
    assert (outcomes(), File.objects.count()) == (["ignored", "failed"], 0)
    hook(input="body.subject")
    deliveries.deliveries_retry(ADMIN, "it")
    assert files_of(Run.objects.get()) == {"scan": SCAN}


def test_a_later_events_file_reaches_the_open_run(world, hook):
    hook(auth="bearer", key="'one'")
    post("{}", BEARER)
    post(multipart(('name="f"; filename="note.txt"', b"Make it 600.")), BEARER, MULTIPART)
    (note,) = files.of_run((run := Run.objects.get()).id)
    world.model.plays(calls(("read_result", {"file": note})))
    world.work(run)
    assert note in str(world.model.requests[0]) and "Make it 600." in str(world.model.requests[1])


def test_striking_a_secret_leaves_the_json_and_no_file_with_it(hook):
    for name, value in {"pin": "481516234248", "odd": 'x", "role": "y-long-enough'}.items():
        secret_set(ADMIN, name, value)
    hook(auth="bearer")
    body = {"pin": 94815162342480, "a": "x", "role": "y-long-enough", "t": f"\\{SHOP_TOKEN}\n"}
    post(json.dumps(body), BEARER)
    assert inputs() == [body | {"pin": "9[redacted]0", "t": "\\[redacted]\n"}]
    token = SHOP_TOKEN.encode()
    mail = [('name="a"; filename="a"', b"key " + token), ('name="b"; filename="b"', SCAN + token)]
    post(multipart(*mail), BEARER, MULTIPART)
    kept = files_of(Run.objects.latest("created_at"))
    assert kept == {"a": b"key [redacted]", "b.txt": b"This file held a secret, and was dropped."}


def push(megabytes):
    commits = [{"id": f"{n:040x}", "message": "word " * 188} for n in range(megabytes * 1050)]
    return {"commits": commits, "ref": "refs/heads/main", "repository": {"id": 1042}}


@pytest.mark.slow
def test_a_large_event_is_taken_and_its_model_reads_an_outline(world, hook):
    hook(auth="github", when="body.ref == 'refs/heads/main'")
    assert from_github(**(event := push(3))).json()["outcome"] == "started"
    run = world.work(Run.objects.get())
    assert run.state == "succeeded" and run.input == event
    assert json.loads(files_of(run)["input.json"]) == event
    task = world.model.last_words
    assert '"repository":{"id":1042}' in task and "a list of 3,150 items" in task
    assert len(task) < 1000 and "read_result" in task
    assert len(signed_in(ADMIN).get(f"/runs/{run.id}").content) < 100_000


@pytest.mark.slow
def test_an_input_past_the_limit_is_an_outline_for_an_agent_and_refused_for_a_flow(world, hook):
    world.configure(flows={"flow": {"nodes": {"only": {"transform": "input"}}}})
    hook(auth="github", agent="flow")
    response = from_github(**push(5))
    assert response.status_code == 422 and "may have 4 MB" in response.json()["error"]["message"]
    hook(agent="agent")
    deliveries.deliveries_retry(ADMIN, "it")
    assert inputs() == [push(0) | {"commits": "[Left out here: a list of 5,250 items.]"}]
    assert json.loads(files_of(Run.objects.get())["input.json"]) == push(5)


def test_a_large_later_event_keeps_its_last_fields_in_sight(world, hook):
    hook(auth="github", key="body.ticket")
    world.model.plays(calls(PAY))
    from_github(ticket=1)
    from_github(ticket=1, history="Earlier. " * 5000, status="withdrawn")
    world.work(run := Run.objects.get())
    assert '"status":"withdrawn"' in world.model.last_words and "event.json" in files_of(run)


def test_the_server_takes_a_large_event_and_refuses_one_past_the_limit(web, hook):
    hook(auth="bearer", input="body.ref")
    url = f"{web.url}/hooks/it"
    assert httpx2.post(url, json=push(3), headers=BEARER, timeout=60).status_code == 200
    refused = httpx2.post(url, content=b" " * (32 * 2**20 + 1), headers=BEARER, timeout=60)
    assert refused.status_code == 413 and "32 MB" in refused.json()["error"]["message"]
    assert Delivery.objects.get().run.input == "refs/heads/main"
