import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from django.conf import settings

from runs.adapters.workspaces import keepers
from runs.adapters.workspaces.folder import remove
from runs.doors import sandboxes
from runs.system import event_loop
from tests.support.processes import ROOT

ORDINARY_USER = 64_242


@pytest.fixture(params=["root", "ordinary user"][os.geteuid() != 0 :])
def user(request, monkeypatch):
    """Has the worker's keepers run as this user. Yields a folder of that user's, for canaries."""
    folder = Path(tempfile.mkdtemp(prefix="loopwarden-user-", dir="/var/tmp"))
    monkeypatch.setattr(settings, "HOME_FOLDER", folder / "home")
    monkeypatch.setattr(settings, "WORKSPACES_FOLDER", folder / "home" / "workspaces")
    (folder / "home").mkdir()
    if request.param != "root" and os.geteuid() == 0:
        for path in (folder, folder / "home"):
            os.chown(path, ORDINARY_USER, ORDINARY_USER)
        monkeypatch.setattr(keepers, "COMMAND", [*_as_an_ordinary_user(), *keepers.COMMAND])
    event_loop.run([keepers.end_idle()])
    yield folder
    event_loop.run([keepers.end_idle()])
    remove(folder)


def _as_an_ordinary_user():
    """This Python and this code may be in folders that only root can pass through."""
    assert not sandboxes.problem()
    bubblewrap = sandboxes.layout((), (), ()).bubblewrap
    needed = [ROOT, Path(sys.base_prefix), Path(sys.prefix), Path(bubblewrap).parent.parent]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 1}
    options = [bubblewrap, "--dev-bind", "/", "/"]
    for path in sorted(closed):
        options += ["--tmpfs", path]
    for path in filter(lambda path: closed.intersection(path.parents), needed):
        for above in reversed(path.parents):
            options += ["--dir", above] * bool(closed.intersection(above.parents))
        options += ["--ro-bind", path, path]
    ids = (f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", "--clear-groups")
    return [*map(str, options), "--chdir", "/", shutil.which("setpriv"), *ids]
