"""Every route that Django serves. The sockets and the ASGI endpoints are routed in `asgi`."""

from django.urls import path

from console.accounts import views as accounts
from console.api import api
from console.endpoints import metrics, webhook
from console.pages import audit, dashboard, halts, memory, shell
from console.pages.agents import agent_page, backtest_pages
from console.pages.effects import effect_list, undo
from console.pages.flows import batches, node
from console.pages.inbox import inbox_page, sources, suggestions, together
from console.pages.runs import new_run, run_list, run_page, steps, workspace_files
from console.pages.settings import urls as settings

XLSX = {"file_type": "xlsx"}

urlpatterns = [
    path("", shell.home, name="home"),
    path("shell", shell.fragment, name="shell"),
    *accounts.urlpatterns,
    path("inbox", inbox_page.inbox, name="inbox"),
    path("inbox/batch", together.requests_review, name="batch_review"),
    path("inbox/batch/decision", together.requests_decide, name="batch_decide"),
    path("inbox/batch/budget", together.items_reauthorize, name="items_reauthorize"),
    path("inbox/<uuid:request_id>", inbox_page.inbox, name="request"),
    path("inbox/<uuid:request_id>/decision", inbox_page.request_decide, name="request_decide"),
    path("inbox/<uuid:request_id>/revoke", inbox_page.request_revoke, name="request_revoke"),
    path("inbox/<uuid:request_id>/sources/<slug:key>/<int:number>", sources.place, name="source"),
    path("runs", run_list.run_list, name="runs"),
    path("runs.csv", run_list.run_export, name="run_export"),
    path("runs.xlsx", run_list.run_export, XLSX, name="run_export_xlsx"),
    path("runs/bulk", run_list.run_bulk, name="run_bulk"),
    path("runs/new", new_run.run_start, name="run_start"),
    path("runs/new/sheet", new_run.sheet_preview, name="sheet_preview"),
    path("runs/<uuid:run_id>", run_page.run_page, name="run"),
    path("runs/<uuid:run_id>/earlier", run_page.earlier, name="run_earlier"),
    path("runs/<uuid:run_id>/outputs/<slug:digest>", run_page.output, name="run_output"),
    path("runs/<uuid:run_id>/files/<slug:file_id>", run_page.file, name="run_file"),
    path(
        "runs/<uuid:run_id>/workspaces/<slug:name>",
        workspace_files.workspace_page,
        name="run_workspace",
    ),
    path("runs/<uuid:run_id>/cancel", run_page.run_cancel, name="run_cancel"),
    path("runs/<uuid:run_id>/resume", run_page.run_resume, name="run_resume"),
    path("runs/<uuid:run_id>/pause", run_page.run_pause, name="run_pause"),
    path("runs/<uuid:run_id>/upgrade", run_page.run_upgrade, name="run_upgrade"),
    path("runs/<uuid:run_id>/message", run_page.run_message, name="run_message"),
    path("runs/<uuid:run_id>/follow-up", run_page.run_follow_up, name="run_follow_up"),
    path("runs/<uuid:run_id>/review", run_page.run_review, name="run_review"),
    path(
        "runs/<uuid:run_id>/calls/<slug:call_id>/override",
        run_page.call_override,
        name="call_override",
    ),
    path("runs/<uuid:run_id>/steps/<int:step>", steps.step_page, name="run_step"),
    path("runs/<uuid:run_id>/steps/<int:step>/fork", steps.run_fork, name="run_fork"),
    path("runs/<uuid:run_id>/nodes/<slug:name>", node.node_page, name="run_node"),
    path(
        "runs/<uuid:run_id>/nodes/<slug:name>/approvals",
        batches.batch_approvals,
        name="batch_approvals",
    ),
    path(
        "runs/<uuid:run_id>/nodes/<slug:name>/results.csv",
        batches.batch_export,
        name="batch_export",
    ),
    path(
        "runs/<uuid:run_id>/nodes/<slug:name>/results.xlsx",
        node.batch_export_xlsx,
        name="batch_export_xlsx",
    ),
    path("runs/<uuid:run_id>/nodes/<slug:name>/retry", batches.node_retry, name="node_retry"),
    path("runs/<uuid:run_id>/evidence", steps.evidence_export, name="run_evidence"),
    path("hooks/<slug:name>", webhook.hook, name="hook"),
    path("metrics", metrics.metrics, name="metrics"),
    path("memory", memory.memory_page, name="memories"),
    path("memory/<slug:name>", memory.memory_page, name="memory"),
    path("memory/<slug:name>/add", memory.note_add, name="note_add"),
    path("memory/<slug:name>/<slug:note_id>/correct", memory.note_correct, name="note_correct"),
    path("memory/<slug:name>/<slug:note_id>/delete", memory.note_delete, name="note_delete"),
    path("effects", effect_list.effect_list, name="effects"),
    path("effects.csv", effect_list.effect_export, name="effect_export"),
    path("effects.xlsx", effect_list.effect_export, XLSX, name="effect_export_xlsx"),
    path("effects/review", effect_list.effects_review, name="effects_review"),
    path("effects/undo", undo.undo_page, name="undo"),
    path("effects/undo/approve", undo.effects_undo, name="effects_undo"),
    path("agents", agent_page.agent_list, name="agents"),
    path("agents/<slug:name>", agent_page.agent_page, name="agent"),
    path("agents/<slug:name>/rollout", agent_page.rollout_set, name="rollout_set"),
    path("agents/<slug:name>/discard", agent_page.draft_discard, name="draft_discard"),
    path("agents/<slug:name>/sampling", agent_page.sampling_set, name="sampling_set"),
    path("agents/<slug:name>/backtest", backtest_pages.backtest_form, name="backtest_form"),
    path("agents/<slug:name>/backtest/start", backtest_pages.backtest_start, name="backtest_start"),
    path("agents/<slug:name>/sets/delete", backtest_pages.set_delete, name="set_delete"),
    path("backtests/<uuid:backtest_id>", backtest_pages.backtest_page, name="backtest"),
    path("backtests/<uuid:backtest_id>/stop", backtest_pages.backtest_stop, name="backtest_stop"),
    path("halts", halts.halt_list, name="halts"),
    path("halts/new", halts.halt_create, name="halt_create"),
    path("halts/<uuid:halt_id>/lift", halts.halt_lift, name="halt_lift"),
    path("dashboard", dashboard.dashboard, name="dashboard"),
    path("dashboard.csv", dashboard.dashboard_export, name="dashboard_export"),
    path("dashboard.xlsx", dashboard.dashboard_export, XLSX, name="dashboard_export_xlsx"),
    path("audit", audit.audit_list, name="audit"),
    path("audit.csv", audit.audit_export, name="audit_export"),
    path("audit.xlsx", audit.audit_export, XLSX, name="audit_export_xlsx"),
    path("suggestions/<slug:agent>/<slug:tool>", suggestions.suggestion, name="rule_suggestion"),
    path("suggestions/<slug:agent>/<slug:tool>/accept", suggestions.accept, name="rule_accept"),
    *settings.urlpatterns,
    path("api/v1/", api.urls),
]

handler400 = "console.http.errors.bad_request"
handler403 = "console.http.errors.forbidden"
handler404 = "console.http.errors.not_found"
handler500 = "console.http.errors.server_error"
