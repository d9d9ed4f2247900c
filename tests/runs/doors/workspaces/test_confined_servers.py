"""`confine`, for Python functions and for MCP servers that are programs."""

import os
import shutil
import sys

import pytest

from runs.adapters.confinement import layout
from runs.config import catalog
from runs.config.changes import secret_set
from runs.journal import files
from tests.support.peers import PEERS, needs_node
from tests.support.servers import Service, calls
from tests.support.workspaces import told
from tests.support.world import ADMIN

pytestmark = pytest.mark.slow
READ = {"effect": "read"}
MODULE = '''
import os, pathlib, urllib.request

def look(paths: list[str], urls: list[str], given: pathlib.Path) -> dict:
    """Say what can be reached."""
    def reaches(url):
        try:
            return bool(urllib.request.urlopen(url))
        except OSError:
            return False
    seen = [(os.path.exists(path), os.access(path, os.W_OK)) for path in paths]
    token = os.environ["API_TOKEN"][::-1]
    return [seen, list(map(reaches, urls)), given.read_text(), token, os.environ.get("SHELL")]
'''


@pytest.fixture
def folders(tmp_path):
    for name in ("code", "read", "write", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(f"In {name}.")
    if owner := layout.owner():
        os.chown(tmp_path / "write", owner, owner)
    return [str(tmp_path / name) for name in ("code", "read", "write", "other")]


def test_a_confined_function_has_only_what_it_is_given(world, folders, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/canary")
    (tmp_path / "code" / "acme.py").write_text(MODULE)
    secret_set(ADMIN, "acme", "acme-token-1")
    other, given = Service(), files.keep("given.txt", b"Given.")
    confine = {"read": folders[1:2], "write": folders[2:3]}
    warnings = world.server(
        "acme",
        python="acme",
        interpreter=sys.executable,
        cwd=folders[0],
        env={"API_TOKEN": "${secret:acme}"},
        confine=confine | {"network": [f"127.0.0.1:{world.service.port}"]},
        tools={"look": READ | {"files": ["given"]}},
    )
    arguments = {"paths": folders, "urls": [world.service.url, other.url], "given": given.id}
    run = world.run(calls(("acme__look", arguments)), files=[given.id])
    assert (warnings, other.arrivals) == ([], [])
    assert told(world, run)[0].replace(" ", "") == (
        '[[[true,false],[true,false],[true,true],[false,false]],[true,false],"Given.",'
        '"1-nekot-emca",null]'
    )
    other.stop()


@needs_node
def test_a_confined_mcp_server_cannot_do_what_its_own_settings_would_allow(
    world, folders, tmp_path
):
    node = os.path.realpath(shutil.which("node"))
    program = str(PEERS / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
    confine = {"read": [str(PEERS / "node_modules"), folders[1]]}
    tools = {"read_text_file": READ, "write_file": {}}
    assert (
        world.server("files", command=[node, program, "/tmp"], confine=confine, tools=tools) == []
    )
    run = world.run(
        *(calls(("files__read_text_file", {"path": f"{each}/a.txt"})) for each in folders[1::2]),
        calls(("files__write_file", {"path": f"{folders[1]}/b.txt", "content": "B"})),
    )
    given, other, written = told(world, world.approve_and_work(run))
    assert given == "In read." and "In other." not in other and "EROFS" in written


def test_confine_with_nothing_after_it_still_confines(world):
    world.configure(servers={"files": {"command": ["true"], "confine": None}})
    assert catalog.current().document.servers["files"].connection.confine is not None
