"""Finds bubblewrap for the tests. As a program, it fetches one as `loopwarden up` would."""

from pathlib import Path

from console.stack import bubblewrap
from runs.adapters.confinement import availability

STORE = Path(__file__).resolve().parents[1] / "peers" / "programs"


def path():
    return next(filter(availability.is_recent, availability.installed(STORE)), "")


if __name__ == "__main__":
    bubblewrap.fetch_if_missing(STORE, lambda: bool(path()))
