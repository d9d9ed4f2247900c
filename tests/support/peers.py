"""Other people's programs, which `scripts/install-peers` fetches if the machine lacks them."""

import os
import shutil

import pytest

from tests.support.processes import ROOT

PEERS = ROOT / "tests/peers"
os.environ["PATH"] = f"{PEERS / 'programs/bin'}{os.pathsep}{os.environ['PATH']}"


def _needs(name, is_there):
    """Return a mark that skips a test without the program. In CI the test runs, and so fails."""
    reason = f"{name} is missing, and scripts/install-peers could not fetch it."
    return pytest.mark.skipif(not (is_there or os.environ.get("CI")), reason=reason)


needs_node = _needs(
    "Node.js", shutil.which("node") and (PEERS / "node_modules/.installed").exists()
)
needs_langgraph = _needs("LangGraph", (PEERS / ".venv/installed").exists())
needs_promtool = _needs("promtool", shutil.which("promtool"))
needs_redis = _needs("Redis", shutil.which("redis-server"))
DOVECOT = shutil.which("dovecot") or shutil.which("/usr/sbin/dovecot")
needs_dovecot = _needs("Dovecot", DOVECOT)
