"""Finds the browser. As a program, it exits with 1 if there is none."""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def path(playwright):
    names = (os.environ.get("CHROMIUM", ""), "chromium", "google-chrome", "chromium-browser")
    return next(
        filter(None, map(shutil.which, (*names, playwright.chromium.executable_path))), None
    )


def launch(playwright):
    return playwright.chromium.launch(executable_path=path(playwright), args=QUIET)


if __name__ == "__main__":
    with sync_playwright() as running:
        found = path(running)
    sys.exit(0 if found else 1)
