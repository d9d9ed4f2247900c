"""Exporting a run as signed JSON Lines, and checking such a file without this installation.

The file is a stored format, so earlier exports must stay checkable.
"""

import base64
import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from approvals import signing
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid
from runs import access, journal
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.core.workspaces import objects
from runs.journal import files, verification, workspace_objects
from runs.models import Blob, File, Run
from runs.system import clock
from runs.visibility import Viewer

FORMAT, VERSION = "loopwarden.evidence", 1
Line = dict[str, Any]
_HAS_A_HIDDEN_RUN = (
    "Nothing was exported. A run's evidence holds every run below it, and one of those is not "
    "yours to see. Ask an admin, or someone in the groups of that run's agent, to export it."
)


def export(actor: Actor, run_id: uuid.UUID | str, write: Callable[[bytes], object]) -> None:
    """Write the evidence of a run and of every run below it, line by line, through `write`.

    The last line is signed, and must never vouch for a journal that was tampered with. So every run
    is verified first, and a failure raises `Conflict`.
    """
    actor.require(Permission.SEE_ALL)
    root, digest, count = access.run_get(actor, run_id), hashlib.sha256(), 0
    with verification.snapshot():
        runs, viewer, verifier = _tree(root.id), Viewer(actor), verification.Verifier()
        if not all(viewer.may_see_run(run.agent, run.started_by) for run in runs):
            raise Forbidden("not_in_group", _HAS_A_HIDDEN_RUN)
        for run in runs:
            if problems := verifier.problems_in(run):
                raise Conflict("tampered", f"Run {run.id} fails verification: {problems[0]}.")
        for line in _lines(actor, runs):
            digest.update(text := _encoded(line))
            write(text)
            count += 1
    signature = signing.sign(_statement(count, digest.hexdigest()))
    write(_end_line(count, digest.hexdigest(), signature))


def _tree(root: uuid.UUID) -> list[Run]:
    runs = [Run.objects.get(id=root)]
    for run in runs:
        runs += run.children.order_by("created_at")
    return runs


def _lines(actor: Actor, runs: list[Run]) -> Iterator[Line]:
    header = {"type": "header", "format": FORMAT, "version": VERSION, "run": str(runs[0].id)}
    yield header | {
        "exported_at": clock.moment().isoformat(),
        "exported_by": actor.name,
        "keys": signing.public_keys(),
    }
    blobs: set[str] = set()
    file_ids: set[str] = set()
    roots: set[str] = set()
    for run in runs:
        seal = {"seq": run.sealed_seq, "key": run.seal_key, "signature": run.seal}
        about = {
            "id": str(run.id),
            "parent": run.parent_id and str(run.parent_id),
            "agent": run.agent,
            "title": run.title,
        }
        yield {
            "type": "run",
            **about,
            "state": run.state,
            "entries": run.seq,
            "seal": seal if run.sealed_seq else None,
        }
        for seq, at, kind, data, chained in (
            run.entries.order_by("seq").values_list("seq", "at", "kind", "data", "hash").iterator()
        ):
            yield {
                "type": "entry",
                "seq": seq,
                "at": at,
                "kind": kind,
                "data": data,
                "hash": bytes(chained).hex(),
            }
        for digest, text in (
            run.outputs.order_by("digest").values_list("digest", "text").iterator(1)
        ):
            yield {"type": "output", "sha256": digest, "text": text}
        for _, _, entry in journal.read(run.id):
            blobs.update(digest for _, digest in verification.blobs_of(entry))
            file_ids.update(*(file.ids for file in getattr(entry, "files", ())))
            roots |= workspace_objects.roots_of(entry)
    for digest, text in (
        Blob.objects.filter(digest__in=blobs)
        .order_by("digest")
        .values_list("digest", "text")
        .iterator(1)
    ):
        yield {"type": "definition", "sha256": digest, "text": text}
    for file in File.objects.filter(id__in=file_ids).order_by("id").iterator(1):
        yield {
            "type": "file",
            "id": file.id,
            "name": file.name,
            "base64": base64.b64encode(file.content).decode(),
        }
    for each in workspace_objects.all_in(roots):
        content = base64.b64encode(each.content).decode()
        yield {"type": "object", "id": each.id, "kind": each.kind, "base64": content}


def _encoded(line: Line) -> bytes:
    """Encode a line as ASCII, so that no program mistakes a character in it for a line break."""
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def _end_line(lines: int, digest: str, signature: signing.Signature) -> bytes:
    about = {"type": "end", "lines": lines, "sha256": digest}
    return _encoded(about | {"key": signature.key, "signature": signature.value})


def _statement(lines: int, digest: str) -> str:
    return f"{FORMAT}.{VERSION} {lines} {digest}"


class Broken(Invalid):
    """The evidence fails its check at a certain line."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__("tampered", f"Line {line}: {problem}.")


@dataclass
class Checker:
    """A verifier of exported evidence. It reads one line at a time, and needs no database."""

    trusted: signing.Keys
    runs: int = 0
    entries: int = 0
    decisions: int = 0
    # The keys that the header lists. The signature at the end vouches for them.
    _keys: signing.Keys = field(default_factory=dict)
    _run: Line = field(default_factory=dict)
    _seq: int = 0
    _head: bytes = e.GENESIS

    def check(self, lines: Iterable[bytes]) -> None:
        """Check a whole file, counting what it holds. Raises `Broken` at the first problem."""
        digest, number, has_ended = hashlib.sha256(), 0, False
        for number, raw in enumerate(lines, 1):
            text = raw.removeprefix(b"\xef\xbb\xbf" * (number == 1)).rstrip(b"\r\n")
            if has_ended:
                if text:
                    raise Broken(number, "it comes after the signed end")
                continue
            try:
                line = json.loads(text)
                has_ended = number > 1 and line["type"] == "end"
                problem = self._header(line) if number == 1 else self._line(line)
                if has_ended and not problem:
                    problem = self._end(line, number - 1, digest.hexdigest(), text)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                problem = (
                    "it is damaged or cut off"
                    if number > 1
                    else "this is not Loopwarden's evidence"
                )
            if problem:
                raise Broken(number, problem)
            digest.update(text + b"\n")
        if not has_ended:
            raise Broken(number + 1, "the file is cut off before its signed end")

    def _header(self, line: Line) -> str | None:
        if line["format"] != FORMAT:
            raise ValueError
        self._keys = signing.keys_from(line["keys"].values())
        return (
            None
            if line["version"] == VERSION
            else "a newer Loopwarden wrote this; upgrade to check it"
        )

    def _line(self, line: Line) -> str | None:
        if line["type"] == "entry":
            return self._entry(line)
        if self._run and self._seq != self._run["entries"]:
            return f"entry {self._seq + 1} is missing"
        if line["type"] == "run":
            self._run, self._seq, self._head = line, 0, e.GENESIS
            self.runs += 1
        elif (
            line["type"] in ("output", "definition")
            and jsontext.digest(line["text"]) != line["sha256"]
        ):
            return f"this {line['type']} was altered"
        elif (
            line["type"] == "file"
            and files.id_of(line["name"], base64.b64decode(line["base64"])) != line["id"]
        ):
            return "this file was altered"
        elif (
            line["type"] == "object"
            and objects.id_of(line["kind"], base64.b64decode(line["base64"])) != line["id"]
        ):
            return "this object of a workspace was altered"
        return None

    def _entry(self, line: Line) -> str | None:
        self._seq, self.entries = self._seq + 1, self.entries + 1
        if line["seq"] != self._seq:
            return f"entry {self._seq} is missing or out of order"
        self._head = e.chain(
            self._head, self._run["id"], self._seq, line["at"], line["kind"], line["data"]
        )
        if self._head.hex() != line["hash"]:
            return f"entry {self._seq} ({line['kind']}) was altered"
        if line["kind"] in (e.RequestVoted.kind, e.RequestDecided.kind):
            self.decisions, signed = self.decisions + 1, json.loads(line["data"])["signed"]
            if not signing.is_valid(
                signed["statement"],
                signing.Signature(signed["key"], signed["signature"]),
                self._keys,
            ):
                return "this decision does not match its signature"
        if (seal := self._run["seal"]) and seal["seq"] == self._seq:
            statement = journal.seal_statement(self._run["id"], self._seq, self._head)
            if not signing.is_valid(
                statement, signing.Signature(seal["key"], seal["signature"]), self._keys
            ):
                return f"the signature over entries 1 to {self._seq} does not match them"
        return None

    def _end(self, line: Line, count: int, digest: str, text: bytes) -> str | None:
        signature = signing.Signature(line["key"], line["signature"])
        if text + b"\n" != _end_line(count, digest, signature):
            return "a line was changed, added, removed or moved"
        if signature.key not in self.trusted:
            return f"its key, {signature.key!a}, is not trusted; give the right one with --key"
        if not signing.is_valid(_statement(count, digest), signature, self.trusted):
            return "its signature does not match"
        return None
