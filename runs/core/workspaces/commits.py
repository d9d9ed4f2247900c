"""Making the commit that a push sends, from stored trees alone."""

import io
from collections.abc import Sequence

from dulwich.ignore import IgnoreFilter, read_ignore_patterns
from dulwich.objects import Commit
from dulwich.refs import check_ref_format

from runs.core.values import costly_work
from runs.core.workspaces import objects
from runs.core.workspaces.objects import EMPTY_TREE, FOLDER, Change, Entry, Read, Stored

_IGNORE_FILE = b".gitignore"


def is_a_branch(name: str) -> bool:
    is_plain = not name.startswith(("-", "refs/")) and name != "HEAD" and "//" not in name
    return is_plain and check_ref_format(f"refs/heads/{name}".encode())  # type: ignore[arg-type]


def to_commit(read: Read, parent: str, tree: str) -> list[Change]:
    """Return the changes from the tree `parent` to `tree`, less new files that git would ignore.

    Raises `TooMuch`: the agent writes the patterns, and a pattern can take any time.
    """
    found = objects.changes(read, parent, tree)
    added = [change.path for change in found if not change.old]
    if not (patterns := _ignore_files(read, tree, added)):
        return found
    ignored = costly_work.run(_ignored, added, patterns)
    return [change for change in found if change.path not in ignored]


def applied(read: Read, tree: str, changes: Sequence[Change]) -> tuple[str, list[Stored]]:
    """Return the id of a tree with these changes made, and the trees that are new."""
    entries, new = objects.listings(read, [tree])[tree], []
    deeper: dict[bytes, list[Change]] = {}
    for change in changes:
        name, slash, rest = change.path.partition(b"/")
        if slash:
            deeper.setdefault(name, []).append(change._replace(path=rest))
    made = {}
    for name, inside in deeper.items():
        old = entries.get(name)
        made[name], below = applied(
            read, old.id if old and old.mode == FOLDER else EMPTY_TREE, inside
        )
        new += below
    # A file may take a folder's place, or a folder a file's, so remove before adding.
    here = [change for change in changes if b"/" not in change.path]
    for name in (*made, *(change.path for change in here)):
        entries.pop(name, None)
    entries |= {name: Entry(FOLDER, made[name]) for name in made if made[name] != EMPTY_TREE}
    entries |= {change.path: change.new for change in here if change.new}
    result = objects.tree_of(entries)
    return result.id, [*new, result]


def commit_of(tree: str, parent: str, author: str, message: str, at_seconds: int) -> Stored:
    commit = Commit()
    commit.tree, commit.parents = tree.encode(), [parent.encode()]  # type: ignore[list-item]
    commit.author = commit.committer = author.encode()
    commit.author_time = commit.commit_time = at_seconds
    commit.author_timezone = commit.commit_timezone = 0
    commit.message = message.strip().encode() + b"\n"
    return Stored.of(objects.COMMIT, commit.as_raw_string())


def _ignore_files(read: Read, tree: str, paths: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the content of each `.gitignore` above any of these paths, by its folder."""
    above = {path[: at + 1] for path in paths for at, byte in enumerate(path) if byte == ord("/")}
    files, level = {}, {b"": tree} if paths else {}
    while level:
        known, below = objects.listings(read, level.values()), {}
        for folder, tree_id in level.items():
            for name, entry in known[tree_id].items():
                if entry.mode == FOLDER and folder + name + b"/" in above:
                    below[folder + name + b"/"] = entry.id
                elif name == _IGNORE_FILE and entry.mode in (objects.FILE, objects.PROGRAM):
                    files[folder] = entry.id
        level = below
    contents = {blob.id: blob.content for blob in read({*files.values()})}
    return {folder: contents[blob] for folder, blob in files.items()}


def _ignored(paths: Sequence[bytes], patterns: dict[bytes, bytes]) -> set[bytes]:
    filters = {
        folder: IgnoreFilter(read_ignore_patterns(io.BytesIO(text.removeprefix(b"\xef\xbb\xbf"))))
        for folder, text in patterns.items()
    }
    verdicts: dict[bytes, bool] = {b"": False}

    def is_ignored(path: bytes) -> bool:
        """As in git, nothing comes back from an ignored folder, and the nearest file decides."""
        if path not in verdicts:
            above = [path[: at + 1] for at, byte in enumerate(path[:-1]) if byte == ord("/")]
            nearest_first = [*reversed(above), b""]
            said = (
                filters[f].is_ignored(objects.readable(path[len(f) :]))
                for f in nearest_first
                if f in filters
            )
            verdicts[path] = is_ignored(nearest_first[0]) or next(
                (verdict for verdict in said if verdict is not None), False
            )
        return verdicts[path]

    return set(filter(is_ignored, paths))
