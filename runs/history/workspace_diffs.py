"""The differences between two trees of a workspace, as people read them."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from runs.core.values import decoding
from runs.core.values.redaction import Redactor
from runs.core.workspaces import objects, patches
from runs.core.workspaces.objects import LINK, PROGRAM, SUBMODULE, Change, Entry
from runs.journal import workspace_objects

FILES_AT_ONCE = 200
# Of the two versions of one file, and of all the files that are compared at once.
LARGEST_COMPARED, _COMPARED_AT_ONCE = 8 * 2**20, 16 * 2**20
_EMPTY = objects.id_of(objects.BLOB, b"")
_KINDS = {LINK: "a link", SUBMODULE: "a submodule", PROGRAM: "executable"}


@dataclass(frozen=True)
class FileDiff:
    change: Change
    path: str
    # None if the file's lines are not shown here. The notes or a page of its own say more.
    hunks: str | None
    notes: tuple[str, ...] = ()
    # Whether it was left out for room, and so can be shown by itself.
    is_left_out: bool = False

    @property
    def quoted_path(self) -> str:
        """The path for a link. One that holds a secret leads nowhere."""
        is_struck = self.path != objects.readable(self.change.path)
        return quote(self.path if is_struck else self.change.path)


@dataclass(frozen=True)
class Diff:
    files: list[FileDiff]
    # How many files differ in all, and how many of those come before `files`.
    total: int
    skipped: int = 0

    @property
    def next_start(self) -> int | None:
        return end if (end := self.skipped + len(self.files)) < self.total else None

    @property
    def unshown(self) -> int:
        """How many of all the files are not shown line by line."""
        return self.total - sum(file.hunks is not None for file in self.files)


@lru_cache(maxsize=256)
def between(before: str, after: str, redact: Redactor, room: int) -> Diff:
    """Return the start of the diff of two trees. Trees never change, so it is cached."""
    return of(objects.changes(workspace_objects.read, before, after), redact, room)


def of(changes: list[Change], redact: Redactor, room: int, start: int = 0) -> Diff:
    """Return the diffs of some files from `start` on, in at most `room` characters."""
    chosen = changes[start : start + FILES_AT_ONCE]
    sizes = workspace_objects.sizes_of({blob for change in chosen for blob in _blobs(change)})
    affordable, fitting = min(_COMPARED_AT_ONCE, 100 * room), []
    moves = _moves(changes)
    for change in chosen:
        size = sum(sizes[blob] for blob in _blobs(change))
        if change not in moves and size <= min(affordable, LARGEST_COMPARED):
            fitting.append(change)
            affordable -= size
    wanted = {blob for change in fitting for blob in _blobs(change)}
    texts = {blob.id: decoding.text_of(blob.content) for blob in workspace_objects.read(wanted)}
    pairs = {change: (_text(change.old, texts), _text(change.new, texts)) for change in fitting}
    struck = {
        change: (redact(old), redact(new))
        for change, (old, new) in pairs.items()
        if old is not None and new is not None
    }
    compared, files = dict(zip(struck, patches.hunks_of([*struck.values()]), strict=True)), []
    for change in chosen:
        notes, hunks = _of_its_mode(change), compared.get(change)
        both = " → ".join(f"{sizes[blob]:,}" for blob in _blobs(change))
        is_too_large = sum(sizes[blob] for blob in _blobs(change)) > LARGEST_COMPARED
        path = redact(objects.readable(change.path))
        if other := moves.get(change):
            way = f"{'from' if change.new else 'to'} {redact(objects.readable(other))}"
            files.append(FileDiff(change, path, "", (*notes, f"Moved {way}, unchanged.")))
        elif is_too_large or (change in pairs and hunks is None):
            why = "Too large to compare" if is_too_large else "Not text"
            files.append(FileDiff(change, path, None, (*notes, f"{why}: {both} bytes.")))
        elif hunks is None or len(hunks) > room:
            files.append(FileDiff(change, path, None, notes, is_left_out=True))
        else:
            room -= len(hunks)
            notes += _of_its_text(change, pairs[change][1], struck[change][1], hunks)
            files.append(FileDiff(change, path, hunks, notes))
    return Diff(files, len(changes), start)


def _moves(changes: list[Change]) -> dict[Change, bytes]:
    """Pair deleted files with added ones that are the same. Each has the other's path."""
    deleted = {change.old: change for change in changes if not change.new}
    moves: dict[Change, bytes] = {}
    for added in changes:
        is_added = not added.old and added.new and added.new.id != _EMPTY
        if is_added and (gone := deleted.pop(added.new, None)):
            moves |= {added: gone.path, gone: added.path}
    return moves


def _blobs(change: Change) -> list[str]:
    return [side.id for side in (change.old, change.new) if side and side.mode != SUBMODULE]


def _text(side: Entry | None, texts: dict[str, str | None]) -> str | None:
    if not side:
        return ""
    if side.mode == LINK:
        return f"{texts[side.id]}\n" if texts[side.id] else None
    return f"{side.id}\n" if side.mode == SUBMODULE else texts[side.id]


def _of_its_mode(change: Change) -> tuple[str, ...]:
    old, new = (side and _KINDS.get(side.mode) for side in (change.old, change.new))
    if new and (new != old or new == _KINDS[LINK]):
        return (f"It is {'now ' * bool(change.old and new != old)}{new}.",)
    return (f"It is no longer {old}.",) if old and change.new and old != new else ()


def _of_its_text(change: Change, new: str | None, struck: str, hunks: str) -> tuple[str, ...]:
    if new != struck:
        return ("It holds a stored secret, which is struck here but is in the file.",)
    if hunks:
        return ()
    if change.old and change.new:
        return ("Only its encoding has changed.",) * (change.old.id != change.new.id)
    return ("It is empty.",)
