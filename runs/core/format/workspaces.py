"""What journals and checkpoints hold of workspaces. Trees and commits are named by git's ids."""

from dataclasses import dataclass, field

# The key under which the stored request of a push describes its commit.
PUSH = "push"


@dataclass(frozen=True)
class Workspace:
    """Where one of a run's workspaces stands."""

    # The tree that it began as, and the commit that has that tree if it began from git.
    start: str
    tree: str
    base: str = ""
    # The attempt that last worked in it. A worker's folder is current only if it saw that one end.
    attempt: str = ""
    # The last commit that was pushed to each branch.
    pushed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Connections:
    """A command's connections to one host and port. `refused` says why none was made."""

    host: str
    port: int
    refused: str = ""
    count: int = 1
    sent: int = 0
    received: int = 0


@dataclass(frozen=True, slots=True)
class WorkspaceStep:
    """What one call did in a workspace."""

    name: str
    before: str
    tree: str
    base: str = ""
    # How many files differ between the two trees.
    changed: int = 0
    # Only for a command: how it ended, or the limit that stopped it.
    exit_code: int | None = None
    limit: str = ""
    connections: tuple[Connections, ...] = ()
    setup_failed: bool = False
