"""Making a folder hold a stored tree. No process of the sandbox may exist meanwhile."""

import os
from pathlib import Path

from runs.adapters.workspaces import folder
from runs.adapters.workspaces.folder import Index, Listing, OverLimit
from runs.adapters.workspaces.spool import Opened
from runs.core.workspaces import objects
from runs.core.workspaces.objects import FOLDER, LINK, SUBMODULE

_BLOCK = 4096


class Checkout:
    """Changes a folder from what its index says to a tree, and the index with it."""

    def __init__(
        self, work: bytes, index: Index, stored: Opened, tree: str, most_bytes: int
    ) -> None:
        self._work, self._index, self._stored, self._room = work + b"/", index, stored, most_bytes
        self._folder(b"", tree)

    def _folder(self, path: bytes, tree: str) -> None:
        was, known = self._index.folders.get(path, ("", {}))
        if was == tree:
            return
        if path.count(b"/") > objects.DEEPEST:
            raise OverLimit("has folders that are nested too deeply")
        os.chmod(self._work + path, 0o755)
        made: Listing = {}
        # A remote can send a tree with any names, including those that lead out of the folder.
        wanted = {
            name: entry
            for name, entry in objects.listings(self._stored.read, [tree])[tree].items()
            if name.lower() not in (b"", b".", b"..", b".git") and b"/" not in name
        }
        for name in known.keys() - wanted.keys():
            self._remove(path + name)
        for name, (mode, object_id) in wanted.items():
            old, place = known.get(name), self._work + path + name
            if old and old[:2] == (mode, object_id):
                made[name] = old
                continue
            if not (old and old[0] == mode == FOLDER):
                self._remove(path + name)
                self._create(place, mode, object_id)
            if mode == FOLDER:
                self._folder(path + name + b"/", object_id)
            about = os.lstat(place)
            signature = about.st_ctime_ns, about.st_size, about.st_ino
            made[name] = mode, object_id, None if mode in (FOLDER, SUBMODULE) else signature
        self._index.folders[path] = tree, made

    def _create(self, place: bytes, mode: int, object_id: str) -> None:
        """Create one entry. Each way fails if anything, such as a link, is in its place."""
        blob = None if mode in (FOLDER, SUBMODULE) else self._stored[object_id]
        self._room -= max(_BLOCK, blob.size if blob else 0)
        if self._room < 0:
            raise OverLimit("needs more than its limit of disk")
        if not blob:
            os.mkdir(place)
        elif mode == LINK:
            os.symlink(blob.content, place)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(place, flags, 0o755 if mode & 0o100 else 0o644), "wb") as file:
                file.write(blob.content)
        folder.hand_over(place)

    def _remove(self, path: bytes) -> None:
        try:
            os.unlink(self._work + path)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            folder.remove(Path(os.fsdecode(self._work + path)))
            for inside in [each for each in self._index.folders if each.startswith(path + b"/")]:
                del self._index.folders[inside]
