"""Models on Bedrock, Vertex, Foundry and Azure, against imitations of those clouds."""

import base64
import json
import struct
import zlib

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from console.demo import messages_rules, messages_wire
from runs.core.format import entries as e
from runs.journal import files
from tests.support import samples
from tests.support.servers import Listening, calls, says
from tests.support.world import MODEL_KEY, OPERATOR, READ

AWS = Credentials("AKIAEXAMPLE", "aws-secret-of-the-tests", "aws-session-token-of-the-tests")
BEDROCK_ID = "eu.anthropic.claude-sonnet-5-6"
VERTEX = "/v1/projects/shop/locations/eu/publishers/anthropic/models"


def framed(headers, payload):
    """One message of AWS's event stream."""
    head = b"".join(
        b"%c%s\x07%s%s" % (len(k), k.encode(), struct.pack(">H", len(v)), v.encode())
        for k, v in headers.items()
    )
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()})
    return framed({":message-type": "event", ":event-type": "chunk"}, payload.encode())


class Cloud(Listening):
    """Takes the model from the address, and checks the rest as the Messages API does."""

    def __init__(self):
        super().__init__()
        self.seen, self.troubles = [], []

    def serve(self, handler):
        body = json.loads(sent := handler.read_body())
        self.seen.append((handler.path, handler.headers, sent))
        is_bedrock = handler.path.startswith("/model/")
        if "count" in handler.path:
            return handler.answer(200, {"inputTokens" if is_bedrock else "input_tokens": 3000})
        trouble = self.troubles.pop(0) if self.troubles else None
        if isinstance(trouble, tuple):
            return handler.answer(*trouble)
        assert "model" not in body and body.pop("anthropic_version")
        assert ("stream" in body) is not is_bedrock
        body["model"] = "claude-sonnet-5-6"
        assert not messages_rules.violation(body, 10**6)
        turn = says("Done.") if body["messages"][1:] else calls(READ)
        encode = chunk if is_bedrock else messages_wire.encode
        answer = trouble or b"".join(map(encode, messages_wire.events(body, turn)))
        kind = "application/vnd.amazon.eventstream" if is_bedrock else "text/event-stream"
        return handler.answer(200, answer, {"Content-Type": kind})


@pytest.fixture
def cloud():
    yield (cloud := Cloud())
    cloud.stop()


def put_on(world, provider, **model):
    world.config["models"]["model"] = {"id": "claude-sonnet-5-6", "provider": provider} | model
    world.configure()


@pytest.fixture
def bedrock(world, cloud, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", AWS.token)
    put_on(world, "bedrock", id=BEDROCK_ID, region="eu-central-1", base_url=cloud.url)
    return cloud


@pytest.mark.slow
def test_bedrock_gets_signed_requests_and_is_paid_its_regional_price(world, bedrock):
    run = world.run(files=[files.file_upload(OPERATOR, "a.png", samples.image()).id])
    assert (run.state, len(world.service.arrivals)) == ("succeeded", 1)
    routes = [path.removeprefix(f"/model/{BEDROCK_ID}/") for path, *_ in bedrock.seen]
    assert routes == ["count-tokens", *["invoke-with-response-stream"] * 2]
    for path, headers, body in bedrock.seen:
        fields = dict(part.strip().split("=") for part in headers["Authorization"][17:].split(","))
        signed = {name: headers[name] for name in fields["SignedHeaders"].split(";")}
        request = AWSRequest("POST", bedrock.url + path, signed, body)
        request.context["timestamp"] = headers["X-Amz-Date"]
        auth = SigV4Auth(AWS, "bedrock", "eu-central-1")
        to_sign = auth.string_to_sign(request, auth.canonical_request(request))
        assert auth.signature(to_sign, request) == fields["Signature"]
    first = world.entries(run, e.ModelReplied)[0]
    assert first.charged.cost * 10**7 == first.usage.input * 22 + first.usage.output * 110


@pytest.mark.slow
def test_bedrocks_errors_are_named_and_keep_its_token_to_themselves(world, bedrock):
    kind = {":message-type": "exception", ":exception-type": "throttlingException"}
    mismatch = {"message": f"The signature does not match. x-amz-security-token:{AWS.token}"}
    bedrock.troubles = [framed(kind, b'{"message": "Too many requests."}'), (403, mismatch)]
    run = world.run()
    failures = world.entries(run, e.ModelFailed)
    assert [each.cause for each in failures] == ["model_unavailable", "bad_api_key"]
    assert "[redacted]" in run.detail and AWS.token not in run.detail and run.cost == 0


@pytest.mark.slow
def test_vertex_is_called_by_its_project_and_region(world, cloud):
    where = {"region": "eu", "project": "shop", "base_url": f"{cloud.url}/v1"}
    put_on(world, "vertex", api_key="${secret:model}", **where)
    assert world.run().state == "succeeded"
    path, headers, _ = cloud.seen[-1]
    assert path == f"{VERTEX}/claude-sonnet-5-6:streamRawPredict"
    assert headers["Authorization"] == f"Bearer {MODEL_KEY}"


@pytest.mark.slow
def test_missing_credentials_are_named_and_cost_nothing(world, cloud, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    put_on(world, "vertex", region="eu", project="shop", base_url=f"{cloud.url}/v1")
    run = world.run()
    assert (run.reason, run.cost, cloud.seen) == ("no_api_key", 0, [])
    assert "missing.json was not found" in run.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "api", "model", "route"),
    [
        ("foundry", "messages", "claude-sonnet-5-6", "/v1/messages"),
        ("azure", "chat", "gpt-5", "/openai/v1/chat/completions"),
        ("azure", "responses", "gpt-5", "/openai/v1/responses"),
    ],
)
def test_microsofts_clouds_get_the_key_in_their_own_header(world, provider, api, model, route):
    world.model.prefix = prefix = "/openai/v1" if provider == "azure" else "/v1"
    url = world.model.url + prefix.removesuffix("/v1" * (provider == "foundry"))
    put_on(world, provider, api=api, id=model, base_url=url, api_key="${secret:model}")
    assert world.run(calls(READ)).state == "succeeded"
    assert world.model.paths[-1].partition("?")[0] == route
    assert world.model.headers[-1]["api-key"] == MODEL_KEY
