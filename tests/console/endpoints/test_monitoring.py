import json
import shutil
import subprocess

import pytest
import yaml
from django.test import Client
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from runs.core.format import entries as e
from tests.support.clients import bearer
from tests.support.peers import needs_promtool
from tests.support.processes import ROOT
from tests.support.recipes import recipe
from tests.support.servers import Answer, calls, says
from tests.support.waiting import until
from tests.support.world import MANAGER, PAY, READ, SERVICE

RULES = ROOT / "deploy/prometheus-alerts.yml"


def promtool(*arguments, stdin=""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(actor):
    return Client(SERVER_NAME="localhost").get("/metrics", headers=bearer(actor))


@pytest.mark.slow
@needs_promtool
def test_promtool_accepts_the_metrics_and_they_tell_the_truth(world):
    world.pool(cost=10)
    spent = world.run().cost + world.run(calls(PAY)).cost
    world.run(says("Nothing."), dry_run=True)
    world.start()
    assert [scrape(actor).status_code for actor in (None, SERVICE)] == [401, 403]
    promtool("check", "metrics", stdin=(text := scrape(MANAGER).text))
    families = list(text_string_to_metric_families(text))
    figures = {
        (sample.name.removeprefix("loopwarden_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    states = ("succeeded", "needs_human", "queued", "failed")
    assert [figures["runs", "agent", state] for state in states] == [2, 1, 1, 0]
    assert figures["spend_usd", "agent"] == float(spent)
    assert (figures["pending_requests", "approval"], figures["live_workers",]) == (1, 0)
    assert figures["queue_age_seconds", "agent"] > 0
    assert figures["oldest_pending_request_age_seconds", "approval"] > 0
    used = {
        word.strip("()").partition("{")[0] for word in RULES.read_text().replace("(", " ").split()
    }
    assert {word for word in used if word.startswith("loopwarden_")} <= {f.name for f in families}

    world.worker.leases.heartbeat(loop_lag=1.5)
    assert f'lag_seconds{{worker="{world.worker.leases.name}"}} 1.5' in scrape(MANAGER).text

    world.agent(groups=["finance"])
    assert 'agent="agent"' not in scrape(MANAGER).text


@needs_promtool
def test_promtool_accepts_the_rules_and_the_manuals_configuration(tmp_path):
    shutil.copy(RULES, tmp_path)
    (tmp_path / "loopwarden-token").write_text("lw_a")
    (tmp_path / "prometheus.yml").write_text(recipe("guides/monitoring.md", "yaml"))
    promtool("check", "config", tmp_path / "prometheus.yml")
    rule = yaml.safe_load(RULES.read_text())["groups"][0]["rules"][1]
    alert = {"exp_labels": rule["labels"], "exp_annotations": rule["annotations"]}
    case = {
        "interval": "1m",
        "input_series": [{"series": "loopwarden_live_workers", "values": "1 0 0 0 0"}],
        "alert_rule_test": [{"eval_time": "4m", "alertname": rule["alert"], "exp_alerts": [alert]}],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [RULES.name], "tests": [case]}))
    promtool("test", "rules", tmp_path / "test.yml")


@pytest.fixture
def spans(world, monkeypatch):
    """What a receiver has been sent, each with the process that sent it."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", world.service.url)
    world.service.answers("/v1/traces", Answer(body=b""))
    return lambda: [
        (span, str(batch.resource))
        for arrival in world.service.at("/v1/traces")
        for batch in ExportTraceServiceRequest.FromString(arrival.body).resource_spans
        for span in batch.scope_spans[0].spans
    ]


def test_a_run_that_crossed_two_workers_is_one_trace_and_its_logs_name_it(
    world, spans, start_worker, monkeypatch
):
    monkeypatch.setenv("LOOPWARDEN_LOG_FORMAT", "json")
    monkeypatch.setenv("LOOPWARDEN_LOG_LEVEL", "info")
    world.model.plays(calls(READ, saying="Private words."), calls(PAY), says("Shown words."))
    first, run = start_worker(), world.start()
    until(lambda: len(spans()) == 3)
    logged = [json.loads(x) for x in first.says("needs_human").output.splitlines() if x[0] == "{"]
    assert (logged[-1]["run"], logged[-1]["level"]) == (str(run.id), "info")
    assert not any(word in str(spans()) for word in ("Private", "/read/a", '"item"'))
    first.popen.terminate()
    first.wait()

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    world.decide(run, "approve")
    start_worker()
    root = until(lambda: [span for span, _ in spans() if not span.parent_span_id])[0]
    assert root.name == "invoke_agent agent" and len({sender for _, sender in spans()}) == 2
    below = [span for span, _ in spans() if span != root]
    assert {(s.trace_id, s.parent_span_id) for s in below} == {(run.id.bytes, root.span_id)}
    chat = "chat claude-sonnet-5-6"
    assert [s.name for s in below] == [chat, "execute_tool read", chat, "execute_tool pay", chat]
    about = {pair.key: pair.value for pair in below[-1].attributes}
    used = world.entries(run, e.ModelReplied)[-1].usage
    assert about["gen_ai.usage.input_tokens"].int_value == used.prompt
    assert "Shown words." in about["gen_ai.output.messages"].string_value
