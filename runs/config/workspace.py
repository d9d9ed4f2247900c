"""The schema of a definition under `workspaces`."""

from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from runs.config.confinement import Folders, Hosts
from runs.config.fields import Count, Strict, Text, Timeout, check_address
from runs.config.server import check_variables
from runs.core.workspaces import commits

_THE_AGENTS = ("/workspace", "/tmp", "/home/agent", "/files")


def _a_repository(url: str) -> str:
    if not url.startswith(("/", "file:///")):
        if not url.lower().startswith("http"):
            raise ValueError("must be an https:// address or a whole path; ssh is not supported")
        check_address(url)
    if "${" in url or not url.isprintable():
        raise ValueError("must be a plain address; give the credential as `token`")
    return url


def _a_branch(name: str) -> str:
    if not commits.is_a_branch(name):
        raise ValueError("must name a branch, as in main")
    return name


def _a_cache_path(path: str) -> str:
    if not path.strip("./") or ".." in path.split("/"):
        raise ValueError("must name something inside the workspace, as in .venv")
    return path


class GitConfig(Strict):
    url: Annotated[Text, AfterValidator(_a_repository)]
    branch: Annotated[Text, AfterValidator(_a_branch)] = "main"
    token: Text | None = None
    username: Annotated[str, Field(pattern=r"^[^:\s]{1,200}$")] = "x-access-token"
    author: Text = "Loopwarden <loopwarden@localhost>"

    @field_validator("author")
    @classmethod
    def _is_a_name_and_an_address(cls, author: str) -> str:
        name, _, address = author.removesuffix(">").partition(" <")
        is_plain = author.isprintable() and not {"<", ">"} & {*name, *address}
        if not (is_plain and name.strip() and address and author.endswith(">")):
            raise ValueError("must look like Ada Lovelace <ada@example.com>")
        return author


class WorkspaceLimits(Strict):
    memory_mb: Annotated[Count, Field(ge=16, le=2**20)] = 2048
    disk_mb: Annotated[Count, Field(ge=1, le=2**20)] = 1024
    processes: Annotated[Count, Field(ge=4, le=32_768)] = 256
    command_seconds: Annotated[Timeout, Field(le=6 * 3600)] = Decimal(600)
    output_kb: Annotated[Count, Field(ge=1, le=8192)] = 1024


class WorkspaceConfig(Strict):
    description: Text | None = None
    git: GitConfig | None = None
    setup: Text | None = None
    cache: tuple[Annotated[Text, AfterValidator(_a_cache_path)], ...] = ()
    network: Hosts = ()
    read: Folders = ()
    env: dict[str, str] = Field(default_factory=dict)
    limits: WorkspaceLimits = WorkspaceLimits()

    @field_validator("read")
    @classmethod
    def _is_apart_from_the_agents_folders(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        """In a folder that the agent writes to, it could swap the way to a mount for a link."""
        for path in (PurePosixPath("/", each.lstrip("/")) for each in paths):
            for own in map(PurePosixPath, _THE_AGENTS):
                if path.is_relative_to(own) or own.is_relative_to(path):
                    raise ValueError(f"cannot have {path}, because {own} is the workspace's own")
        return paths

    @field_validator("env")
    @classmethod
    def _holds_no_secret(cls, env: dict[str, str]) -> dict[str, str]:
        if "${secret:" in str(env):
            raise ValueError("cannot hold a secret, because the agent could read it")
        return check_variables(env)

    @field_validator("setup")
    @classmethod
    def _needs_no_secret(cls, setup: str | None) -> str | None:
        if "${secret:" in (setup or ""):
            raise ValueError("cannot hold a secret, because the agent could read it")
        return setup
