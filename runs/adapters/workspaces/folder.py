"""One workspace's place on a worker's disk. It is only a cache of what Postgres holds."""

import fcntl
import marshal
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from runs.adapters.confinement.layout import PATH, Mount, owner

# A file's ctime, size and inode. Unlike an mtime, a program cannot set a ctime.
Signature = tuple[int, int, int]
Listing = dict[bytes, tuple[int, str, Signature | None]]
WORKSPACE, HOME = "/workspace", "/home/agent"
# A run's id, a workspace's name and a number.
_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.[\w-]+\.\d+")


class OverLimit(Exception):
    """The files cannot be stored. The message completes "The workspace ..."."""


@dataclass
class Index:
    """What a folder held when it was last looked at."""

    # Each directory's tree and entries, by its path, which is empty or ends in a slash.
    folders: dict[bytes, tuple[str, Listing]] = field(default_factory=dict)
    # A file whose ctime is not before this may have changed again within one tick of the clock.
    written_at: int = 0
    # At most this many bytes are in use, including those of what is not stored.
    used: int = 0
    # What is stored although `cache` covers it.
    tracked: set[bytes] = field(default_factory=set)


@dataclass(frozen=True)
class Folder:
    """The sandbox sees `work`, `tmp`, `home` and `files`. The rest is ours alone."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def mounts(self) -> list[Mount]:
        places = {"work": WORKSPACE, "tmp": "/tmp", "home": HOME, "files": "/files"}
        return [Mount(str(self / name), at, name != "files") for name, at in places.items()]

    @property
    def writable(self) -> list[str]:
        return [mount.source for mount in self.mounts if mount.is_writable]

    def take(self, version: str) -> Index | None:
        """Return the index if the folder is at this version. It is at none until `leave_at`."""
        with suppress(OSError, EOFError, ValueError):
            stored = (self / "index").read_bytes()
            (self / "index").unlink()
            its_version, boot, *index = marshal.loads(stored)
            if (its_version, boot) == (version, _boot()) and all(map(os.path.isdir, self.writable)):
                return Index(*index)
        return None

    def leave_at(self, version: str, index: Index) -> None:
        stored = version, _boot(), index.folders, index.written_at, index.used, index.tracked
        (self / "index").write_bytes(marshal.dumps(stored))

    def now(self) -> int:
        """Return the time by the clock that stamps this folder's files."""
        (self / "lock").touch()
        return (self / "lock").stat().st_ctime_ns

    def empty(self) -> None:
        remove(*(Path(mount.source) for mount in self.mounts))
        for mount in self.mounts:
            os.mkdir(mount.source)
            os.chmod(mount.source, 0o755)
            if mount.is_writable:
                hand_over(mount.source)


@contextmanager
def held(root: Path, name: str) -> Iterator[Folder]:
    """Lock a workspace's folder, or another one if a worker that has lost the run still has it."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in count():
        (path := root / f"{name}.{number}").mkdir(mode=0o700, exist_ok=True)
        with _locked(path) as is_ours:
            if is_ours:
                yield Folder(path)
                return


def evict(root: Path, is_needed: Callable[[str], bool], idle_seconds: float) -> None:
    """Delete each folder that is not in use, unless its run is needed and used it lately."""
    for path in root.iterdir() if root.is_dir() else ():
        # The folder may have been chosen for other things too.
        if not (_NAME.fullmatch(path.name) and (path / "lock").exists()):
            continue
        is_recent = time.time() - (path / "lock").stat().st_mtime < idle_seconds
        if not (is_recent and is_needed(path.name.partition(".")[0])):
            with _locked(path) as is_ours:
                if is_ours:
                    # The lock goes last, so that nobody takes a folder that is half deleted.
                    (path / "index").unlink(missing_ok=True)
                    remove(*(each for each in path.iterdir() if each.name != "lock"))
                    (path / "lock").unlink()
                    with suppress(OSError):
                        path.rmdir()


def hand_over(path: str | bytes) -> None:
    """Make something that we created belong to the sandbox's user."""
    if user := owner():
        os.chown(path, user, user, follow_symlinks=False)


def remove(*paths: Path) -> None:
    """Delete these, however deep they are and whatever their modes, and follow no link."""

    def run(*command: str | Path) -> int:
        return subprocess.run(command, env={"PATH": PATH}, capture_output=True).returncode

    if (there := list(filter(os.path.lexists, paths))) and run("rm", "-rf", "--", *there):
        run("chmod", "-R", "u+rwx", "--", *(path for path in there if not path.is_symlink()))
        if run("rm", "-rf", "--", *there):
            raise OSError(0, "An old folder could not be deleted")


@contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Yield whether the folder is ours until the block ends. It may be being deleted."""
    with ExitStack() as stack:
        try:
            lock = stack.enter_context((path / "lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.fstat(lock.fileno()).st_nlink > 0
        except (FileNotFoundError, BlockingIOError):
            is_ours = False
        yield is_ours


def _boot() -> str:
    """Nothing here is flushed to disk, so a folder from before a power cut may lack files."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()
