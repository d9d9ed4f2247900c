from allauth.account import views as allauth
from django.urls import path

from console.accounts.views import welcome
from console.api import api
from console.pages import halts, inbox, new_run, notifications, rules, run, run_list, shell, tools

urlpatterns = [
    path("", shell.home, name="home"),
    path("shell", shell.fragment, name="shell"),
    path("login", allauth.login, name="account_login"),
    path("logout", allauth.logout, name="account_logout"),
    path("welcome/<int:user_id>/<token>", welcome),
    path("inbox", inbox.inbox, name="inbox"),
    path("inbox/<uuid:request_id>", inbox.inbox, name="request"),
    path("inbox/<uuid:request_id>/decision", inbox.request_decide, name="request_decide"),
    path("runs", run_list.run_list, name="runs"),
    path("runs/new", new_run.run_start, name="run_start"),
    path("runs/<uuid:run_id>", run.run_page, name="run"),
    path("runs/<uuid:run_id>/earlier", run.earlier, name="run_earlier"),
    path("runs/<uuid:run_id>/outputs/<slug:digest>", run.output, name="run_output"),
    path("runs/<uuid:run_id>/files/<slug:file_id>", run.file, name="run_file"),
    path("runs/<uuid:run_id>/cancel", run.run_cancel, name="run_cancel"),
    path("runs/<uuid:run_id>/resume", run.run_resume, name="run_resume"),
    path("runs/<uuid:run_id>/pause", run.run_pause, name="run_pause"),
    path("runs/<uuid:run_id>/upgrade", run.run_upgrade, name="run_upgrade"),
    path("runs/<uuid:run_id>/message", run.run_message, name="run_message"),
    path("runs/<uuid:run_id>/review", run.run_review, name="run_review"),
    path(
        "runs/<uuid:run_id>/calls/<slug:call_id>/override", run.call_override, name="call_override"
    ),
    path("halts", halts.halt_list, name="halts"),
    path("halts/new", halts.halt_create, name="halt_create"),
    path("halts/<uuid:halt_id>/lift", halts.halt_lift, name="halt_lift"),
    path("tools", tools.tool_list, name="tools"),
    path("tools/<int:pin_id>/accept", tools.change_accept, name="change_accept"),
    path("servers/<slug:server>/check", tools.server_recheck, name="server_recheck"),
    path("rules", rules.rule_list, name="rules"),
    path("notifications", notifications.destination_list, name="notifications"),
    path("api/v1/", api.urls),
]

handler400 = "console.errors.bad_request"
handler404 = "console.errors.not_found"
handler500 = "console.errors.server_error"
