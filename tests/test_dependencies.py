"""Every package that the source imports is declared, and every pin is a version that is allowed."""

import ast
import sys
import tomllib
from functools import cache
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLIENT = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
PRODUCT = PROJECT["dependencies"]
DEV = PRODUCT + PROJECT["optional-dependencies"]["dev"]
# bench/api_fuzz.py says why Schemathesis is installed apart.
BENCH = DEV + PROJECT["optional-dependencies"]["bench"] + ["schemathesis"]
OURS = {"approvals", "runs", "console", "tests", "bench", "loopwarden_client"}
# It runs in an environment of its own.
PEERS = ROOT / "bench/speed/peers.py"


def requirements_in(path):
    return [line for line in (ROOT / path).read_text().splitlines() if line and line[0] != "#"]


@cache
def modules_of(requirement):
    """Return the modules that a package installs, or a guess from its name if it is absent."""
    name = Requirement(requirement).name
    try:
        record = metadata.distribution(name).read_text("RECORD")
    except metadata.PackageNotFoundError:
        return {name.replace("-", "_")}
    files = [line.partition(",")[0] for line in record.splitlines()]
    return {
        file.partition(".")[0].removesuffix("/__init__").replace("/", ".")
        for file in files
        if file.endswith((".py", ".so"))
    }


def undeclared(source, requirements):
    """Return the imports that no requirement provides. Several may share a namespace."""
    known = OURS.union(sys.stdlib_module_names, *map(modules_of, requirements))
    imported = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported |= {f"{node.module}.{each.name}" for each in node.names}
    return {
        name
        for name in imported
        if not any(name.rsplit(".", cut)[0] in known for cut in range(name.count(".") + 1))
    }


@pytest.mark.parametrize(
    ("folder", "declared"),
    [
        ("approvals", PRODUCT),
        ("runs", PRODUCT + PROJECT["optional-dependencies"]["azure"]),
        ("console", PRODUCT),
        ("client", CLIENT["dependencies"]),
        ("tests", DEV),
        ("bench", BENCH),
    ],
)
def test_every_imported_package_is_declared(folder, declared):
    peers = requirements_in("bench/speed/requirements.txt")
    missing = {
        f"{file.relative_to(ROOT)} imports {name}"
        for file in (ROOT / folder).rglob("*.py")
        if not {".venv", "node_modules"} & {*file.relative_to(ROOT).parts}
        for name in undeclared(file.read_text(), peers if file == PEERS else declared)
    }
    assert not missing


def test_a_package_that_only_comes_with_another_is_not_declared():
    source = "import django\ndef late():\n import asgiref\n from opentelemetry import sdk, trace"
    missing = undeclared(source, ["django", "opentelemetry-api"])
    assert missing == {"asgiref", "opentelemetry.sdk"}


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    lines = (line.split("==") for line in requirements_in("constraints.txt"))
    pins = {canonicalize_name(name): version for name, version in lines}
    for requirement in map(Requirement, DEV):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
