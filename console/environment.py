"""The environment variables, parsed strictly, and the home folder. Needs no Django."""

import hashlib
import os
import re
import secrets
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

import platformdirs
from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

SHORTEST_SECRET_KEY = 16
# A placeholder for LOOPWARDEN_SECRET_KEY, which lets the settings load without generating a key.
NO_KEY = "nothing-is-decrypted"
# A Unix socket's path has room for about 100 bytes, its own name included.
LONGEST_SOCKET_FOLDER = 80
# Postgres stops when it cannot make the next segment of its log, which is this large.
LEAST_FREE_BYTES = 16 * 2**20
_PROXY_SCHEMES = ("http://", "https://", "socks5://", "socks5h://")


class SetupError(Exception):
    """A problem with this machine or its environment. The message says how to fix it."""


def is_root() -> bool:
    return os.geteuid() == 0


@dataclass(frozen=True)
class Home:
    """The folder that holds an installation's data and its key."""

    path: Path

    @property
    def data(self) -> Path:
        """The embedded Postgres's data folder."""
        return self.path / "postgres"

    @property
    def sockets(self) -> Path:
        """The folder for Postgres's socket: in the home if possible, or else in /run or /tmp."""
        name = hashlib.sha256(bytes(self.path)).hexdigest()[:12]
        if is_root() and os.access("/run", os.W_OK):
            return Path("/run/loopwarden") / name
        inside = self.path / "sockets"
        fits = len(bytes(inside)) <= LONGEST_SOCKET_FOLDER and not re.search('[,"]', str(inside))
        return inside if fits and not is_root() else Path(f"/tmp/loopwarden-{os.geteuid()}-{name}")

    @property
    def is_full(self) -> bool:
        return shutil.disk_usage(self.path).free < LEAST_FREE_BYTES

    def file(self, name: str) -> Path:
        """Return the path of a file in the home, creating the home if need be."""
        try:
            # Under root, Postgres runs as another user, who must be able to pass through.
            self.path.mkdir(mode=0o711 if is_root() else 0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if not os.access(self.path, os.W_OK):
            raise self._unusable("it is not writable")
        return self.path / name

    def secret_key(self) -> str:
        """Return the home's secret key, generating it on first use."""
        path = self.file("secret-key")
        if not path.exists():
            # Link a finished file into place, so that two first commands at once agree on one key.
            with tempfile.NamedTemporaryFile("w", dir=self.path) as draft:
                draft.write(secrets.token_urlsafe(48) + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_text().strip()

    def _unusable(self, why: str | None) -> SetupError:
        return SetupError(
            f"{self.path} cannot be the home: {why}. Set LOOPWARDEN_HOME to a folder of yours."
        )


@cache
def home() -> Home:
    if chosen := os.environ.get("LOOPWARDEN_HOME"):
        return Home(Path(chosen).expanduser().resolve())
    return Home(
        Path("/var/lib/loopwarden") if is_root() else platformdirs.user_data_path("loopwarden")
    )


def is_embedded() -> bool:
    """Whether Loopwarden runs its own Postgres, because DATABASE_URL is not set."""
    return not os.environ.get("DATABASE_URL")


def require_an_installation() -> None:
    """Raise `SetupError` if the embedded Postgres has no data in this home.

    For commands that would otherwise report success on a home that was mistyped.
    """
    if is_embedded() and not (home().data / "PG_VERSION").exists():
        raise SetupError(f"There is no installation in {home().path}. Check LOOPWARDEN_HOME.")


def is_disk_full() -> bool:
    """Whether the embedded Postgres's disk is full. An outside one says so only in its errors."""
    return is_embedded() and home().is_full


def database() -> dict[str, str]:
    """Return the connection parameters for libpq."""
    if is_embedded():
        return {
            "host": str(home().sockets),
            "port": "5432",
            "user": "postgres",
            "dbname": "postgres",
        }
    try:
        parameters = {k: str(v) for k, v in conninfo_to_dict(os.environ["DATABASE_URL"]).items()}
    except ProgrammingError:
        parameters = {}
    if "dbname" not in parameters:
        raise SetupError(
            "DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE."
        )
    return parameters


def given_keys() -> list[str]:
    """Return the keys in LOOPWARDEN_SECRET_KEY, unchecked."""
    return os.environ.get("LOOPWARDEN_SECRET_KEY", "").replace(",", " ").split()


def secret_keys() -> list[str]:
    """Return the secret keys, newest first: those of LOOPWARDEN_SECRET_KEY, or else the home's."""
    keys = given_keys()
    if any(len(key) < SHORTEST_SECRET_KEY for key in keys):
        raise SetupError(
            f"Each key in LOOPWARDEN_SECRET_KEY needs {SHORTEST_SECRET_KEY} characters or more. "
            "Make one with `openssl rand -hex 32`."
        )
    return keys or [home().secret_key()]


def public_url() -> str | None:
    if not (url := os.environ.get("LOOPWARDEN_URL", "").rstrip("/").lower()):
        return None
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", url):
        raise SetupError("LOOPWARDEN_URL must look like https://agents.example.com, with no path.")
    return url.removesuffix(":443" if url.startswith("https") else ":80")


def allowed_hosts() -> list[str]:
    host = urlsplit(public_url() or "http://localhost").hostname or ""
    return sorted({"localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host})


def link_base() -> str:
    """Return where people reach the console: its public address, or else where it last listened."""
    last = home().path / "address"
    return public_url() or (last.read_text().strip() if last.exists() else "http://127.0.0.1:8000")


def lease_seconds() -> float:
    text = os.environ.get("LOOPWARDEN_LEASE_SECONDS") or "15"
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", text) or float(text) < 1:
        raise SetupError(f"LOOPWARDEN_LEASE_SECONDS must be a number from 1 to 9999, not {text!r}.")
    return float(text)


def workspaces_folder() -> Path:
    chosen = os.environ.get("LOOPWARDEN_WORKSPACES_DIR")
    return Path(chosen).expanduser().absolute() if chosen else home().path / "workspaces"


def bubblewrap() -> str | None:
    return os.environ.get("LOOPWARDEN_BWRAP") or None


def broker_url() -> str | None:
    url = os.environ.get("CELERY_BROKER_URL")
    if url and not re.match(r"(rediss?|amqps?|pyamqp|sentinel|redis\+socket)://", url):
        raise SetupError("CELERY_BROKER_URL must start with redis:// or amqp://, or be unset.")
    if url and url.startswith("sentinel:") and not re.search(r"[?&]master_name=[^&;]", url):
        raise SetupError(
            "A sentinel:// address in CELERY_BROKER_URL must end in ?master_name=NAME, "
            "with the name under which the sentinels monitor Redis."
        )
    return url or None


def check_proxies() -> None:
    """Raise `SetupError` for a proxy variable whose scheme cannot be used.

    Such a proxy would fail every outside call, and only once runs had started.
    """
    for scheme, url in getproxies().items():
        is_usable = "://" not in url or url.lower().startswith(_PROXY_SCHEMES)
        if scheme in ("http", "https", "all") and not is_usable:
            raise SetupError(
                f"{scheme.upper()}_PROXY must start with one of {', '.join(_PROXY_SCHEMES)}, "
                f"not {url.partition('://')[0]}://."
            )


def choice(name: str, default: str, *others: str) -> str:
    """Return the environment variable `name`, which must be `default` or one of `others`."""
    if (value := os.environ.get(name, "").lower() or default) not in (default, *others):
        raise SetupError(f"{name} must be one of: {', '.join([default, *others])}.")
    return value
