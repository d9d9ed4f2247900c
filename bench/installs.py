"""Installs a wheel and a git URL outside the checkout, and does the main job in Chromium on each.

    .venv/bin/python -m bench.installs

Both are made from the last commit, and pip chooses their dependencies as it would for a user.
"""

import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from bench.checks import check, judged
from tests.support import chromium
from tests.support.processes import ROOT, Process, free_port

PACKAGES, ASSETS = ("approvals/", "console/", "runs/"), ("static/", "templates/")
ONLY_IN_SDIST = ("deploy/", "docs/", "constraints.txt", "README.md", "pyproject.toml", ".gitignore")
PASSWORD = "a long passphrase"


def run(*arguments: object, cwd: Path) -> str:
    done = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def venv_with(requirement: object, folder: Path) -> Path:
    run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    run(folder / "bin/pip", "install", requirement, cwd=folder.parent)
    return folder / "bin"


def build(folder: Path) -> Path:
    run("git", "clone", ROOT, clone := folder / "clone", cwd=folder)
    tracked = set(run("git", "ls-files", cwd=clone).splitlines())
    (clone / "keys.txt").write_text("LOOPWARDEN_SECRET_KEY=left lying about\n")
    # With no option, it makes the sdist and then the wheel from that.
    run(venv_with("build", folder / "builder") / "python", "-m", "build", cwd=clone)
    (sdist,), (wheel,) = clone.glob("dist/*.tar.gz"), clone.glob("dist/*.whl")

    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    wanted = {name for name in tracked if name.startswith(PACKAGES + ASSETS + ONLY_IN_SDIST)}
    _check_holds(sdist, names, wanted)
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    wanted = {name for name in tracked if name.startswith(PACKAGES)}
    _check_holds(wheel, names, wanted | {f"console/{n}" for n in tracked if n.startswith(ASSETS)})
    return wheel


def _check_holds(archive: Path, names: set[str], wanted: set[str]) -> None:
    seen = sorted(names ^ wanted) or f"{len(names)} files, {archive.stat().st_size // 1024} KB"
    check(f"{archive.name} holds its files and no more", names == wanted, seen)


def try_install(name: str, requirement: object, folder: Path) -> None:
    folder.mkdir(mode=0o755)
    programs, port = venv_with(requirement, folder / "venv"), free_port()
    up = Process(
        [programs / "loopwarden", "up", "--port", port], folder, LOOPWARDEN_HOME=folder / "home"
    )
    try:
        up.says("Press Ctrl-C", 300)
        with sync_playwright() as playwright:
            page, faults = chromium.launch(playwright).new_page(), []
            _collect_faults(page, faults)
            ledger = _approve_the_refund(page, up.output)
            is_styled = page.evaluate("document.styleSheets[0].cssRules.length > 0")
            check(f"{name}: the refund is approved, and paid once", ledger == ["1042"], ledger)
            check("  with styles, and no failed request or error", is_styled and not faults, faults)
    finally:
        up.signal(signal.SIGTERM)
        code = up.wait()
    is_clean = code == 0 and "Traceback" not in up.output
    check("  it stops cleanly", is_clean, "" if is_clean else up.output)


def _collect_faults(page: Page, faults: list[str]) -> None:
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("response", lambda got: got.status >= 400 and faults.append(f"{got.status} {got.url}"))
    # Leaving a page aborts what it was still fetching.
    page.on(
        "requestfailed", lambda sent: "ABORTED" in sent.failure or faults.append(f"lost {sent.url}")
    )


def _approve_the_refund(page: Page, printed: str) -> list[str]:
    page.set_default_timeout(60_000)
    page.goto(re.search(r"http\S+/welcome/\S+", printed)[0])
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Once more").fill(PASSWORD)
    page.get_by_role("button", name="Set password and sign in").click()
    page.locator("#queue").get_by_role("link", name="Refund 640.00 EUR on order 1042").click()
    page.wait_for_url("**/inbox/*")
    card = page.url
    page.get_by_role("button", name="Approve", exact=True).click()
    # The next request takes its place.
    page.wait_for_url(lambda url: url != card)
    page.goto(card)
    expect(page.locator(".outcome")).to_contain_text("re_0001", timeout=60_000)
    ledger = page.request.get(re.search(r"http\S+/ledger", printed)[0]).json()
    return [refund["order"] for refund in ledger["refunds"]]


def main() -> None:
    with judged(seconds=1800), tempfile.TemporaryDirectory(prefix="loopwarden-") as name:
        (folder := Path(name)).chmod(0o755)
        try_install("The wheel", build(folder), folder / "wheel")
        try_install("The git URL", f"git+{(folder / 'clone').as_uri()}", folder / "git")


if __name__ == "__main__":
    main()
