"""Processes that share only Postgres, Redis and their environment, as on separate machines."""

import json
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import psycopg
import redis

from console.environment import is_root
from console.stack import binaries
from tests.support.processes import MANAGE, ROOT, Process, free_port, is_listening
from tests.support.waiting import until

PASSWORD = "a long passphrase"
START_SECONDS = 240
# Postgres and PgBouncer refuse to run as root.
_UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if is_root() else {}


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or sys.exit(f"This needs {name}. On Debian: sudo apt-get install {name}")


def example(name: str, changes: dict[str, object]) -> str:
    """A file of deploy/, with this machine's addresses and paths."""
    text = (ROOT / "deploy" / name).read_text()
    for old, new in changes.items():
        assert old in text, f"deploy/{name} no longer has {old}"
        text = text.replace(old, str(new))
    return text


def submit(browser: httpx2.Client, url: str, **fields: str) -> httpx2.Response:
    """Opens a page and sends its form."""
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(url).text)[1]
    origin = {"Origin": re.match(r"\w+://[^/]+", url)[0]}
    return browser.post(url, data=fields | {"csrfmiddlewaretoken": token}, headers=origin)


@contextmanager
def fleet() -> Iterator["Fleet"]:
    with ExitStack() as stack:
        machines = Fleet(stack)
        try:
            yield machines
        except Exception:
            for process in machines.processes:
                print(f"--- {' '.join(process.popen.args[2:])}\n{process.output[-2000:]}")
            raise


class Fleet:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loopwarden-")))
        self.folder.chmod(0o755)
        self.processes: list[Process] = []
        self.variables = {"LOOPWARDEN_SECRET_KEY": secrets.token_hex(32)}
        self._password = secrets.token_hex(16)
        self._postgres_port, self._redis_port = free_port(), free_port()
        self._start_postgres()
        direct = psycopg.connect(self._url(self._postgres_port), autocommit=True)
        self._database = stack.enter_context(direct)
        self.start_redis()
        self.variables["DATABASE_URL"] = self._url(self._postgres_port)
        self.variables["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{self._redis_port}/0"

    def start(self, *arguments: object, **variables: object) -> Process:
        machine = Path(tempfile.mkdtemp(dir=self.folder))
        own = {"LOOPWARDEN_HOME": machine / "home", "HOME": machine, "TMPDIR": machine}
        process = Process([*MANAGE, *arguments], machine, **self.variables | own | variables)
        self._stack.callback(_end, process.popen, signal.SIGKILL)
        self.processes.append(process)
        return process

    def command(self, *arguments: object) -> str:
        process = self.start(*arguments)
        assert process.popen.wait(START_SECONDS) == 0, process.output
        return process.output.strip()

    def apply(self, config: dict[str, object]) -> None:
        (path := self.folder / "config.yaml").write_text(json.dumps(config))
        self.command("apply", path)

    def rows(self, query: str) -> list[tuple]:
        return self._database.execute(query).fetchall()

    def serve(self, port: int, *arguments: object, **options: object) -> subprocess.Popen[bytes]:
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                list(map(str, arguments)), cwd=self.folder, stdout=output, stderr=output, **options
            )
        self._stack.callback(_end, server, signal.SIGQUIT)
        until(lambda: is_listening(port) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        return server

    def start_redis(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", self._redis_port, "--save", ""]
        self.redis = self.serve(self._redis_port, program("redis-server"), *options)

    def redis_listeners(self) -> int:
        with redis.Redis("127.0.0.1", self._redis_port) as client:
            return sum(each["cmd"] == "brpop" for each in client.client_list())

    def go_through_pgbouncer(self, mode: str) -> None:
        port, users = free_port(), self.folder / "userlist.txt"
        users.write_text(f'"loopwarden" "{self._password}"\n')
        changes = {
            "host=db.example.com port=5432": f"host=127.0.0.1 port={self._postgres_port}",
            "listen_port = 6432": f"listen_port = {port}\nunix_socket_dir =",
            "/etc/pgbouncer/userlist.txt": users,
            "pool_mode = session": f"pool_mode = {mode}",
        }
        (ini := self.folder / "pgbouncer.ini").write_text(example("pgbouncer.ini", changes))
        self.serve(port, program("pgbouncer"), ini, **_UNPRIVILEGED)
        self.variables["DATABASE_URL"] = self._url(port)

    def _start_postgres(self) -> None:
        programs = binaries.find_or_fetch(self.folder / "programs", None)
        options = {"env": binaries.environment_for(programs), **_UNPRIVILEGED}
        (data := self.folder / "postgres").mkdir(mode=0o700)
        if is_root():
            shutil.chown(data, "nobody")
        initdb = [programs / "initdb", "-D", data, "-U", "postgres", "-E", "UTF8", "--no-locale"]
        initdb += ["--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run(initdb, cwd="/", check=True, capture_output=True, **options)
        port = self._postgres_port
        where = ["-D", data, "-k", data, "-h", "127.0.0.1", "-p", port]
        self.serve(port, programs / "postgres", *where, **options)

        def connect() -> psycopg.Connection | None:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host=str(data), port=port, user="postgres", autocommit=True)

        with until(connect) as database:
            database.execute(f"CREATE USER loopwarden PASSWORD '{self._password}'")
            database.execute("CREATE DATABASE loopwarden OWNER loopwarden")

    def _url(self, port: int) -> str:
        return f"postgresql://loopwarden:{self._password}@127.0.0.1:{port}/loopwarden"


def _end(process: subprocess.Popen[bytes], number: int) -> None:
    process.send_signal(number)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()
