"""Fetching a distribution's build of a program into a folder of ours, without root."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def from_conda_forge(prefix: Path, package: str) -> None:
    """Make `prefix` an environment with this package, and then give it a file `complete`."""
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "-c", "conda-forge"]
    run([conda() or "conda", "create", "-y", "-p", prefix, *channel, package])
    (prefix / "complete").touch()


def has_apt() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg"))


@dataclass(frozen=True)
class Apt:
    """Debian's tools on package lists of our own: updating the system's takes root."""

    scratch: Path

    def run(self, program: str, *arguments: str) -> str:
        lists, cache = f"Dir::State::Lists={self.scratch}/lists", f"Dir::Cache={self.scratch}/cache"
        return run([program, "-o", lists, "-o", cache, *arguments], cwd=self.scratch)

    def unpack(self, packages: Sequence[str], into: Path) -> None:
        """Unpack packages, with the libraries that the first needs and this machine lacks."""
        plan = self.run("apt-get", "install", "-s", "--no-install-recommends", packages[0])
        self.run("apt-get", "download", *packages, *re.findall(r"^Inst (lib\S+) \(", plan, re.M))
        for package in self.scratch.glob("*.deb"):
            run(["dpkg", "-x", package, self.scratch / "root"])
        shutil.rmtree(into, ignore_errors=True)
        (self.scratch / "root").rename(into)


@contextmanager
def apt(store: Path) -> Iterator[Apt]:
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store) as name:
        for folder in ("lists/partial", "cache/archives/partial"):
            Path(name, folder).mkdir(parents=True)
        (tools := Apt(Path(name))).run("apt-get", "update")
        yield tools


def run(
    command: list[str | Path], env: dict[str, str] | None = None, cwd: Path | None = None
) -> str:
    env = env or os.environ | {"LC_ALL": "C"}
    return subprocess.run(
        command, env=env, cwd=cwd, check=True, capture_output=True, text=True
    ).stdout
