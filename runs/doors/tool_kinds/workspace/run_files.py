"""A run's files, as a workspace gets them."""

import uuid
from itertools import count
from pathlib import Path, PurePosixPath

from runs.adapters.workspaces.folder import OverLimit
from runs.core.format import entries as e
from runs.core.workspaces import objects
from runs.core.workspaces.objects import Entry, Stored
from runs.journal import files, workspace_objects
from runs.models import FileUse


def as_a_tree(run_id: uuid.UUID, most_bytes: int) -> str:
    """Store the run's files as a tree, and return its id. Raises `OverLimit`."""
    named = _by_name(run_id)
    if sum(file.size for file in named.values()) > most_bytes:
        raise OverLimit("needs more than its limit of disk for this run's files")
    blobs = {name: Stored.of(objects.BLOB, files.content_of(f.id)) for name, f in named.items()}
    tree = objects.tree_of({name.encode(): Entry(objects.FILE, b.id) for name, b in blobs.items()})
    workspace_objects.keep(run_id, tree.id, [*blobs.values(), tree])
    return tree.id


def lay_out(run_id: uuid.UUID, folder: Path, most_bytes: int) -> None:
    """Add the run's new files to a folder that the sandbox can only read, as far as they fit."""
    for name, file in _by_name(run_id).items():
        if (most_bytes := most_bytes - file.size) >= 0 and not (path := folder / name).exists():
            content = files.content_of(file.id)
            path.write_bytes(content)
            path.chmod(0o644)


def _by_name(run_id: uuid.UUID) -> dict[str, e.Attachment]:
    """Return the files in order of arrival. A later one with the same name gets a number."""
    named: dict[str, e.Attachment] = {}
    has_any = FileUse.objects.filter(run=run_id).exists()
    for file in files.of_run(run_id).values() if has_any else ():
        path = PurePosixPath(file.name)
        names = (f"{path.stem} ({n}){path.suffix}" if n > 1 else file.name for n in count(1))
        named[next(n for n in names if n not in named and n.lower() != ".git")] = file
    return named
