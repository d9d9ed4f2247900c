import sys

import pytest
from django.apps import apps
from django.conf import settings
from django.db import connection
from playwright.sync_api import expect, sync_playwright

from console.accounts.users import user_add
from console.stack import database
from runs.journal.verification import Verifier
from runs.models import Run
from runs.system import wakeups
from tests.support import chromium, shifted_clock
from tests.support.clients import signed_in
from tests.support.mail import Desk, Dovecot
from tests.support.processes import MANAGE, Process, free_port, is_listening
from tests.support.staff import Staff
from tests.support.waiting import until
from tests.support.workers import once_alive
from tests.support.workspaces import GitServer
from tests.support.world import ADMIN, CAST, OPERATOR, World, as_superuser

# Running processes cache by revision and key, so those outlive a test.
KEPT = ("runs_revision", "runs_blob", "approvals_signingkey")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def installation():
    with database.ready():
        with connection.cursor() as cursor:
            # Only a power cut could tell, and no test makes one. Killed processes lose nothing.
            cursor.execute("ALTER SYSTEM SET fsync = off")
            cursor.execute("SELECT pg_reload_conf()")
        shifted_clock.prepare_database()
        for actor in CAST:
            user_add(ADMIN, actor.name, actor.role, actor.groups)
        yield


@pytest.fixture
def world(installation):
    """After each test, every journal must verify and every model request must have been valid."""
    connection.close()
    world = World()
    world.is_tampered = False
    yield world
    world.close()
    try:
        assert world.model.violations == []
        for run_id in [] if world.is_tampered else Run.objects.values_list("id", flat=True):
            assert Verifier().problems(run_id) == []
    finally:
        empty_tables()


@pytest.fixture
def clock(world):
    """Lets time pass without waiting for it."""
    clock = shifted_clock.ShiftedClock(world)
    yield clock
    # A query in another thread would fail as the clock's schema goes.
    world.stop_working()
    clock.reset()


@pytest.fixture
def remote(world, tmp_path):
    """A git server, with the agent's workspace `repo` on its repository."""
    server = GitServer(tmp_path).give_to(world)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def dovecot():
    server = Dovecot()
    yield server
    server.close()


@pytest.fixture
def desk(world, dovecot):
    desk = Desk(world, dovecot)
    yield desk
    desk.smtp.stop()


def empty_tables():
    wakeups.flush()
    models = [m for app in ("runs", "approvals") for m in apps.get_app_config(app).get_models()]
    with as_superuser() as cursor:
        tables = {model._meta.db_table for model in models}.difference(KEPT)
        cursor.execute(";".join(f"DELETE FROM {table}" for table in tables))


@pytest.fixture
def spawn():
    processes = []

    def spawn(*arguments, **variables):
        processes.append(Process(arguments, **variables))
        return processes[-1]

    yield spawn
    for process in processes:
        process.end()


@pytest.fixture
def start_worker(world, spawn):
    """Asks for `world` first, so that its workers are gone before it is checked."""

    def start_worker(*doom, lease=2):
        arguments = [sys.executable, "-m", "tests.support.doomed_worker", *doom]
        worker = spawn(
            *(arguments if doom else [*MANAGE, "worker"]), LOOPWARDEN_LEASE_SECONDS=lease
        )
        return once_alive(worker)

    return start_worker


@pytest.fixture(scope="session")
def web(installation):
    """A daphne process on the tests' database."""
    port = free_port()
    process = Process([*MANAGE, "web", "--port", port]).says("The web console is at")
    until(lambda: is_listening(port))
    process.url, process.socket_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}"
    yield process
    process.end()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture
def new_page(browser):
    """A script error, or anything that the content security policy blocks, fails the test."""
    contexts, errors = [], []

    def new_page(url, **options):
        size = {"viewport": {"width": 1440, "height": 900}}
        contexts.append(browser.new_context(base_url=url, **size | options))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def visit(world, web, new_page):
    def visit(path, actor=OPERATOR, **options):
        page, name = new_page(web.url, **options), settings.SESSION_COOKIE_NAME
        cookie = {"name": name, "value": signed_in(actor).cookies[name].value, "url": web.url}
        page.context.add_cookies([cookie])
        page.goto(path)
        return page

    return visit


@pytest.fixture
def staff(world):
    """Changes the cast's accounts as an admin would, and puts them back afterwards."""
    yield Staff
    for actor in CAST:
        if not Staff.account(actor).is_active:
            Staff.enable(actor)
        Staff.change(actor, actor.role, actor.groups)
