"""What a sandbox is given, and the command line with which bubblewrap builds it."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

# Under root, sandboxes run as this user. It is not `nobody`, whom other services share.
UNPRIVILEGED = 65_533
PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Only these parts of /etc, because the rest may hold the installation's own settings.
_OF_ETC = (
    *("alternatives", "ld.so.*", "localtime", "os-release", "mime.types", "protocols", "services"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "fonts", "java*", "python3*", "perl"),
)
_ACCOUNTS = {
    "/etc/passwd": "agent:x:1000:1000::/home/agent:/bin/sh\n",
    "/etc/group": "agent:x:1000:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000"),
    *("--hostname", "sandbox", "--new-session", "--die-with-parent", "--cap-drop", "ALL"),
)


class Mount(NamedTuple):
    """A folder or a file of the machine, and where the sandbox sees it."""

    source: str
    target: str
    is_writable: bool = False


@dataclass(frozen=True)
class Layout:
    """All that a sandbox has beside the system's programs."""

    bubblewrap: str
    mounts: Sequence[Mount] = ()
    # Folders of the machine that must stay out of sight, even inside a mount.
    hidden: Sequence[str] = ()
    cwd: str = "/"
    env: dict[str, str] = field(default_factory=dict)
    network: Sequence[str] = ()
    # The size of each folder that is kept in memory.
    memory_folder_mb: int = 256

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Layout":
        return replace(cls(**data), mounts=[Mount(*each) for each in data["mounts"]])


def owner() -> int | None:
    """Return who must own what a sandbox writes to, or None if that is this process's user."""
    return UNPRIVILEGED if os.geteuid() == 0 else None


def command_line(layout: Layout, descriptor_of: Callable[[bytes], int]) -> list[str]:
    """Return bubblewrap and its options. `descriptor_of` opens a file with the given content."""
    mounts = sorted(layout.mounts, key=lambda mount: len(Path(mount.target).parts))
    start, sources = [layout.bubblewrap], [mount.source for mount in mounts]
    if owner():
        start, sources = _without_root(layout.bubblewrap, sources)
    size = ("--size", str(layout.memory_folder_mb * 2**20))
    options = [*_ISOLATION, *_system(), "--proc", "/proc", "--dev", "/dev"]
    options += [*size, "--tmpfs", "/dev/shm", *size, "--tmpfs", "/tmp"]
    for path, content in _ACCOUNTS.items():
        options += ["--ro-bind-data", str(descriptor_of(content.encode())), path]
    for mount, source in zip(mounts, sources, strict=True):
        options += ["--bind" if mount.is_writable else "--ro-bind", source, mount.target]
    for covered in _covered(layout):
        options += ["--tmpfs", covered, "--remount-ro", covered]
    # Both are kept in memory, without a limit.
    options += ["--remount-ro", "/dev", "--remount-ro", "/"]
    return [*start, *options, "--chdir", layout.cwd]


def _system() -> Iterator[str]:
    for path in (Path("/", name) for name in _SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", os.readlink(path), str(path))
        elif path.exists():
            yield from ("--ro-bind", str(path), str(path))
    for pattern in _OF_ETC:
        for path in Path("/etc").glob(pattern):
            yield from ("--ro-bind-try", str(path), str(path))


def _covered(layout: Layout) -> Iterator[str]:
    """Yield where the sandbox would see a hidden folder."""
    hidden = {Path(each).resolve() for each in layout.hidden if os.path.isdir(each)}
    for mount in (*layout.mounts, Mount("/usr", "/usr")):
        source = Path(mount.source).resolve()
        inside = {path for path in hidden if path.is_relative_to(source)}
        for path in inside:
            if not inside.intersection(path.parents):
                yield str(mount.target / path.relative_to(source))


def _without_root(bubblewrap: str, sources: list[str]) -> tuple[list[str], list[str]]:
    """Return how root starts bubblewrap as another user, and where that user finds the sources.

    That user cannot pass through root's own folders, so an outer bubblewrap moves the sources.
    """
    program = Path(bubblewrap).resolve()
    moved = [f"/tmp/{number}" for number in range(len(sources))]
    outer = [bubblewrap, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/tmp"]
    for source, place in zip(sources, moved, strict=True):
        outer += ["--bind", source, place]
    if not program.is_relative_to("/usr"):
        outer += ["--ro-bind", str(program.parent.parent), "/tmp/programs"]
        program = Path("/tmp/programs", *program.parts[-2:])
    user = (f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}", "--clear-groups")
    setpriv = shutil.which("setpriv", path=PATH) or "setpriv"
    return [*outer, "--chdir", "/", setpriv, *user, "--inh-caps=-all", str(program)], moved
