"""Finding a distribution's build of Postgres, or fetching one."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from console.environment import SetupError
from console.stack import packages
from console.stack.progress import step

OLDEST = 15
FETCHED = 18
USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def find_or_fetch(store: Path, major: int | None) -> Path:
    """Return a folder of Postgres's programs, fetching them into `store` if none is installed.

    `major` is the version that the existing data belongs to, if there is any.
    """
    if chosen := os.environ.get("LOOPWARDEN_POSTGRES_BIN"):
        return _chosen(Path(chosen).expanduser().resolve(), major)
    if found := _best([*installed(), *_fetched(store)], major):
        return found
    failures = []
    for fetch in (_from_conda_forge, _from_debian):
        try:
            fetch(store, major)
        except subprocess.CalledProcessError as error:
            said = (error.stderr or error.stdout).strip().splitlines()[-1:]
            failures.append(f" `{Path(error.cmd[0]).name}` could not fetch it: {''.join(said)}")
        if found := _best(_fetched(store), major):
            return found
    needed = (
        f"The data in this home needs Postgres {major}"
        if major
        else f"Postgres {OLDEST} or newer is needed"
    )
    raise SetupError(
        f"{needed}, and it was not found.{''.join(failures)}\nInstall it with `{_advice(major)}`, "
        "or set LOOPWARDEN_POSTGRES_BIN to its programs, or DATABASE_URL to a running server."
    )


def installed() -> Iterator[Path]:
    """Yield the folders in which this machine may have Postgres's programs."""
    for place in USUAL_PLACES:
        yield from Path("/").glob(place)
    if shutil.which("pg_config"):
        said = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        yield Path(said.stdout.strip() or "/nonexistent")
    if program := shutil.which("postgres"):
        yield Path(program).resolve().parent


def environment_for(folder: Path) -> dict[str, str]:
    """Return the environment for running the programs in `folder`, without our secrets.

    An unpacked Debian build also needs the path of its libraries.
    """
    variables = {"PATH": os.defpath, "LC_ALL": "C"}
    if folder.match("usr/lib/postgresql/*/bin") and (root := folder.parents[4]) != Path("/"):
        libraries = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*")]
        variables["LD_LIBRARY_PATH"] = ":".join(map(str, libraries))
    return variables


def major_of(folder: Path) -> int | None:
    """Return the major version of the server in `folder`, or None if no server there runs.

    A client package alone has `pg_config` too, so a folder that it names may hold no server.
    """
    try:
        for program in ("initdb", "postgres"):
            said = packages.run([folder / program, "--version"], env=environment_for(folder))
    except (OSError, subprocess.CalledProcessError):
        return None
    found = re.search(r"\) (\d+)", said)
    return int(found[1]) if found else None


def _chosen(folder: Path, major: int | None) -> Path:
    version = major_of(folder)
    if version is None:
        problem = "has no `postgres` and `initdb` that run"
    elif version < OLDEST:
        problem = f"has Postgres {version}, and {OLDEST} or newer is needed"
    elif major and version != major:
        problem = f"has Postgres {version}, but the data in this home belongs to Postgres {major}"
    else:
        return folder
    raise SetupError(
        f"LOOPWARDEN_POSTGRES_BIN is {folder}, which {problem}. Correct it or unset it."
    )


def _best(folders: list[Path], major: int | None) -> Path | None:
    versions = {major_of(folder) or 0: folder for folder in {f.resolve() for f in folders}}
    newest = max(versions, default=0)
    return versions.get(major) if major else versions[newest] if newest >= OLDEST else None


def _fetched(store: Path) -> list[Path]:
    return [
        *(marker.parent / "bin" for marker in store.glob("conda-*/complete")),
        *store.glob("debian-*/usr/lib/postgresql/*/bin"),
    ]


def _from_conda_forge(store: Path, major: int | None) -> None:
    if packages.conda():
        version = major or FETCHED
        with step(f"Fetching Postgres {version} from conda-forge"):
            packages.from_conda_forge(store / f"conda-{version}", f"postgresql={version}")


def _from_debian(store: Path, major: int | None) -> None:
    """Unpack Debian's packages into the store, which needs no root and starts no service."""
    if not packages.has_apt():
        return
    with step("Fetching Postgres from this system's packages"), packages.apt(store) as apt:
        offered = apt.run("apt-cache", "search", "--names-only", "^postgresql-[0-9]+$")
        versions = [int(number) for number in re.findall(r"^postgresql-(\d+) ", offered, re.M)]
        version = major or max(versions, default=0)
        if version in versions and version >= OLDEST:
            wanted = [f"postgresql-{version}", f"postgresql-client-{version}"]
            apt.unpack(wanted, store / f"debian-{version}")


def _advice(major: int | None) -> str:
    if sys.platform == "darwin":
        return f"brew install postgresql@{major or FETCHED}"
    for manager, command in (
        ("apt-get", f"apt-get install postgresql{f'-{major}' if major else ''}"),
        ("dnf", "dnf install postgresql-server"),
        ("pacman", "pacman -S postgresql"),
        ("apk", f"apk add postgresql{major or ''}"),
        ("zypper", f"zypper install postgresql{major or ''}-server"),
    ):
        if shutil.which(manager):
            return f"sudo {command}"
    return f"conda install -c conda-forge postgresql={major or FETCHED}"
