"""Finding what a command changed. No process of the sandbox may exist meanwhile."""

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import BinaryIO

from runs.adapters.workspaces import spool
from runs.adapters.workspaces.folder import Index, Listing, OverLimit
from runs.core.workspaces import objects
from runs.core.workspaces.objects import FILE, FOLDER, LINK, PROGRAM, SUBMODULE, Entry, Stored

_LONGEST_PATH = 2000


class Scan:
    """One pass over a folder, which brings its index up to date and writes out the new objects."""

    def __init__(
        self, work: bytes, index: Index, cache: Sequence[str], most_bytes: int, new: BinaryIO
    ) -> None:
        self._work, self._index, self._new, self._room = work + b"/", index, new, most_bytes
        self._is_cache = _matcher(cache)
        self._before = index.folders
        self._after: dict[bytes, tuple[str, Listing]] = {}
        self._written: set[str] = set()
        self.too_large: list[bytes] = []
        # Submodules and inner repositories that have just been written to.
        self.not_tracked: list[bytes] = []
        _make_readable(work, os.lstat(work), 0o500)
        self.tree = self._folder(b"", in_cache=False)
        index.folders = self._after

    def _folder(self, path: bytes, *, in_cache: bool) -> str:
        if path.count(b"/") > objects.DEEPEST or len(path) > _LONGEST_PATH:
            raise OverLimit("has folders that are nested too deeply")
        tree, known = self._before.get(path, ("", {}))
        found: Listing = {}
        written_at = self._index.written_at
        for item in list(os.scandir(self._work + path)):
            name, about = item.name, item.stat(follow_symlinks=False)
            old, signature = known.get(name), (about.st_ctime_ns, about.st_size, about.st_ino)
            if old and old[2] == signature and signature[0] < written_at:
                found[name] = old
                self._room -= about.st_size
                continue
            is_git, is_folder = name.lower() == b".git", stat.S_ISDIR(about.st_mode)
            is_cache = bool(in_cache or self._is_cache(path + name))
            # As with .gitignore, what is tracked or stored already goes on being stored.
            if is_cache and not (old or path + name in self._index.tracked):
                continue
            if is_folder:
                _make_readable(item.path, about, 0o500)
            if is_git or (is_folder and old and old[0] == SUBMODULE):
                is_written = signature[0] >= written_at and is_folder and os.listdir(item.path)
                self.not_tracked += [path + name] * bool(is_written and path + name != b".git")
                found |= {name: old} if old else {}
            elif is_folder:
                found[name] = FOLDER, self._folder(path + name + b"/", in_cache=is_cache), None
            elif entry := self._file(path + name, about):
                found[name] = (*entry, signature)
            elif old and path + name in self.too_large:
                found[name] = (old[0], old[1], None)
        if (not tree or found != known) and (
            (now := _entries(found)) != _entries(known) or not tree
        ):
            tree = self._keep(objects.tree_of(now), tree)
        self._after[path] = tree, found
        return tree

    def _file(self, path: bytes, about: os.stat_result) -> Entry | None:
        """Store a file or a link. Pipes, sockets and files that are too large are left out."""
        if stat.S_ISLNK(about.st_mode):
            return Entry(LINK, self._keep(Stored.of(objects.BLOB, os.readlink(self._work + path))))
        if not stat.S_ISREG(about.st_mode):
            return None
        if about.st_size > objects.LARGEST_FILE_MB * 2**20:
            self.too_large.append(path)
            return None
        # Holes and hard links take no disk here, but would on the next worker.
        self._room -= about.st_size
        if self._room < 0:
            raise OverLimit("has grown past its limit of disk")
        _make_readable(self._work + path, about, 0o400)
        with open(os.open(self._work + path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            content = file.read()
        folder, _, name = path.rpartition(b"/")
        old = self._before.get(folder + b"/" * bool(folder), ("", {}))[1].get(name)
        blob = objects.id_of(objects.BLOB, content)
        if not (old and old[1] == blob):
            self._keep(Stored.of(objects.BLOB, content), old[1] if old else "")
        return Entry(PROGRAM if about.st_mode & 0o100 else FILE, blob)

    def _keep(self, stored: Stored, earlier: str = "") -> str:
        if stored.id not in self._written:
            self._written.add(stored.id)
            spool.add(self._new, stored._replace(earlier=earlier))
        return stored.id


def tracked_in_cache(paths: Iterable[bytes], cache: Sequence[str]) -> set[bytes]:
    """Return those of a repository's files that `cache` covers, and the folders above them."""
    is_cache, tracked = _matcher(cache), set[bytes]()
    for path in paths:
        way = list(accumulate(path.split(b"/"), lambda above, name: above + b"/" + name))
        if any(map(is_cache, way)):
            tracked.update(way)
    return tracked


def _entries(listing: Listing) -> dict[bytes, tuple[int, str]]:
    return {name: entry[:2] for name, entry in listing.items()}


def _make_readable(path: bytes, about: os.stat_result, needed: int) -> None:
    if about.st_mode & needed != needed:
        os.chmod(path, stat.S_IMODE(about.st_mode) | needed)


def _matcher(cache: Sequence[str]) -> Callable[[bytes], object]:
    """As in .gitignore, a name without a slash before its end matches at any depth."""
    patterns = []
    for each in (path.rstrip("/") for path in cache):
        own = fnmatch.translate(each.removeprefix("./").lstrip("/"))
        patterns.append(own if "/" in each else f"(?s:.*/)?(?=[^/]*\\Z){own}")
    return re.compile("|".join(patterns).encode() or b"(?!)").match
