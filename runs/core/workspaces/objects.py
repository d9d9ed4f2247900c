"""Files and folders as git's objects, each named by the hash of its content."""

import hashlib
import stat
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from dulwich.objects import S_IFGITLINK, Commit, parse_tree

FILE, PROGRAM, LINK, FOLDER, SUBMODULE = 0o100644, 0o100755, stat.S_IFLNK, stat.S_IFDIR, S_IFGITLINK
BLOB, TREE, COMMIT = "blob", "tree", "commit"
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
LARGEST_FILE_MB = 100
DEEPEST = 100


class Entry(NamedTuple):
    """What a name in a folder stands for."""

    mode: int
    id: str


class Stored(NamedTuple):
    """One object, as it is kept and passed on. `size` is that of its content."""

    id: str
    kind: str
    size: int
    compressed: bytes
    # For an object that is about to be stored: its earlier version, if it has one.
    earlier: str = ""

    @classmethod
    def of(cls, kind: str, content: bytes) -> "Stored":
        return cls(id_of(kind, content), kind, len(content), zlib.compress(content, 1))

    @property
    def content(self) -> bytes:
        return zlib.decompress(self.compressed)

    @property
    def is_intact(self) -> bool:
        try:
            content = self.content
        except zlib.error:
            return False
        return (id_of(self.kind, content), len(content)) == (self.id, self.size)


class Change(NamedTuple):
    """A file that differs between two trees. A side on which it does not exist is None."""

    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def verb(self) -> str:
        return "Changed" if self.old and self.new else "Added" if self.new else "Deleted"


# Yields the objects that have these ids, in any order.
Read = Callable[[Collection[str]], Iterator[Stored]]


def id_of(kind: str, content: bytes) -> str:
    digest = hashlib.sha1(f"{kind} {len(content)}\0".encode())
    digest.update(content)
    return digest.hexdigest()


def tree_of(entries: Mapping[bytes, tuple[int, str]]) -> Stored:
    """Return the tree of these entries, in git's order, where a folder's name ends in a slash."""
    ordered = sorted(
        (name + b"/" * (mode == FOLDER), name, mode, at) for name, (mode, at) in entries.items()
    )
    lines = (b"%o %b\0%b" % (mode, name, bytes.fromhex(at)) for _, name, mode, at in ordered)
    return Stored.of(TREE, b"".join(lines))


def entries_in(tree: Stored) -> dict[bytes, Entry]:
    return {name: Entry(mode, hexed.decode()) for name, mode, hexed in parse_tree(tree.content, 20)}


def tree_in(commit: Stored) -> str:
    return str(Commit.from_string(commit.content).tree.decode())


def listings(read: Read, trees: Collection[str]) -> dict[str, dict[bytes, Entry]]:
    """Return the entries of each of these trees, by its id."""
    found = {tree.id: entries_in(tree) for tree in read({*trees} - {EMPTY_TREE})}
    return found | {EMPTY_TREE: {}}


def entry_at(read: Read, tree: str, path: bytes) -> Entry | None:
    """Return what a path names in a tree, or None. It follows no link."""
    entry = Entry(FOLDER, tree)
    for name in filter(None, path.split(b"/")):
        inside = listings(read, [entry.id])[entry.id] if entry.mode == FOLDER else {}
        if name not in inside:
            return None
        entry = inside[name]
    return entry


def reachable(read: Read, roots: Collection[str], seen: set[str]) -> Iterator[str]:
    """Yield the ids of these commits or trees and of all that they hold, except those in `seen`.

    Each is added to `seen`. A commit's parents are not followed: no history is stored.
    """
    level = {*roots} - seen - {EMPTY_TREE}
    while level:
        seen.update(level)
        yield from level
        below: set[str] = set()
        for holder in read(level):
            inside = (
                entries_in(holder).values()
                if holder.kind == TREE
                else [Entry(FOLDER, tree_in(holder))]
            )
            for mode, object_id in inside:
                if mode == FOLDER:
                    below.add(object_id)
                elif mode != SUBMODULE and object_id not in seen:
                    seen.add(object_id)
                    yield object_id
        level = below - seen - {EMPTY_TREE}


def changes(read: Read, before: str, after: str) -> list[Change]:
    """Return the files that differ between two trees, by path. Equal folders are not read."""
    found, level = [], [(b"", before, after)] * (before != after)
    while level:
        known, below = listings(read, [tree for _, *pair in level for tree in pair]), []
        for folder, one, other in level:
            olds, news = known[one], known[other]
            for name in {name for name, _ in olds.items() ^ news.items()}:
                sides = olds.get(name), news.get(name)
                old, new = (side if side and side.mode != FOLDER else None for side in sides)
                was, now = (s.id if s and s.mode == FOLDER else EMPTY_TREE for s in sides)
                if old or new:
                    found.append(Change(folder + name, old, new))
                if was != now:
                    below.append((folder + name + b"/", was, now))
        level = below
    return sorted(found)


def readable(path: bytes) -> str:
    """Return a path as text. A byte that is not UTF-8 is spelled out."""
    return path.decode(errors="backslashreplace")
