"""The form of a workspace, and the part of a server's form that confines it."""

from typing import Any

from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    Code,
    Column,
    Credential,
    Data,
    Input,
    Lines,
    Long,
    Number,
    Tick,
    Typed,
    pairs,
)
from runs.config.catalog import Catalog
from runs.config.workspace import GitConfig, WorkspaceLimits

KINDS = {"git": "From a git branch", "files": "From the run's files"}
_LIMITS = {
    "memory_mb": "Memory, MB",
    "disk_mb": "Disk, MB",
    "processes": "Processes",
    "command_seconds": "One command, seconds",
    "output_kb": "Its output, kB",
}


def kind_of(data: Data) -> str:
    return "git" if data.get("git") else "files"


def workspace(config: Catalog, kind: str) -> Form:
    usual = {name: str(field.default) for name, field in GitConfig.model_fields.items()}
    git = [
        Input(
            "git.url",
            "Repository",
            "Or a path on the workers.",
            "https://git.example/acme/shop.git",
            True,
        ),
        Input("git.branch", "Starts from the branch", placeholder=usual["branch"]),
        Credential("git.token", "Token", "For fetching and pushing. The agent never sees it."),
    ]
    about = Long("description", "Note for the agent", "Optional, such as how to run the tests.")
    setup = [
        Code(
            "setup", "Command", "It runs whenever the folder is laid out.", "python3 -m venv .venv"
        ),
        Lines(
            "cache", "Paths that are not stored", "Those that it makes, one on each line.", ".venv"
        ),
    ]
    name, value = Column("name", "Name", "TZ"), Column("value", "Value", size="long")
    machine = [
        Lines("read", "Folders that it may read", "Beside /usr, one on each line.", "/opt/node"),
        pairs("env", "Environment", "The agent can read these.", "variable", name, value),
    ]
    limits: list[Input] = [
        Number(f"limits.{key}", label, placeholder=str(WorkspaceLimits.model_fields[key].default))
        for key, label in _LIMITS.items()
    ]
    commits = [
        Input("git.author", "Author", placeholder=usual["author"]),
        Input("git.username", "User name for the token", placeholder=usual["username"]),
    ]
    is_git = kind == "git"
    note = "Each run gets a copy of its own. Save it, and then give an agent its tools."
    return Form(
        [
            Group("", [*git * is_git, about, _hosts("network")], note=note),
            Group("Setup", setup),
            Group("Limits", limits, True),
            Group("From the worker's machine", machine, True),
            *[Group("Commits", commits, True)] * is_git,
        ]
    )


class _Confined(Tick):
    """Whether `confine` is there at all."""

    def part_of(self, data: Data) -> Any:
        return data.get("confine") is not None

    def value(self, typed: Typed, before: Any) -> Any:
        return bool(typed[""])

    def put_into(self, data: Data, value: Any) -> None:
        if value:
            data.setdefault("confine", {})
        else:
            data.pop("confine", None)


class _OfTheSandbox(Lines):
    """A list of `confine`. Filling it confines the program, and emptying it leaves that so."""

    def put_into(self, data: Data, value: Any) -> None:
        was_confined = "confine" in data
        super().put_into(data, value)
        if was_confined:
            data.setdefault("confine", {})


def confinement() -> Group:
    lists = [
        _OfTheSandbox(
            "confine.read", "Folders that it may read", "One on each line.", "/srv/reports"
        ),
        _OfTheSandbox("confine.write", "Folders that it may write to"),
        _hosts("confine.network", _OfTheSandbox),
    ]
    note = (
        "Recommended. Without a sandbox, it can read whatever the worker can, including "
        "Loopwarden's key and database."
    )
    return Group("Sandbox", [_Confined("confined", "Run it in a sandbox"), *lists], note=note)


def _hosts(path: str, kind: type[Lines] = Lines) -> Lines:
    hint = "One host and port on each line. With none, there is no network."
    return kind(path, "Hosts that it may reach", hint, "packages.example:443")
