"""Finding a bubblewrap that works on this machine, or saying how to get one."""

import re
import shutil
import subprocess
from pathlib import Path

from runs.adapters.confinement import launcher, system_calls
from runs.adapters.confinement.layout import Layout

OLDEST = (0, 8)
_INSTALL = "Install it, as with `sudo apt-get install bubblewrap`, or start with `loopwarden up`."
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class NoSandbox(Exception):
    """This machine cannot confine a program. The message has the fix."""


def working_bubblewrap(chosen: str | None, fetched_into: Path) -> str:
    """Return the path of a bubblewrap that has just run a sandbox. Raises `NoSandbox`."""
    if not system_calls.is_supported():
        raise NoSandbox("A sandbox needs Linux on x86-64 or ARM64. Run a worker on such a machine.")
    found = [chosen] if chosen else installed(fetched_into)
    if not (recent := list(filter(is_recent, found))):
        raise NoSandbox(f"A sandbox needs bubblewrap {OLDEST[0]}.{OLDEST[1]} or newer. {_INSTALL}")
    # With a network, so that the proxy's way into the sandbox is tried too.
    command, env = launcher.wrapped(Layout(recent[0], network=["unused.invalid:1"]), ["/bin/true"])
    try:
        tried = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        raise NoSandbox("A trial sandbox did not end within a minute.") from None
    if tried.returncode:
        said = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise NoSandbox(f"This machine refused a sandbox ({said}). {_fix(recent[0])}")
    return recent[0]


def installed(fetched_into: Path) -> list[str]:
    fetched = sorted(map(str, fetched_into.glob("bubblewrap-*/**/bin/bwrap")))
    return [*filter(None, [shutil.which("bwrap")]), *fetched]


def is_recent(program: str) -> bool:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    # One that gives no version is tried, so that its own complaint is passed on.
    found = re.search(r"bubblewrap (\d+)\.(\d+)", said.stdout)
    return not found or (int(found[1]), int(found[2])) >= OLDEST


def _fix(program: str) -> str:
    if Path("/.dockerenv").exists() or Path("/run/.containerenv").exists():
        return (
            "In a container, run the worker as an ordinary user, with `--security-opt` set to "
            "`seccomp=unconfined`, `apparmor=unconfined` and `systempaths=unconfined`."
        )
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
        return (
            f"AppArmor forbids it. Put `{profile}` into /etc/apparmor.d/bwrap, and run "
            "`sudo systemctl reload apparmor`."
        )
    return (
        "Allow user namespaces: set the sysctl `user.max_user_namespaces` above 0, and under "
        "systemd leave out `RestrictNamespaces`, `ProtectKernelTunables` and `ProtectProc`."
    )
