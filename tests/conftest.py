"""Each test process has a home of its own, and so a real Postgres of its own."""

import gc
import os
import shutil
import tempfile

import django
import pytest

from tests.support import bubblewrap

for name in set(os.environ) - {"LOOPWARDEN_POSTGRES_BIN", "LOOPWARDEN_TEST_API"}:
    if name.startswith(("LOOPWARDEN_", "ANTHROPIC_", "OPENAI_", "AWS_", "CELERY_", "DATABASE_URL")):
        del os.environ[name]
HOME = os.environ["LOOPWARDEN_HOME"] = tempfile.mkdtemp(prefix="loopwarden-tests-")
os.environ["LOOPWARDEN_BWRAP"] = bubblewrap.path()
os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
# Playwright keeps an event loop in the main thread, which Django mistakes for async code.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
gc.set_threshold(20_000, 20, 20)
django.setup()

pytest_plugins = ["tests.support.fixtures"]


# A test that uses one of these starts a browser or a server's process, which takes seconds.
SLOW_FIXTURES = {"browser", "spawn", "web", "dovecot"}
# The tests of the guarantees, which must pass with LOOPWARDEN_TEST_API set to any protocol.
GUARANTEES = {
    *("test_effects", "test_result_gate", "test_exact_values", "test_rules", "test_unique"),
    *("test_consent", "test_edits", "test_quorum", "test_revoking"),
    *("test_budgets", "test_budgets_and_steering", "test_pools"),
    *("test_crashes", "test_fencing", "test_outages", "test_cancel_and_resume", "test_control"),
    *("test_compaction", "test_replay_and_forks"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith("tests/runs/") and item.path.stem in GUARANTEES:
            item.add_marker(pytest.mark.guarantees)


def pytest_collection_finish():
    # Imported modules are never garbage, and walking them would take a tenth of the tests' time.
    gc.freeze()


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)
