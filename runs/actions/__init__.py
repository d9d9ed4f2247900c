"""Everything that people and programs may do. This is Loopwarden's Python API.

Each function is synchronous. One that takes an `Actor` checks that actor's permission, and
raises a subclass of `Refusal` when it will not act. The pages, the REST API and the commands
call these same functions.
"""

from approvals.actors import Actor, Role
from approvals.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, TooBusy, TooLarge
from approvals.voting import Decision
from runs.access import activities_for, parsed_id, request_get, requests_for, run_get, runs_for
from runs.actions.afterwards import effects_review, effects_undo, undo_plan
from runs.actions.backtests import (
    NewBacktest,
    backtest_get,
    backtest_report,
    backtest_start,
    backtest_stop,
    set_add,
    set_delete,
)
from runs.actions.deciding import request_decide, request_revoke, run_reauthorize
from runs.actions.following import run_follow_up
from runs.actions.forking import run_fork
from runs.actions.halting import NewHalt, halt_create, halt_lift
from runs.actions.note_keeping import note_add, note_correct, note_delete, notes_for
from runs.actions.rolling_out import rollout_set
from runs.actions.steering import (
    call_override,
    node_retry,
    run_cancel,
    run_message,
    run_pause,
    run_resume,
    run_review,
    run_upgrade,
)
from runs.config.changes import (
    config_apply,
    config_export,
    definition_delete,
    definition_roll_back,
    definition_save,
    secret_delete,
    secret_set,
)
from runs.config.document import Document
from runs.config.document import parse as config_parse
from runs.config.drafts import RolloutLimits, draft_discard, draft_save, drafts_apply
from runs.config.fields import Limits
from runs.effects.listing import EffectFilter, effects_for
from runs.effects.sampling import sampling_set
from runs.launch.starting import NewRun, run_start

__all__ = [
    "Actor",
    "Conflict",
    "Decision",
    "Document",
    "EffectFilter",
    "Forbidden",
    "Invalid",
    "Limits",
    "NewBacktest",
    "NewHalt",
    "NewRun",
    "NotFound",
    "Refusal",
    "Role",
    "RolloutLimits",
    "TooBusy",
    "TooLarge",
    "activities_for",
    "backtest_get",
    "backtest_report",
    "backtest_start",
    "backtest_stop",
    "call_override",
    "config_apply",
    "config_export",
    "config_parse",
    "definition_delete",
    "definition_roll_back",
    "definition_save",
    "draft_discard",
    "draft_save",
    "drafts_apply",
    "effects_for",
    "effects_review",
    "effects_undo",
    "halt_create",
    "halt_lift",
    "node_retry",
    "note_add",
    "note_correct",
    "note_delete",
    "notes_for",
    "parsed_id",
    "request_decide",
    "request_get",
    "request_revoke",
    "requests_for",
    "rollout_set",
    "run_cancel",
    "run_follow_up",
    "run_fork",
    "run_get",
    "run_message",
    "run_pause",
    "run_reauthorize",
    "run_resume",
    "run_review",
    "run_start",
    "run_upgrade",
    "runs_for",
    "sampling_set",
    "secret_delete",
    "secret_set",
    "set_add",
    "set_delete",
    "undo_plan",
]
