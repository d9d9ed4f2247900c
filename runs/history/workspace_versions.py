"""The trees that a run's journal names. Only through these may anyone read stored objects."""

import uuid
from dataclasses import dataclass
from typing import Any

from approvals.errors import NotFound
from runs import journal
from runs.core.format import entries as e
from runs.core.format.workspaces import PUSH, Workspace
from runs.models import Run


@dataclass(frozen=True)
class Version:
    """A workspace's files after the entry `seq`, and before it."""

    seq: int
    label: str
    before: str
    tree: str


def workspace_of(run: Run, name: str) -> Workspace:
    """Return where a run's workspace stands. Raises `NotFound`."""
    if run.is_incompatible or not (workspace := journal.state_of(run).workspaces.get(name)):
        raise NotFound("not_found", "This run has not worked in such a workspace.")
    return workspace


def versions_of(run_id: uuid.UUID, name: str, workspace: Workspace) -> list[Version]:
    """Return the workspace's start, and each call that changed its files, oldest first."""
    versions, summaries, step = (
        [Version(0, "At the start", workspace.start, workspace.start)],
        {},
        "",
    )
    kinds = (e.Inherited, e.ModelCalled, e.CallAdmitted, e.CallReceipt)
    for seq, _, entry in journal.read(run_id, kinds=kinds):
        match entry:
            case e.Inherited() if taken := entry.workspaces.get(name):
                versions.append(Version(seq, "From the earlier run", taken.start, taken.tree))
            case e.ModelCalled():
                step = f"Step {entry.step}: "
            case e.CallAdmitted():
                summaries[entry.call] = entry.summary
            case e.CallReceipt(workspace=made) if made and made.name == name and made.changed:
                versions.append(Version(seq, step + summaries[entry.call], made.before, made.tree))
    return versions


def push_of(run_id: uuid.UUID, name: str, commit: str) -> dict[str, Any]:
    """Return what a run stored of the push of this commit. Raises `NotFound`."""
    mention = f'"commit":"{commit}"' if commit.isalnum() else '"commit":""'
    for _, _, entry in journal.read(run_id, kinds=[e.CallAdmitted], mentioning=mention):
        assert isinstance(entry, e.CallAdmitted)
        push: dict[str, Any] = entry.request.get(PUSH, {})
        if (push.get("workspace"), push.get("commit")) == (name, commit):
            return push
    raise NotFound("not_found", "This run has not asked to push such a commit.")
