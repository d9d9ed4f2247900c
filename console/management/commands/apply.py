"""`loopwarden apply`: apply a YAML configuration file, and print its changes and warnings."""

import difflib
from typing import Any

from django.core.management.base import CommandParser

from approvals.errors import Invalid
from console.configuration import advice, yaml_file
from console.demo import importing
from console.management.base import LoopwardenCommand, read_file
from runs.config import catalog, drafts
from runs.config.changes import Change, config_apply
from runs.config.document import Document, as_data
from runs.config.fields import Strict
from runs.core.values.sentences import counted
from runs.doors import sandboxes, servers
from runs.limits import pools


class Command(LoopwardenCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="A YAML file, or - for standard input.")
        parser.add_argument("--dry-run", action="store_true", help="Only show what would change.")
        parser.add_argument(
            "--draft", action="store_true", help="Store its agents as drafts, and nothing else."
        )

    def prepare(self, **options: Any) -> None:
        self._file = yaml_file.ConfigFile(options["file"], read_file(options["file"]))

    def run(self, **options: Any) -> None:
        document, notes = importing.localized(self._file.document)
        if options["draft"]:
            return self._store_drafts(document, dry_run=options["dry_run"])
        notes += pools.recounts(catalog.current(), document.pools)
        with self._file.locating_problems():
            applied = config_apply(self.actor, document, dry_run=options["dry_run"])
        for change in applied.changes:
            self.stdout.write(_describe(change))
        for name in applied.secrets:
            self.stdout.write(f"+ secret {name}, from a credential that the file spells out")
        for warning in (*self._file.warnings, *notes, *advice.on(document)):
            self.stdout.write(f"Warning: {warning}")
        if document.needs_a_sandbox and (why := sandboxes.warning()):
            self.stdout.write(f"Warning: {why}")
        if not options["dry_run"]:
            for warning in servers.check_all(list(document.servers)):
                self.stdout.write(f"Warning: {warning}")
        count = len(applied.changes) + len(applied.secrets)
        changes = "1 change" if count == 1 else f"{count} changes"
        if not count:
            self.stdout.write("No changes.")
        elif options["dry_run"]:
            self.stdout.write(f"Dry run: {changes} would be applied.")
        else:
            self.stdout.write(f"Applied {changes}.")
        return None

    def _store_drafts(self, document: Document, *, dry_run: bool) -> None:
        live = catalog.current().document
        if not document.agents:
            raise Invalid("invalid", "The file has no agent, and only agents have drafts.")
        for warning in self._file.warnings:
            self.stdout.write(f"Warning: {warning}")
        for section, name, definition in document.definitions():
            stored = getattr(live, section).get(name)
            if section != "agents" and not (stored and _is_as_stored(definition, stored)):
                why = "Only agents have drafts"
                self.stdout.write(f"Warning: {why}, so {section}.{name} is not applied.")
        rolling = {name for name, draft in catalog.current().drafts.items() if draft.percent}
        with self._file.locating_problems():
            names = drafts.drafts_apply(self.actor, document, dry_run=dry_run)
        for name in names:
            sides = as_data(live.agents[name]), as_data(document.agents[name])
            self.stdout.write(_describe(Change("agents", name, *sides)))
            if name in rolling:
                self.stdout.write(f"Warning: This stops the rollout of the last draft of {name}.")
        count = counted(len(names), "draft")
        done = f"Dry run: {count} would be stored." if dry_run else f"Stored {count}."
        self.stdout.write(done if names else "No changes.")


def _is_as_stored(definition: Strict, stored: Strict) -> bool:
    """A model's list price is looked up, and is no change of the file's."""
    one, other = (as_data(each) | {"list_price": None} for each in (definition, stored))
    return one == other


def _describe(change: Change) -> str:
    if change.before is None:
        return f"+ {change.section}.{change.name}"
    before, after = (
        yaml_file.dump(side or {}).splitlines() for side in (change.before, change.after)
    )
    lines = list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]
    shown = "".join(f"\n    {line}" for line in lines if not line.startswith("@@"))
    return f"~ {change.section}.{change.name}{shown}"
