"""Everything that a person needs beside a request in order to decide it."""

import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from django.db.models import Min
from django.utils import timezone
from django.utils.safestring import mark_safe

from approvals.actors import Actor, Permission
from approvals.models import Request, Vote
from approvals.voting import REVOKE
from console.pages.common import schema_form
from console.pages.inbox.ballot import Ballot
from console.pages.inbox.extensions import Extension, extensions_for
from console.pages.inbox.sources import Notes
from console.pages.timeline import Step, Timeline, call_of
from console.pages.timeline.calls import CallView
from console.readable.mail import mail_in
from console.readable.text import visible
from console.readable.values import Reader
from console.templatetags.display import glimpse
from runs import access, journal
from runs.config import catalog
from runs.core.conversation.builtin_tools import ASK_NODE, DEFINITIONS, DELEGATE
from runs.core.format import entries as e
from runs.core.format.request_keys import MAIL
from runs.core.format.workspaces import PUSH
from runs.core.model import proxied_requests
from runs.core.state.call_state import Call
from runs.core.state.run_state import State
from runs.core.values.jsontext import dumps, fingerprint, value_of
from runs.core.values.sentences import counted, times
from runs.execution import fork_effects
from runs.execution.context import RunContext
from runs.history import replay, rule_suggestions, workspace_diffs
from runs.journal import files
from runs.launch import external_runs
from runs.limits import pools
from runs.memory import recall
from runs.models import Breaker, Halt, Output, Run
from runs.system import clock
from runs.worker.after_restore import RESTORER

RECENT_STEPS, MOST_FILES, LONGEST_PREVIEW = 10, 100, 500_000
REPEATS_THAT_LOOK_LIKE_A_LOOP, VALUES_AT_A_GLANCE = 3, 8


@dataclass
class BaseCard:
    """What every card has: a request, the actor who looks at it, and its votes."""

    request: Request
    actor: Actor

    @property
    def can_decide(self) -> bool:
        return self.request.current_state == "pending" and self.actor.may(Permission.DECIDE)

    @cached_property
    def ballot(self) -> Ballot:
        return Ballot.of_each([self.request], self.actor)[0]

    @property
    def vote(self) -> Vote | None:
        """The vote that settled the request, if there is one."""
        return next((vote for vote in self.ballot.votes if vote.decisive), None)

    @property
    def revocation(self) -> Vote | None:
        return next((vote for vote in self.ballot.votes if vote.verdict == REVOKE), None)


class SharedCard(BaseCard):
    """The card of a request that belongs to no one run, such as an outage or an empty pool."""

    @cached_property
    def held(self) -> int:
        """The number of runs, among those that the actor may see, that wait for the same thing."""
        return (
            access.runs_for(self.actor).filter(blocked_on=self.request.facts["blocked_on"]).count()
        )

    @property
    def trigger(self) -> str:
        kind, _, name = self.request.facts["blocked_on"].partition(" ")
        return name if kind == "trigger" and name in catalog.current().document.triggers else ""

    @property
    def to_mend(self) -> tuple[str, str] | None:
        """The section and the name of the mailbox or the server that needs an admin."""
        kind, _, rest = self.request.facts["blocked_on"].partition(" ")
        section = {"mailbox": "mailboxes", "connect": "servers"}.get(kind, "")
        name = rest.partition(" ")[0]
        return (section, name) if name in getattr(catalog.current().document, section, ()) else None

    @cached_property
    def breaker(self) -> Breaker | None:
        service = self.request.facts["blocked_on"].removeprefix("breaker ")
        return Breaker.objects.exclude(opened_at=None).filter(service=service).first()

    @cached_property
    def pool(self) -> dict[str, object] | None:
        """The empty pool's use, the least that a waiting run needs, and when the pool renews."""
        if not (pool := pools.Pool.behind(catalog.current(), self.request.facts["blocked_on"])):
            return None
        used = pool.config.ceiling - pools.left(pool.share(Decimal(0)))
        renews_at = pool.config.period_at(timezone.now())[1]
        runs = access.runs_for(self.actor).filter(blocked_on=pool.key)
        held = runs.aggregate(least=Min("blocked_needs"))
        needs = held["least"] and pool.shown(held["least"])
        return {
            "used": pool.shown(used),
            "needs": needs,
            "renews_at": renews_at,
        }


@dataclass
class Card(BaseCard):
    """The card of a request that belongs to one run."""

    run: Run

    @property
    def can_decide(self) -> bool:
        return super().can_decide and not self.run.is_incompatible

    @cached_property
    def call(self) -> CallView | None:
        return call_of(self.run.id, self.request.part or self.request.facts.get("about", ""))

    @property
    def is_for_caller(self) -> bool:
        """Whether the program that asked for the call runs it too."""
        return bool(self.call and self.call.is_for_caller)

    @property
    def exact_request(self) -> dict[str, Any] | None:
        """The call exactly as it is sent, if it is still the call that the request is about.

        This names internal addresses, so it is None for a service that merely started the run.
        """
        request, call = self.request, self.call
        if not (call and self.actor.may(Permission.SEE_ALL)) or request.tool == ASK_NODE:
            return None
        is_this_one = call.digest == request.digest or request.kind == "unknown_outcome"
        return call.request if is_this_one else None

    @property
    def predates_a_restore(self) -> bool:
        return Halt.objects.filter(
            by=RESTORER.name, created_at__gt=self.request.created_at
        ).exists()

    @property
    def follow_up(self) -> Request | None:
        """A pending request about the same call, such as its unknown outcome."""
        same_call = Request.objects.in_state("pending").filter(
            subject=self.run.id, part=self.request.part
        )
        return same_call.exclude(id=self.request.id).first() if self.request.part else None

    @cached_property
    def state(self) -> State | None:
        return None if self.run.is_incompatible else journal.state_of(self.run)

    @property
    def can_revoke(self) -> bool:
        """Whether the actor may take back this approval, which is in force and not yet sent."""
        call = self.state and self.state.find_call(self.request.part)
        if not (self.state and call and call.approval.consent and call.is_approved_and_unsent):
            return False
        is_in_force = call.approval.consent.request == str(self.request.id)
        return is_in_force and not (self.state.request_for(call.id) or self.ballot.why_no_vote)

    @property
    def awaiting_its_caller(self) -> Call | None:
        """The call, if it is approved and the caller that runs it has not started it."""
        call = self.state.find_call(self.request.part) if self.state else None
        return call if call and call.is_for_caller and call.is_approved_and_unsent else None

    @property
    def has_no_task(self) -> bool:
        """Whether this is a caller's run that has sent no model call, which would show its task."""
        is_a_callers = self.run.thread.startswith(external_runs.thread_of(""))
        return self.run.kind == "external" and is_a_callers and not self.prompt

    @property
    def edit_fields(self) -> list[schema_form.SchemaField]:
        return argument_fields(self.request) if self.ballot.may_edit else []

    @cached_property
    def notes(self) -> Notes:
        """The notes on where the call's values came from."""
        return Notes(self.request, self.actor)

    @property
    def arguments(self) -> str:
        """The call's arguments as markup, with their labels and their sources."""
        return reader_of(self.request, self.notes, self.ballot.config).show(self.request.arguments)

    @property
    def preview(self) -> str:
        """The whole preview as markup.

        The request holds only the start of a large preview, which is no longer valid JSON, so the
        whole is read from the run's outputs.
        """
        facts = self.request.facts
        if digest := facts.get("whole_preview"):
            return _large_preview(self.run.id, digest)
        return Reader(may_fold=True).show(value_of(facts["preview"]))

    @cached_property
    def diff(self) -> workspace_diffs.Diff | None:
        """For a push, what its commit changes."""
        if not (push := self.request.facts.get(PUSH)):
            return None
        redact = self.ballot.config.redact
        return workspace_diffs.between(push["before"], push["tree"], redact, LONGEST_PREVIEW)

    @cached_property
    def memories(self) -> dict[str, str]:
        """The memories in which a decision's reason can be kept, each with the run's scope."""
        if not self.state or self.run.dry_run or not self.ballot.config.document.memories:
            return {}
        return recall.scopes_of(RunContext(journal.JournalWriter(self.run)))

    @cached_property
    def last_mail(self) -> dict[str, Any] | None:
        """For a mail that is to be sent, the last one that came in for the run."""
        if MAIL not in self.request.facts:
            return None
        events = (record.entry for record in self.events)
        came = (each.data for each in events if isinstance(each, e.EventArrived) and each.mailbox)
        return mail_in(next(came, None) or self.run.input)

    @property
    def is_to_its_own_branch(self) -> bool:
        """Whether this pushes to the branch that its workspace starts from, such as main."""
        push = self.request.facts.get(PUSH, {})
        workspace = self.ballot.config.document.workspaces.get(push.get("workspace", ""))
        return bool(workspace and workspace.git and workspace.git.branch == push["branch"])

    @property
    def has_unsearched_files(self) -> bool:
        """Whether the model was shown a PDF or an image, which is not searched for sources."""
        return any(file.shown for listed in self.files.values() for file in listed)

    @property
    def earlier_sendings(self) -> list[tuple[int, list[str]]]:
        """The attempts before this request that may have acted, each with what was said of it.

        Empty if the request is about the unknown outcome of the only attempt.
        """
        asked_at = clock.from_datetime(self.request.created_at)
        sendings = [
            (at, [line for said_at, line in said if said_at <= asked_at])
            for at, said in (self.call.sendings if self.call else ())
            if at <= asked_at
        ]
        return sendings if len(sendings) > (self.request.kind == "unknown_outcome") else []

    @property
    def suggestion(self) -> rule_suggestions.Suggestion | None:
        """A rule that would allow calls like this one, if the actor is an admin."""
        request = self.request
        if request.kind != "approval" or not self.actor.may(Permission.CONFIGURE):
            return None
        found = rule_suggestions.for_tool(self.run.agent, request.tool)
        return found if found and found.covers(request) else None

    @property
    def warnings(self) -> list[str]:
        """A few words for each warning above the buttons, to repeat at the top of a long card."""
        facts, is_open = self.request.facts, self.request.current_state == "pending"
        writers = dict.fromkeys(message.by for message in self.ballot.messages)
        unsourced, is_long = self.notes.unsourced, len(self.notes.found) > VALUES_AT_A_GLANCE
        unshown = self.diff.unshown if self.diff else 0
        is_a_mail = any(getattr(each.entry, "mailbox", "") for each in self.events[:1])
        found = {
            f"{' and '.join(writers)} wrote to this run": writers,
            f"Sent {times(len(self.earlier_sendings))} already": self.earlier_sendings,
            "May be a repeat": facts.get("may_repeat") or any(s for _, s in self.same_tool_before),
            f"{'A mail' if is_a_mail else 'An event'} came in": self.events,
            f"{counted(unsourced, 'value')} from nowhere": unsourced and is_long,
            f"{counted(unshown, 'file')} not shown line by line": unshown,
            "Straight to its base branch": self.is_to_its_own_branch,
            "Not to its sender": facts.get(MAIL, {}).get("instead_of"),
            "Edited": self.ballot.was_edited,
            "Its target changed": facts.get("preview_changes"),
            "Its target could not be read": facts.get("preview_error"),
        }
        return [words for words, is_so in found.items() if is_so and is_open]

    @cached_property
    def files(self) -> dict[str, list[e.Attachment]]:
        """The run's files, split into those that the call sends and the others."""
        sent = ((self.call and self.call.request) or {}).get("files", {})
        everything = files.of_run(self.run.id).values()
        others = [file for file in everything if file.id not in sent][:MOST_FILES]
        return {"sent": [file for file in everything if file.id in sent], "others": others}

    @cached_property
    def above(self) -> list[Run]:
        """The runs above this run that the actor may see, root first."""
        if not (self.run.parent_id and self.state):
            return []
        ids = [each.run for each in self.state.relations.above]
        return list(access.runs_for(self.actor).filter(id__in=ids).order_by("created_at"))

    @cached_property
    def batch(self) -> e.Ancestor | None:
        """The nearest flow above, with its node and item, for which this run works as an item."""
        above = self.state.relations.above if self.run.parent_id and self.state else ()
        return next((each for each in reversed(above) if each.item), None)

    @cached_property
    def events(self) -> list[e.Record]:
        """The run's last five events, newest first, including those that a fork inherited."""
        upto = fork_effects.inherited_by(self.run.id) if self.run.forked_from_id else {}
        found = [
            record
            for run, seq in (upto | {str(self.run.id): self.run.seq}).items()
            for record in journal.read(uuid.UUID(run), upto=seq, kinds=[e.EventArrived])
        ]
        return found[:-6:-1]

    @cached_property
    def prompt(self) -> str:
        """The last user message that an outside run's caller sent to the model, or ""."""
        if self.run.kind != "external":
            return ""
        calls = journal.read(self.run.id, kinds=[e.ModelCalled], backwards=True, limit=1)
        return (
            proxied_requests.last_words(replay.request_of(self.run.id, calls[0])) if calls else ""
        )

    @cached_property
    def steps_before(self) -> list[Step]:
        """The last steps before the request was opened, without the model calls that failed."""
        if self.run.kind == "flow":
            return []
        opened = journal.read(self.run.id, kinds=[e.RequestOpened], mentioning=str(self.request.id))
        steps = Timeline.ending_at(
            self.run.id, opened[0].seq, RECENT_STEPS, is_external=self.run.kind == "external"
        ).steps
        return [step for step in steps if not step.trouble]

    @property
    def said(self) -> str:
        """What the model wrote in its last step before the request."""
        return next((step.said for step in reversed(self.steps_before) if step.number), "")

    @property
    def recent_calls(self) -> list[CallView]:
        """The last four calls with a result before the request, without look-ups."""
        calls = (call for step in self.steps_before for call in step.calls)
        return [call for call in calls if call.result and not call.is_lookup][-4:]

    @property
    def repeats(self) -> int:
        """The count of the most repeated recent call, or 0 if it does not look like a loop."""
        calls = [call for step in self.steps_before for call in step.calls]
        counts = Counter(fingerprint(call.tool, dumps(call.arguments)) for call in calls)
        most = max(counts.values(), default=0)
        return most if most >= REPEATS_THAT_LOOK_LIKE_A_LOOP else 0

    @cached_property
    def same_tool_before(self) -> list[tuple[CallView, bool]]:
        """Up to three earlier calls to the same tool, each with whether its arguments match."""
        if self.request.tool == ASK_NODE or (self.run.kind, self.request.tool) == (
            "flow",
            DELEGATE,
        ):
            return []
        this = fingerprint(self.request.tool, self.request.arguments_json)
        mention = f'"tool":{dumps(self.request.tool)}'
        earlier = []
        for _, _, entry in journal.read(self.run.id, kinds=[e.CallProposed], mentioning=mention):
            assert isinstance(entry, e.CallProposed)
            if entry.call == self.request.part:
                break
            earlier.append((fingerprint(entry.tool, entry.arguments) == this, entry.call))
        shown = sorted(earlier, key=lambda pair: pair[0])[-3:]
        calls = ((call_of(self.run.id, call_id), same) for same, call_id in reversed(shown))
        return [(call, same) for call, same in calls if call]

    @property
    def needs_an_admin(self) -> bool:
        """Whether the ceiling keeps the actor from adding as much as the run lacks."""
        return not self.extensions[0].suggested

    @cached_property
    def extensions(self) -> list[Extension]:
        return extensions_for(self.request, self.run, self.actor)


def argument_fields(request: Request) -> list[schema_form.SchemaField]:
    """Return the fields that fill in a request's form, or else that edit its call's arguments."""
    if form := request.facts.get("form"):
        filled = {name: v for name, v in request.arguments.items() if name in form["properties"]}
        return schema_form.fields_of(form, filled)
    return schema_form.fields_of(_schema_of(request, catalog.current()), request.arguments or {})


def reader_of(request: Request, notes: Notes, config: catalog.Catalog) -> Reader:
    """Return a `Reader` that shows a request's arguments with their labels and their sources."""
    return Reader(request.facts.get("form") or _schema_of(request, config) or {}, notes.on)


def _schema_of(request: Request, config: catalog.Catalog) -> dict[str, Any] | None:
    tool = config.tools.get(request.tool)
    return tool.shown_schema if tool else DEFINITIONS.get(request.tool, {}).get("input_schema")


@lru_cache(maxsize=16)
def _large_preview(run_id: uuid.UUID, digest: str) -> str:
    """Render a preview that is stored among the run's outputs.

    The result is cached, because every live update renders an open card again.
    """
    text = Output.objects.get(run=run_id, digest=digest).text
    if len(text) <= LONGEST_PREVIEW:
        return Reader(may_fold=True).show(value_of(text))
    start = Reader(may_fold=True).show(glimpse(value_of(text)))
    cut = mark_safe('<p class="warning">It is too large to show whole. This is its start.</p>')
    return cut + (start if len(start) <= 4 * LONGEST_PREVIEW else visible(text[:20_000]))
