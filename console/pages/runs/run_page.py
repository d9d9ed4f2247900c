"""The page of one run, and the views behind its buttons."""

import uuid
from dataclasses import dataclass
from decimal import ROUND_DOWN, Decimal

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, NotFound, Refusal
from console.accounts.page_access import WRITE, done, page, posted
from console.http import file_transfer
from console.pages.flows import picture
from console.pages.flows.items import Batch
from console.pages.inbox.cards import Card
from console.pages.runs import run_tree
from console.pages.timeline import Timeline
from console.templatetags.display import duration
from runs import access, journal
from runs.actions import deciding, following, steering, unsent_approvals
from runs.agui import events
from runs.config import catalog
from runs.config.rule import Scoped
from runs.core.conversation import builtin_tools
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, Dimension, dollars
from runs.core.state.run_state import State
from runs.execution.tree_calls import below
from runs.journal import files
from runs.limits.pools import Pool
from runs.models import Breaker, Definition, JournalEntry, Run
from runs.visibility import Viewer

CARDS, FILES = 20, 100


@dataclass(frozen=True)
class Bar:
    """One dimension of a run's budget, formatted to be shown as a bar."""

    name: Dimension
    budget: str
    spent: str
    reserved: str
    left: str
    spent_percent: str
    reserved_percent: str
    ran_out: bool


@page(None)
def run_page(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    run = access.run_get(actor, run_id)
    if run.is_incompatible:
        return render(request, "runs/incompatible.html", {"run": run})
    state, timeline = journal.state_of(run), _timeline(run, run.seq)
    agent = catalog.agent_version(state.setup.agent_version)
    config, versions = (
        catalog.current(),
        Definition.objects.filter(section="flows" if state.is_flow else "agents", name=run.agent),
    )
    tools = [name for name in (*config.tools, *builtin_tools.DEFINITIONS) if agent.grants(name)]
    pending = access.requests_for(actor).in_state("pending").order_by("created_at")
    cards = [Card(item, actor, run) for item in pending.filter(subject=run.id)[:CARDS]]
    asked_below = pending.filter(
        subject__in=below(run.id) if state.relations.children_started else []
    )
    attached = list(files.of_run(run.id).values())
    context = {
        "run": run,
        "state": state,
        "bars": [_bar(state, dimension) for dimension in DIMENSIONS],
        "timeline": timeline,
        "cards": cards,
        "asked_below": asked_below.defer("facts_json", "arguments_json")[
            : 5 if state.is_flow else CARDS
        ],
        "held": unsent_approvals.by_run(actor, run, state),
        "constraints": _constraints(run),
        "files": attached[:FILES],
        "more_files": len(attached[FILES:]),
        "model": config.any_model.get(state.conversation.fallback or agent.model)
        if state.setup.has_model or state.setup.is_external
        else None,
        "cursor": events.Cursor.parse(str(run.seq)),
        "rules": [
            (name, rule)
            for name, rule in config.document.rules.items()
            if _applies(rule, state.agents[-1:] if rule.then == "allow" else state.agents, tools)
            and not rule.has_lapsed(timezone.now())
        ],
        "pools": [pool for pool in Pool.all(config) if _applies(pool.config, state.agents, tools)],
        "pretended": _dry_run_effects(actor, run) if run.dry_run else [],
        "checks": agent.checks,
        "version": versions.filter(version=run.version or 0).first(),
        "is_current_agent": run.agent in config.runnable,
        "has_effects": run.spent["effects"] or (run.spent_below or {}).get("effects"),
        "is_outdated": state.has_versions
        and not run.backtest
        and run.agent in config.runnable
        and state.setup.agent_version != config.version_of(run.agent)
        and run.state != "succeeded",
        "can_upgrade": run.state not in ("queued", "running"),
        "breaker": Breaker.objects.filter(service=run.blocked_on.removeprefix("breaker ")).first(),
        "can_pause": steering.can_pause(state),
        "can_resume": not steering.why_not_resume(state),
        "relatives": _relatives(actor, run),
        "thread": _thread(actor, run),
        "can_follow_up": not following.why_not_follow(run, state),
        "tree": run_tree.tree_around(actor, run, state) if state.is_in_a_tree else None,
        "place": state.relations.above[-1]
        if state.relations.above and state.relations.above[-1].node
        else None,
        "may_have_a_tree": bool(agent.delegates or state.is_in_a_tree),
        "pinned": _pinned_messages(run),
        "awaited": [each for card in cards for each in card.ballot.quorum],
        "can_cancel": (run.state != "succeeded" or state.has_open_children) and not state.cancel,
    }
    if state.is_flow:
        flow, hidden = (
            catalog.flow_version(state.setup.agent_version),
            Viewer(actor, config).hidden_agents,
        )
        batches = (v.name for v in state.graph if v.kind == "for_each" and state.node(v.name).items)
        context |= {
            "picture": picture.of_run(run.id, flow, state, hidden),
            "batches": [Batch(actor, run, state, name, request.GET) for name in batches],
        }
    return render(request, "runs/page.html", context)


@page(None)
def earlier(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    """Show the page of a run's timeline that comes before the cursor `before`."""
    run = access.run_get(actor, run_id)
    timeline = _timeline(run, events.Cursor.parse(request.GET.get("before")).seq - 1)
    return render(
        request,
        "runs/earlier.html",
        {
            "run": run,
            "timeline": timeline,
            "constraints": [] if run.is_incompatible else _constraints(run),
        },
    )


@page(None)
def output(request: HttpRequest, actor: Actor, run_id: uuid.UUID, digest: str) -> HttpResponse:
    """Serve one of a run's stored outputs whole, as plain text."""
    run: Run = access.run_get(actor, run_id)
    if not (stored := run.outputs.filter(digest=digest).first()):
        raise NotFound("not_found", "This run has no such output.")
    return HttpResponse(stored.text, content_type="text/plain; charset=utf-8")


@page(None)
def file(request: HttpRequest, actor: Actor, run_id: uuid.UUID, file_id: str) -> HttpResponse:
    """Serve one of a run's files. With `save` in the URL, it is a download."""
    return file_transfer.served(
        access.run_get(actor, run_id), file_id, to_save="save" in request.GET
    )


@page(Permission.CANCEL, WRITE)
def run_cancel(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    steering.run_cancel(actor, run_id, posted(request, "reason"))
    return done()


@page(Permission.RESUME, WRITE)
def run_resume(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    steering.run_resume(actor, run_id, posted(request, "reason"), upgrade="upgrade" in request.POST)
    return done()


@page(Permission.RESUME, WRITE)
def run_pause(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    steering.run_pause(actor, run_id, posted(request, "reason"))
    return done()


@page(Permission.RESUME, WRITE)
def run_upgrade(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    """Move a stopped run to its agent's current version, without resuming it."""
    steering.run_upgrade(actor, run_id)
    return done()


@page(Permission.MESSAGE, WRITE)
def run_message(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    """Send a message to a run, after taking back the approvals that are listed in `revoke`.

    The message is the reason for taking them back. Raises `Conflict` if any came too late.
    """
    text, too_late = posted(request, "text"), []
    for request_id in (revoked := posted(request, "revoke").split()):
        try:
            deciding.request_revoke(actor, request_id, text)
        except Refusal as refusal:
            summary = access.request_get(actor, request_id).summary
            too_late.append(f"“{summary}” was not taken back. {refusal.message}")
    try:
        if text or not revoked:
            steering.run_message(actor, run_id, text)
    except Conflict as refusal:
        # Taking back a call may have ended the run, which then got the text as the reason.
        if not revoked:
            raise
        too_late += [f"Your message was not sent. {refusal.message}"] * bool(too_late)
        text = ""
    if too_late:
        raise Conflict("too_late", " ".join(too_late + ["Your message was sent."] * bool(text)))
    return done()


@page(Permission.START, WRITE)
def run_follow_up(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    run = following.run_follow_up(actor, run_id, posted(request, "text"))
    return HttpResponseClientRedirect(reverse("run", args=[run.id]))


@page(Permission.DECIDE, WRITE)
def run_review(request: HttpRequest, actor: Actor, run_id: uuid.UUID) -> HttpResponse:
    """Take a run off the list of those that need attention."""
    steering.run_review(actor, run_id)
    return done()


@page(Permission.DECIDE, WRITE)
def call_override(
    request: HttpRequest, actor: Actor, run_id: uuid.UUID, call_id: str
) -> HttpResponse:
    """Allow one repeat of the `unique` effect for which this call was refused."""
    steering.call_override(actor, run_id, call_id, posted(request, "reason"))
    return done()


def _timeline(run: Run, seq: int) -> Timeline:
    if run.kind == "flow":
        return Timeline.of_a_flow(run.id, seq)
    return Timeline.ending_at(run.id, seq, is_external=run.kind == "external")


def _constraints(run: Run) -> list[str]:
    started = journal.opening(run.id)
    agent = catalog.agent_version(journal.state_of(run).setup.agent_version)
    return [*agent.constraints, *started.constraints]


def _relatives(actor: Actor, run: Run) -> list[tuple[str, Run]]:
    """Return the run's origin and its forks, with labels."""
    near = access.runs_for(actor).defer(None).filter(Q(id=run.forked_from_id) | Q(forked_from=run))
    return [
        ("Forked from" if each.id == run.forked_from_id else "Fork", each)
        for each in near.only("title", "state").order_by("created_at")[:20]
    ]


def _thread(actor: Actor, run: Run) -> list[Run]:
    """Return the runs that have had this run's conversation in turn, if there are several."""
    if len(ids := following.thread_of(run)) < 2:
        return []
    runs = access.runs_for(actor).defer(None).filter(id__in=ids).order_by("created_at")
    return list(runs.only("state", "started_by", "created_at"))


def _pinned_messages(run: Run) -> list[e.Entry]:
    """Return the entries of the messages to the model that are pinned."""
    told = journal.read(run.id, kinds=[e.ModelTold], mentioning='"pin":true')
    return [record.entry for record in told]


def _dry_run_effects(actor: Actor, run: Run) -> list[str]:
    """Return the summaries of the effects that a dry run and the runs below it had admitted."""
    seen = access.runs_for(actor).filter(id__in=[run.id, *below(run.id)])
    runs = seen.order_by("created_at").values_list("id", flat=True)
    rows = JournalEntry.objects.filter(run__in=runs, kind=e.CallAdmitted.kind)
    effects = rows.exclude(data__contains='"effect":"builtin"').order_by("run__created_at", "seq")
    admitted = (e.decode(*row) for row in effects.values_list("kind", "data"))
    return [x.summary for x in admitted if isinstance(x, e.CallAdmitted) and x.effect in e.EFFECTS]


def _applies(scoped: Scoped, agents: list[str], tools: list[str]) -> bool:
    """Whether a rule or a pool covers any of these agents with any of these tools."""
    if scoped.tools is None:
        return any(map(scoped.covers_agent, agents))
    return any(scoped.covers(agent, tool) for agent in agents for tool in tools)


def _bar(state: State, name: Dimension) -> Bar:
    budget, reserved = state.account.budget[name], state.reserved[name]
    spent = state.account.spent[name] + state.account.spent_below[name]
    left = max(0, budget - spent - reserved)
    if name == "cost" and left >= Decimal("0.1"):
        left = Decimal(left).quantize(Decimal("0.01"), ROUND_DOWN)

    def shown(amount: Decimal | int) -> str:
        if name == "seconds":
            return duration(amount * 1000)
        if name == "cost":
            return dollars(Decimal(amount))
        return f"{amount // 10**6:,}M" if amount and not amount % 10**6 else f"{amount:,}"

    def percent(amount: Decimal) -> str:
        return f"{min(100, 100 * amount / budget) if budget else 0:.2f}"

    return Bar(
        name,
        shown(budget),
        shown(spent),
        shown(reserved) if reserved else "",
        shown(left),
        percent(spent),
        percent(spent + reserved),
        ran_out=state.status == "exhausted" and state.reason == name,
    )
