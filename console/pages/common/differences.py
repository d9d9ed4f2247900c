"""The difference between two versions of a definition, line by line."""

import difflib
from typing import Any

from console.configuration import yaml_file
from runs.config import catalog, versions
from runs.models import Definition

_TAGS = {"-": "del", "+": "ins", " ": "span"}
Lines = list[tuple[str, str]]


def between(before: dict[str, Any] | None, after: dict[str, Any] | None, context: int = 2) -> Lines:
    """Return a diff of the two versions' YAML, each line as (HTML tag, text)."""
    old, new = (yaml_file.dump(side).split("\n")[:-1] if side else [] for side in (before, after))
    lines = list(difflib.unified_diff(old, new, n=context))[3:]
    return [
        (_TAGS[line[0]], f"{line[0]} {line[1:]}") if line[0] != "@" else ("span", "  …")
        for line in lines
    ]


def of_versions(before: Definition | None, after: Definition | None) -> Lines:
    """Return the lines between two stored versions, with every secret struck from them."""
    # An old version may spell out what has since become a secret.
    lines, config = between(versions.data_in(before), versions.data_in(after)), catalog.current()
    return [(tag, config.redact(line)) for tag, line in lines]
