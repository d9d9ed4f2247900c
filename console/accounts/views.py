"""The pages for signing in and for a person's own account. Most are django-allauth's views."""

from functools import wraps
from typing import Any

import requests
from allauth.account import views as account
from allauth.account.forms import ResetPasswordKeyForm
from allauth.account.utils import perform_login
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as recovery_codes
from allauth.mfa.totp import views as totp
from allauth.socialaccount.providers.openid_connect import views as openid
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from approvals.actors import Actor, Permission
from console.accounts import adapter, links, oidc, slack_accounts, tokens
from console.accounts.page_access import READ, WRITE, View, done, own_account, page, posted, public
from console.http import errors
from console.models import User
from runs.config import catalog


@require_http_methods(["GET", "HEAD", "POST"])
@transaction.atomic
def welcome(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    """Let the holder of a one-time link set a password, and then sign them in.

    Only the POST uses the link up, because mail and chat programs open links too.
    """
    user = links.user_of(user_id, token)
    if user is None:
        message = (
            "This link was already used, was replaced by a newer one, or is more than three days "
            "old. Sign in, or ask an admin for a new one."
        )
        return errors.respond(request, 404, "invalid_link", message)
    form = ResetPasswordKeyForm(request.POST if request.method == "POST" else None, user=user)
    if form.is_valid():
        form.save()
        adapter.Adapter(request).unlock(user)
        # Sign in through allauth, so that a link is no way round an authenticator.
        response: HttpResponse = perform_login(request, user, redirect_url="/")
        return response
    return render(request, "account/welcome.html", {"form": form, "name": user.username})


class Login(account.LoginView):  # type: ignore[misc]
    def get_context_data(self, **kwargs: Any) -> Any:
        return super().get_context_data(**kwargs) | {"providers": oidc.providers()}


@page(None)
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the signed-in person's own account."""
    user = User.objects.get(username=actor.name)
    context = {
        "person": user,
        "has_totp": adapter.has_totp(user),
        "needs_totp": adapter.needs_totp(user),
        "has_slack": any(to.slack for to in catalog.current().document.notifications.values()),
        "slack": slack_accounts.linked_to(user),
    }
    return render(request, "account/overview.html", context)


@page(None, WRITE)
def token_create(request: HttpRequest, actor: Actor) -> HttpResponse:
    user = User.objects.get(username=actor.name)
    token = tokens.token_create(actor, user, posted(request, "name"))
    return render(request, "account/_shown_once.html", {"token": token})


@page(None, WRITE)
def token_revoke(request: HttpRequest, actor: Actor, token_id: int) -> HttpResponse:
    tokens.token_revoke(actor, token_id)
    return done()


@page(Permission.DECIDE, WRITE)
def slack_link(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "account/_slack_code.html", {"code": slack_accounts.code_create(actor)})


@page(None, WRITE)
def slack_unlink(request: HttpRequest, actor: Actor) -> HttpResponse:
    slack_accounts.account_unlink(actor)
    return HttpResponseClientRefresh()


def _through_provider(view: View) -> View:
    """Wrap a public view that calls an identity provider, to show an error page if that fails."""

    @require_http_methods(list(READ))
    @wraps(view)
    def guarded(request: HttpRequest, provider_id: str) -> Any:
        try:
            return view(request, provider_id)
        except (requests.RequestException, KeyError):
            return oidc.failed(request)

    return public(guarded)


def _with_a_password(view: View) -> View:
    """Wrap an account view that is only for users who have a password."""

    @wraps(view)
    def guarded(request: HttpRequest) -> Any:
        if isinstance(request.user, User) and not request.user.has_usable_password():
            return errors.respond(request, 404, "no_password", "This account has no password.")
        return view(request)

    return own_account(guarded)


urlpatterns = [
    path("login", public(Login.as_view()), name="account_login"),
    path("login/code", public(mfa.authenticate), name="mfa_authenticate"),
    path(
        "login/<slug:provider_id>/start",
        _through_provider(openid.login),
        name="openid_connect_login",
    ),
    path(
        "login/<slug:provider_id>/callback",
        _through_provider(openid.callback),
        name="openid_connect_callback",
    ),
    path("logout", public(account.logout), name="account_logout"),
    path("welcome/<int:user_id>/<token>", public(welcome), name="welcome"),
    # allauth redirects to the name `mfa_index` when one of its forms is done.
    path("account", overview, name="mfa_index"),
    path(
        "account/password",
        _with_a_password(account.password_change),
        name="account_change_password",
    ),
    path(
        "account/confirm", _with_a_password(account.reauthenticate), name="account_reauthenticate"
    ),
    path("account/confirm/code", _with_a_password(mfa.reauthenticate), name="mfa_reauthenticate"),
    path("account/totp", _with_a_password(totp.activate_totp), name="mfa_activate_totp"),
    path("account/totp/remove", _with_a_password(totp.deactivate_totp), name="mfa_deactivate_totp"),
    path(
        "account/totp/codes",
        _with_a_password(recovery_codes.view_recovery_codes),
        name="mfa_view_recovery_codes",
    ),
    path("account/slack", slack_link, name="slack_link"),
    path("account/slack/unlink", slack_unlink, name="slack_unlink"),
    path("account/tokens", token_create, name="token_create"),
    path("account/tokens/<int:token_id>/revoke", token_revoke, name="token_revoke"),
]
