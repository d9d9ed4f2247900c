"""How much memory, disk and how many processes a running sandbox uses."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_BLOCK = 4096
_DEEPEST = 300
_OF_STATUS = re.compile(rb"^(RssAnon|VmSwap|Threads):\s+(\d+)", re.M)
_OF_SHARES = re.compile(rb"^(?:Pss_Anon|SwapPss):\s+(\d+)", re.M)
_OF_SEGMENTS = re.compile(rb"^Pss_Shmem:\s+(\d+)", re.M)


class Processes:
    """A sandbox's processes, as its own /proc lists them."""

    def __init__(self, first: int) -> None:
        self._root = Path(f"/proc/{first}/root")

    def tasks_and_memory(self, most_bytes: int) -> tuple[int, int]:
        """Return the number of threads, and the bytes of memory. These are exact near the limit."""
        tasks, own = 0, {}
        for process in self._each():
            with suppress(OSError):
                status = (process / "status").read_bytes()
                found = {name: int(number) for name, number in _OF_STATUS.findall(status)}
                tasks += found.pop(b"Threads", 0)
                shared = re.search(rb"^RssShmem:\s+(\d+)", status, re.M)
                own[process] = (sum(found.values()) + int(shared[1] if shared else 0)) * 1024
        if sum(own.values()) > most_bytes:
            # A page that forks share was counted once for each of them.
            for process in own:
                with suppress(OSError):
                    shares = (process / "smaps_rollup").read_bytes()
                    sizes = [*_OF_SHARES.findall(shares), *_OF_SEGMENTS.findall(shares)]
                    own[process] = sum(map(int, sizes)) * 1024
        return tasks, sum(own.values())

    def nameless_files(self, disk: int) -> tuple[int, int]:
        """Return the bytes of open files that have no name: those on this device, and the others.

        The others are kept in memory.
        """
        sizes = {}
        for process in self._each():
            with suppress(OSError):
                for name in os.listdir(process / "fd"):
                    about = os.stat(process / "fd" / name)
                    if stat.S_ISREG(about.st_mode) and not about.st_nlink:
                        sizes[about.st_dev, about.st_ino] = about.st_blocks * 512
        on_disk = sum(size for (device, _), size in sizes.items() if device == disk)
        return on_disk, sum(sizes.values()) - on_disk

    def _each(self) -> Iterator[Path]:
        with suppress(OSError):
            # Until the sandbox is built, its root is still the machine's.
            if (self._root / "proc").stat().st_dev != os.stat("/proc").st_dev:
                names = os.listdir(self._root / "proc")
                yield from (self._root / "proc" / name for name in names if name.isdigit())


class Disk:
    """An upper bound of the bytes in some folders, which are walked only when that is needed.

    Between two walks, all that their file system has gained is put down to them.
    """

    def __init__(self, folders: Sequence[str], used: int, most_bytes: int) -> None:
        self._folders, self.used, self._most = folders, used, most_bytes
        self._free = self._free_now()

    def is_over(self, more: Callable[[], int] = lambda: 0, *, must_walk: bool = False) -> bool:
        """Whether the limit is passed. `more` gives the bytes that no walk can find."""
        before, self._free = self._free, self._free_now()
        self.used += max(0, before - self._free)
        if must_walk or self.used > self._most:
            self.used = more()
            for folder in self._folders:
                self._walk(folder, None, 0)
        return self.used > self._most

    def _free_now(self) -> int:
        about = os.statvfs(self._folders[0])
        return about.f_bfree * about.f_frsize

    def _walk(self, name: str, parent: int | None, depth: int) -> None:
        """By descriptors, because a running command can swap any folder for a link."""
        if depth > _DEEPEST:
            self.used += self._most + 1
        with suppress(OSError):
            folder = _open_folder(name, parent)
            try:
                for item in os.scandir(folder):
                    with suppress(OSError):
                        about = item.stat(follow_symlinks=False)
                        self.used += max(_BLOCK, about.st_blocks * 512 // max(1, about.st_nlink))
                        if self.used > self._most:
                            return
                        if stat.S_ISDIR(about.st_mode):
                            self._walk(item.name, folder, depth + 1)
            finally:
                os.close(folder)


def _open_folder(name: str, parent: int | None) -> int:
    """Open a folder, even if a command has closed it to hide what it holds."""
    place = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)
    try:
        if (mode := stat.S_IMODE(os.fstat(place).st_mode)) & 0o500 != 0o500:
            os.chmod(f"/proc/self/fd/{place}", mode | 0o500)
        return os.open(".", os.O_RDONLY, dir_fd=place)
    finally:
        os.close(place)
