"""Keeps the import paths and names of earlier releases working, with a `DeprecationWarning`.

When you move or rename something public, add a line to one of the tables. A test imports
everything that each release had.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# The old path imports the very same module, so patching either patches both.
MODULES = {
    "console.advice": "console.configuration.advice",
    "console.configfile": "console.configuration.yaml_file",
    "console.doors": "console.endpoints",
    "console.doors.agui": "console.endpoints.agui",
    "console.doors.agui_stream": "console.endpoints.agui_stream",
    "console.doors.base": "console.endpoints.base",
    "console.doors.gateway": "console.endpoints.model_proxy",
    "console.doors.mcp": "console.endpoints.mcp",
    "console.errors": "console.http.errors",
    "console.hooks": "console.endpoints.webhook",
    "console.limits": "console.http.request_limits",
    "console.metrics": "console.endpoints.metrics",
    "console.middleware": "console.http.middleware",
    "console.openapi_import": "console.configuration.openapi_import",
    "console.pages.access": "console.accounts.page_access",
    "console.pages.cards": "console.pages.inbox.cards",
    "console.pages.exports": "console.pages.common.exports",
    "console.pages.family": "console.pages.runs.run_tree",
    "console.pages.new_run": "console.pages.runs.new_run",
    "console.pages.numbers": "console.pages.common.numbers",
    "console.pages.periods": "console.pages.common.periods",
    "console.pages.queue": "console.pages.inbox.queue",
    "console.pages.run": "console.pages.runs.run_page",
    "console.pages.run_filter": "console.pages.common.run_filter",
    "console.pages.run_list": "console.pages.runs.run_list",
    "console.pages.schema_form": "console.pages.common.schema_form",
    "console.pages.settings.differences": "console.pages.common.differences",
    "console.pages.steps": "console.pages.runs.steps",
    "console.pages.together": "console.pages.inbox.together",
    "console.paging": "console.http.paging",
    "console.rotation": "console.backups.key_rotation",
    "console.server": "console.daphne_server",
    "console.transfers": "console.http.file_transfer",
    "console.uploads": "console.http.uploads",
    "runs.adapters.calling": "runs.system.event_loop",
    "runs.adapters.claude": "runs.adapters.models.messages_api",
    "runs.audit": "runs.reports.audit",
    "runs.broker": "runs.system.broker",
    "runs.claim": "runs.execution.claimed_run",
    "runs.clock": "runs.system.clock",
    "runs.config.sql": "runs.config.tool_kinds.sql",
    "runs.context": "runs.execution.context",
    "runs.core.acts": "runs.core.state.audit_lines",
    "runs.core.asking": "runs.core.model.model_call",
    "runs.core.attachments": "runs.core.conversation.attachments",
    "runs.core.bookings": "runs.core.state.bookings",
    "runs.core.budget": "runs.core.format.budget",
    "runs.core.builtins": "runs.core.conversation.builtin_tools",
    "runs.core.changing": "runs.core.values.fast_replace",
    "runs.core.compaction": "runs.core.model.compaction",
    "runs.core.draft": "runs.core.state.draft",
    "runs.core.entries": "runs.core.format.entries",
    "runs.core.expressions": "runs.core.cel.expressions",
    "runs.core.facts": "runs.core.decide.attempt_results",
    "runs.core.fold": "runs.core.state.fold",
    "runs.core.fold_calls": "runs.core.state.fold_calls",
    "runs.core.fold_nodes": "runs.core.state.fold_nodes",
    "runs.core.gate": "runs.core.tools.result_checks",
    "runs.core.graph": "runs.core.format.flow_graph",
    "runs.core.guards": "runs.core.decide.loop_guard",
    "runs.core.http_requests": "runs.core.tools.http_requests",
    "runs.core.interruptions": "runs.core.decide.interruptions",
    "runs.core.jsontext": "runs.core.values.jsontext",
    "runs.core.lending": "runs.core.state.child_budgets",
    "runs.core.mcp_results": "runs.core.tools.mcp_results",
    "runs.core.messages": "runs.core.values.notification_text",
    "runs.core.moves": "runs.core.decide.moves",
    "runs.core.planning": "runs.core.decide.flow_moves",
    "runs.core.previews": "runs.core.tools.previews",
    "runs.core.progress": "runs.core.state.progress",
    "runs.core.redaction": "runs.core.values.redaction",
    "runs.core.relaying": "runs.core.model.proxied_requests",
    "runs.core.responses": "runs.core.tools.responses",
    "runs.core.restoring": "runs.core.decide.after_restore",
    "runs.core.retries": "runs.core.values.retries",
    "runs.core.rules": "runs.core.tools.rules",
    "runs.core.schemas": "runs.core.json_schema.schemas",
    "runs.core.sending": "runs.core.tools.intents",
    "runs.core.states": "runs.core.format.status",
    "runs.core.tallies": "runs.core.state.tallies",
    "runs.core.text": "runs.core.values.sentences",
    "runs.core.toolsearch": "runs.core.conversation.tool_search",
    "runs.core.trajectory": "runs.core.tools.call_history",
    "runs.core.transcript": "runs.core.conversation.transcript",
    "runs.core.words": "runs.core.values.search_terms",
    "runs.deciding": "runs.actions.deciding",
    "runs.events": "runs.agui.events",
    "runs.evidence": "runs.history.evidence",
    "runs.family": "runs.execution.tree_calls",
    "runs.files": "runs.journal.files",
    "runs.forking": "runs.actions.forking",
    "runs.gateway": "runs.doors",
    "runs.gateway.admission": "runs.doors.admission",
    "runs.gateway.attempts": "runs.doors.tool_kinds",
    "runs.gateway.attempts.base": "runs.doors.tool_kinds.base",
    "runs.gateway.attempts.http": "runs.doors.tool_kinds.http",
    "runs.gateway.attempts.sandbox": "runs.doors.tool_kinds.sandbox",
    "runs.gateway.attempts.server": "runs.doors.tool_kinds.server",
    "runs.gateway.attempts.sql": "runs.doors.tool_kinds.sql",
    "runs.gateway.builtins": "runs.doors.builtin_calls",
    "runs.gateway.delegation": "runs.doors.delegation",
    "runs.gateway.loading": "runs.doors.loading",
    "runs.gateway.models": "runs.doors.model_calls",
    "runs.gateway.notifications": "runs.doors.notifications",
    "runs.gateway.people": "runs.doors.flow_questions",
    "runs.gateway.previews": "runs.doors.previews",
    "runs.gateway.recovery": "runs.doors.recovery",
    "runs.gateway.relay": "runs.doors.model_proxy",
    "runs.gateway.results": "runs.doors.results",
    "runs.gateway.servers": "runs.doors.servers",
    "runs.gateway.tokens": "runs.doors.oauth_tokens",
    "runs.gateway.tools": "runs.doors.tool_calls",
    "runs.hints": "runs.system.live_hints",
    "runs.leases": "runs.execution.leases",
    "runs.lineage": "runs.execution.fork_effects",
    "runs.locks": "runs.system.advisory_locks",
    "runs.logs": "runs.system.logs",
    "runs.loop": "runs.worker.loop",
    "runs.models.doors": "runs.models.inbound",
    "runs.open_parts": "runs.agui.open_parts",
    "runs.outbox": "runs.inbox.outbox",
    "runs.outside": "runs.launch.external_runs",
    "runs.probes": "runs.launch.connection_tests",
    "runs.rejudging": "runs.actions.recheck_rules",
    "runs.replay": "runs.history.replay",
    "runs.requests": "runs.inbox.request_rows",
    "runs.restoring": "runs.worker.after_restore",
    "runs.retention": "runs.history.retention",
    "runs.scheduling": "runs.journal.scheduling",
    "runs.search": "runs.reports.search",
    "runs.starting": "runs.launch.starting",
    "runs.steering": "runs.actions.steering",
    "runs.sweeper": "runs.worker.sweeper",
    "runs.tasks": "runs.worker.celery_entry",
    "runs.threads": "runs.agui.conversations",
    "runs.tracing": "runs.reports.tracing",
    "runs.tree": "runs.execution.parent_child",
    "runs.trials": "runs.history.rule_trials",
    "runs.upgrading": "runs.execution.upgrading",
    "runs.verification": "runs.journal.verification",
    "runs.wakeups": "runs.system.wakeups",
}

# Names that are no longer in the module which the table above leads to.
NAMES = {
    "console.asgi.doors": "console.asgi.endpoint_routes",
    "console.backups.keys.open_the_data": "console.backups.keys.use_and_test_keys",
    "console.doors.base.Door": "console.endpoints.base.Endpoint",
    "console.doors.base.briefly": "console.endpoints.base.in_database_thread",
    "console.doors.gateway.Messages": "console.endpoints.model_proxy.ModelCall",
    "console.doors.gateway.error_body": "console.endpoints.model_proxy_wires.anthropic_error",
    "console.pages.inbox.inbox": "console.pages.inbox.inbox_page.inbox",
    "console.pages.inbox.request_decide": "console.pages.inbox.inbox_page.request_decide",
    "console.pages.queue.goes_with_others": "console.pages.inbox.queue.can_be_decided_together",
    "console.pages.settings.agent_forms.model": "console.pages.settings.model_forms.model",
    "console.pages.settings.guide.FIRST_ID": "console.pages.settings.model_servers.FIRST_ID",
    "console.pages.settings.guide.FIRST_MODEL": "console.pages.settings.model_servers.FIRST_MODEL",
    "console.pages.together.batch_decide": "console.pages.inbox.together.requests_decide",
    "console.pages.together.batch_review": "console.pages.inbox.together.requests_review",
    "console.pages.together.reasons_against": "runs.released_names._reasons_against",
    "console.sheets.Rows": "builtins.list",
    "runs.adapters.mcp_connections.to": "runs.adapters.mcp_connections.connection_to",
    "runs.adapters.calling.CONNECT_SECONDS": "runs.adapters.http_clients.CONNECT_SECONDS",
    "runs.adapters.calling.client_for": "runs.adapters.http_clients.client_for",
    "runs.adapters.calling.own_client": "runs.adapters.http_clients.own_client",
    "runs.adapters.calling.retry_after": "runs.adapters.http_clients.retry_after",
    "runs.audit.of_run": "runs.reports.run_audit.of_run",
    "runs.audit.of_vote": "runs.reports.run_audit.of_vote",
    "runs.claim.Claim": "runs.execution.claimed_run.ClaimedRun",
    "runs.config.agent.DOORS": "runs.config.agent.ENDPOINTS",
    "runs.config.agent.Door": "runs.config.agent.EndpointName",
    "runs.config.http.HttpConfig": "runs.config.tool_kinds.http.HttpConfig",
    "runs.config.http.IncludeConfig": "runs.config.tool_kinds.http.IncludeConfig",
    "runs.config.http.PaginateConfig": "runs.config.tool_kinds.http.PaginateConfig",
    "runs.config.pins.configured": "runs.config.pins.follow_definition",
    "runs.config.prompts.frozen": "runs.config.prompts.store_prompt",
    "runs.config.tool.SandboxConfig": "runs.config.tool_kinds.sandbox.SandboxConfig",
    "runs.config.tool.ToolConfig": "runs.config.tool_kinds.ToolConfig",
    "runs.core.acts.Act": "runs.core.state.audit_lines.AuditLine",
    "runs.core.acts.Done": "runs.core.state.audit_lines.PersonActed",
    "runs.core.asking.NoRoom": "runs.core.model.model_call.PoolShortfall",
    "runs.core.asking.Room": "runs.core.model.model_call.PoolBalance",
    "runs.adapters.claude.T": "typing.Any",
    "runs.core.changing.T": "typing.Any",
    "runs.core.facts.Fact": "runs.core.decide.attempt_results.AttemptResult",
    "runs.core.facts.ModelFact": "runs.core.decide.attempt_results.ModelResult",
    "runs.core.fold.ONE_STEP": "runs.core.state.fold_model.ONE_STEP",
    "runs.core.fold_calls.ONE_EFFECT": "runs.core.state.fold_attempts.ONE_EFFECT",
    "runs.core.fold_calls.with_stale_previews": "runs.core.state.fold_attempts.with_stale_previews",
    "runs.core.gate.is_binary": "runs.released_names._is_binary",
    "runs.core.lending.shared": "runs.core.state.child_budgets.without_time",
    "runs.core.relaying.Request": "runs.core.model.proxied_messages.MessagesRequest",
    "runs.core.schemas.PROPERTY_NAME": "runs.core.json_schema.argument_names.USABLE_NAME",
    "runs.core.state.CHECKPOINT_VERSION": "runs.core.state.run_state.CHECKPOINT_VERSION",
    "runs.core.state.Call": "runs.core.state.call_state.Call",
    "runs.core.state.NOT_STARTED": "runs.core.state.run_state.NOT_STARTED",
    "runs.core.state.NO_PROGRESS_YET": "runs.core.state.run_state.NO_PROGRESS_YET",
    "runs.core.state.Phase": "runs.core.state.call_state.Phase",
    "runs.core.state.State": "runs.core.state.run_state.State",
    "runs.core.trajectory.Trajectory": "runs.core.tools.call_history.CallHistory",
    "runs.files.IMAGES": "runs.media.images.TYPES",
    "runs.gateway.admission.Admission": "runs.doors.admission.judging.Admission",
    "runs.gateway.admission.as_if_sent": "runs.doors.admission.after_restore.as_if_sent",
    "runs.gateway.admission.needs_unique": "runs.doors.admission.shared_limits.needs_unique",
    "runs.gateway.admission.shares_of": "runs.doors.admission.shared_limits.shares_of",
    "runs.gateway.admission.unique_of": "runs.doors.admission.shared_limits.unique_of",
    "runs.gateway.attempts.http.Send": "collections.abc.Callable",
    "runs.journal.REWAKE_MS": "runs.journal.swap.REWAKE_MS",
    "runs.journal.Tip": "runs.journal.writer.JournalWriter",
    "runs.journal.has_news_for_its_parent": "runs.journal.companion_rows.has_news_for_its_parent",
    "runs.gateway.models.ask": "runs.released_names._ask",
    "runs.gateway.recovery.recover": "runs.released_names._recover",
    "runs.gateway.tools.send": "runs.released_names._send",
    "runs.loop.drive": "runs.released_names._drive",
    "runs.scheduling.has_room": "runs.released_names._has_room",
    "runs.scheduling.in_order": "runs.released_names._in_order",
    "runs.tasks.logger": "runs.worker.process.logger",
    "runs.leases.Hold": "runs.execution.leases.LocalLease",
    "runs.limits.halts.NewHalt": "runs.actions.halting.NewHalt",
    "runs.limits.halts.Scope": "runs.actions.halting.Scope",
    "runs.limits.halts.as_seen_by": "runs.actions.halting.as_seen_by",
    "runs.limits.halts.halt_create": "runs.actions.halting.halt_create",
    "runs.limits.halts.halt_lift": "runs.actions.halting.halt_lift",
    "runs.limits.halts.targets": "runs.actions.halting.targets",
    "runs.lineage.Made": "runs.execution.fork_effects.MadeEffect",
    "runs.outside.agent_behind": "runs.launch.external_runs.agent_for_endpoint",
    "runs.tree.Tree": "runs.execution.parent_child.LockedTree",
    "runs.tree.hold_below": "runs.execution.parent_child.cancel_below_until_resumed",
    "runs.triggers.deliveries.LONGEST_EVENT_BYTES": "runs.triggers.events.OUTLINE_BYTES",
    "runs.worker.GRACE_SECONDS": "runs.worker.process.GRACE_SECONDS",
    "runs.worker.OWN_SLICE_SECONDS": "runs.worker.process.OWN_SLICE_SECONDS",
    "runs.worker.RunWorker": "runs.worker.process.RunWorker",
    "runs.worker.SLICE_SECONDS": "runs.worker.process.SLICE_SECONDS",
    "runs.worker.SWEEP_SECONDS": "runs.worker.chores.SWEEP_SECONDS",
    "runs.worker.logger": "runs.worker.process.logger",
}

# Attributes that can still be read by their old names. Each class has its path of today.
ATTRIBUTES = {
    "console.pages.flows.batches.Line": {"request": "item"},
    "console.pages.inbox.cards.Card": {
        "has_voted": "ballot.has_voted",
        "quorum": "ballot.quorum",
        "why_no_vote": "ballot.why_no_vote",
    },
    "runs.core.decide.attempt_results.Report": {"fact": "result"},
    "runs.core.model.compaction.Window": {"net": "safety_limit"},
    "runs.core.state.call_state.Call": {
        "serves": "lookup_for",
        "tool_version": "admitted.tool_version",
        "effect": "admitted.effect",
        "summary": "admitted.summary",
        "request": "admitted.request",
        "digest": "admitted.digest",
        "asks": "admitted.asks",
        "allowed_by": "admitted.allowed_by",
        "voters": "approval.voters",
        "quorum": "approval.quorum",
        "approved_by": "approval.by",
        "approved_digest": "approval.digest",
        "approved_asks": "approval.asks",
        "approved_preview": "approval.preview",
        "consent": "approval.consent",
        "was_undecided": "approval.was_undecided",
        "attempt": "attempts.latest",
        "deadline": "attempts.deadline",
        "first_sent_at": "attempts.first_sent_at",
        "failures": "attempts.failures",
        "error": "attempts.error",
        "not_before": "attempts.not_before",
        "possible_arrivals": "attempts.possible_arrivals",
        "doubts": "attempts.doubts",
        "doubted_attempt": "attempts.doubted",
        "late_success": "attempts.late_success",
        "presumed": "attempts.presumed",
        "shares": "attempts.shares",
        "unique": "attempts.unique",
        "looked_up_at": "lookups.last_at",
        "lookup_result_seq": "lookups.result_seq",
        "preview": "lookups.preview",
        "preview_is_fresh": "lookups.preview_is_fresh",
        "checks_seen": "lookups.checks_seen",
        "checks_passed": "lookups.checks_passed",
    },
    "runs.core.state.draft.Draft": {"acts": "audit_lines"},
    "runs.core.state.run_state.State": {
        "started_by": "setup.started_by",
        "is_dry_run": "setup.is_dry_run",
        "has_model": "setup.has_model",
        "is_external": "setup.is_external",
        "agent_version": "setup.agent_version",
        "prompt": "setup.prompt",
        "budget": "account.budget",
        "spent": "account.spent",
        "lent": "account.lent",
        "spent_below": "account.spent_below",
        "model_call": "conversation.model_call",
        "context_seq": "conversation.context_seq",
        "overflowed": "conversation.overflowed",
        "has_summary": "conversation.has_summary",
        "has_unread_message": "conversation.has_unread_message",
        "unread_event": "conversation.unread_event",
        "turn_went_wrong": "conversation.turn_went_wrong",
        "turn_bytes": "conversation.turn_bytes",
        "model_failure": "troubles.model_failure",
        "model_failures": "troubles.model_failures",
        "crashes": "troubles.crashes",
        "progress": "troubles.progress",
        "failed_checks": "troubles.failed_checks",
        "last_failed_check": "troubles.last_failed_check",
        "approval_expired": "troubles.approval_expired",
        "relayed": "caller.relayed",
        "last_relayed_step": "caller.last_relayed_step",
        "refusal": "caller.refusal",
        "heard_at": "caller.heard_at",
        "is_closed": "caller.is_closed",
        "above": "relations.above",
        "children_started": "relations.children_started",
        "has_origin": "relations.has_origin",
        "has_relatives": "relations.has_relatives",
    },
    "runs.doors.tool_kinds.base.Attempt": {"claim": "run"},
    "runs.execution.claimed_run.ClaimedRun": {"hold": "lease"},
    "runs.execution.context.RunContext": {"tip": "writer", "trajectory": "call_history"},
    "runs.execution.leases.Leaseholder": {"holds": "held"},
    "runs.execution.parent_child.LockedTree": {"tip": "writer"},
    "runs.journal.writer.JournalWriter": {"beside": "other_writes", "ancestors": "origins"},
    "runs.limits.pools.Pool": {"holds_a_run": "waiting_detail"},
    "runs.worker.process.RunWorker": {
        "sweep": "chores.sweep",
        "fire_triggers": "chores.fire_triggers",
    },
}


# Methods that are gone, and what they do today.
METHODS: dict[str, dict[str, Callable[..., Any]]] = {
    "runs.config.catalog.Catalog": {
        "agents_for": lambda self, actor: _viewer(actor, self).agents(),
        "hidden_from": lambda self, actor: _viewer(actor, self).hidden_agents,
        "pools_hidden_from": lambda self, actor: _hidden(self, actor, "pools"),
        "triggers_hidden_from": lambda self, actor: _hidden(self, actor, "triggers"),
    },
    "runs.worker.process.RunWorker": {
        "advance": lambda self, run_id: self.take_turn(lambda: self.leases.claim(run_id)),
    },
}

# Arguments that can still be passed by their old names, and the functions that take them.
KEYWORDS = {
    ("tip", "writer"): {
        "runs.actions.recheck_rules": "rejudge renew",
        "runs.execution.claimed_run": "ClaimedRun.__init__",
        "runs.execution.context": "RunContext.__init__",
        "runs.execution.fork_effects": "may_repeat",
        "runs.execution.parent_child": "cancel_items events_of wake_retries",
        "runs.execution.tree_calls": "guard",
        "runs.execution.upgrading": "move_to_current",
        "runs.flows.repair": "retry",
        "runs.journal.store": "append commit",
        "runs.launch.external_runs": "close follow_the_agent propose why_stopped",
    },
    ("claim", "run"): {
        "runs.doors.builtin_calls": "perform",
        "runs.doors.delegation": "delegate",
        "runs.doors.loading": "find_tools load_skill read_result",
        "runs.doors.model_calls": "compact terms_of",
        "runs.doors.results": "judge",
        "runs.doors.tool_calls": "attempts_for",
        "runs.doors.tool_kinds.base": "Attempt.__init__",
        "runs.flows.children": "ask_after_pilot bounds propose result_of",
        "runs.flows.nodes": "make",
    },
    ("said", "transcript"): {
        "runs.core.model.compaction": (
            "compact does_not_fit is_due room_for_summary summary_messages trim_for_summary"
        ),
        "runs.core.model.model_call": "messages_of reserve",
        "runs.doors.model_calls": "request_body",
    },
    ("hold", "lease"): {
        "runs.execution.claimed_run": "ClaimedRun.__init__",
        "runs.execution.leases": "Leaseholder.release",
    },
    ("door", "endpoint"): {"runs.launch.external_runs": "agent_for_endpoint run_of"},
    ("kind", "item"): {"console.templatetags.display": "kind_word"},
    ("halts", "listed"): {"runs.actions.halting": "as_seen_by"},
}


def install() -> None:
    """Make the old names importable."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _old_names_by_module() -> dict[str, dict[str, str]]:
    """Map each module of today to the old names that it answers to, and where they lead."""
    classes = (*ATTRIBUTES, *METHODS)
    found: dict[str, dict[str, str]] = {path.rpartition(".")[0]: {} for path in classes}
    found |= {module: {} for functions in KEYWORDS.values() for module in functions}
    # `from old_package import module` asks the new package for an attribute.
    in_moved_packages = {o: n for o, n in MODULES.items() if o.rpartition(".")[0] in MODULES}
    for old, new in (NAMES | in_moved_packages).items():
        module, _, name = old.rpartition(".")
        if new != f"{MODULES.get(module, module)}.{name}":
            found.setdefault(MODULES.get(module, module), {})[name] = new
    return found


_OLD_NAMES = _old_names_by_module()


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, _Alias())
        if name in _OLD_NAMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _warn(module.__name__, MODULES[module.__name__])
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


class _WithOldNames(SourceFileLoader):
    """Adds the old names after a module has run, so that mypy refuses them in our own code."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_old_name, self.name)
        for name, member in vars(module).items():
            for old, new in ATTRIBUTES.get(f"{self.name}.{name}", {}).items():
                setattr(member, old, property(partial(_old_attribute, name, old, new)))
            for old, method in METHODS.get(f"{self.name}.{name}", {}).items():
                setattr(member, old, property(partial(_old_method, name, old, method)))
        for (old, new), functions in KEYWORDS.items():
            for path in functions.get(self.name, "").split():
                owner_name, _, name = path.rpartition(".")
                owner = vars(module)[owner_name] if owner_name else module
                setattr(owner, name, _with_old_keyword(getattr(owner, name), old, new))


def _old_name(module: str, name: str) -> Any:
    if not (new := _OLD_NAMES[module].get(name)):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    _warn(name, new)
    return resolve_name(new)


def _old_attribute(owner: str, old: str, new: str, instance: object) -> Any:
    _warn(f"{owner}.{old}", f"{owner}.{new}")
    return attrgetter(new)(instance)


def _old_method(owner: str, old: str, method: Callable[..., Any], instance: object) -> Any:
    _warn(f"{owner}.{old}", "kept only for older programs")
    return partial(method, instance)


def _with_old_keyword(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    @wraps(function)
    def either(*args: Any, **keywords: Any) -> Any:
        if old in keywords and new not in keywords:
            _warn(f"argument `{old}` of {function.__qualname__}", f"`{new}`")
            keywords[new] = keywords.pop(old)
        return function(*args, **keywords)

    return either


def _hidden(catalog: Any, actor: object, section: str) -> list[str]:
    hidden = _viewer(actor, catalog).hidden(section)
    return [name for name in getattr(catalog.document, section) if name in hidden]


def _viewer(actor: object, catalog: object) -> Any:
    return resolve_name("runs.visibility.Viewer")(actor, catalog)


def _warn(old: str, new: str) -> None:
    message = f"Loopwarden's {old} is now {new}."
    warnings.warn(message, DeprecationWarning, stacklevel=3)


def _wait_for(coroutine: str, *arguments: Any) -> None:
    resolve_name("runs.system.event_loop.start")(resolve_name(coroutine)(*arguments)).result()


def _drive(claim: object, reason_to_yield: object) -> None:
    _wait_for("runs.worker.loop.advance", claim, reason_to_yield)


def _ask(claim: object) -> None:
    _wait_for("runs.doors.model_calls.ask_model", claim)


def _send(claim: object, calls: object) -> None:
    _wait_for("runs.doors.tool_calls.send_calls", claim, calls)


def _recover(claim: object, call: object) -> None:
    if resolve_name("runs.doors.recovery.may_resend")(claim, call):
        _send(claim, [call])
    else:
        resolve_name("runs.doors.recovery.find_out")(claim, call)


def _has_room(agent: str, limit: int) -> bool:
    return bool(resolve_name("runs.journal.scheduling.room")(agent, limit) > 0)


def _in_order(*, has_thread: bool, last_served: object) -> Any:
    scheduling = import_module("runs.journal.scheduling")
    return scheduling.claimable(scheduling.heads(), has_thread, last_served)


def _is_binary(body: str) -> bool:
    return not resolve_name("runs.core.values.decoding.is_plain")(body)


def _reasons_against(items: list[Any], actor: object) -> list[str]:
    return [why for _, why in resolve_name("console.pages.inbox.together.judged")(items, actor)]
