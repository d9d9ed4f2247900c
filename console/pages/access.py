"""Every page declares who may open it, and is handed that person as an `Actor`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_http_methods

from approvals.actors import Permission
from approvals.errors import Invalid, Refusal
from console import errors
from console.models import User
from runs.core import jsontext

View = Callable[..., HttpResponse]
READ, WRITE = ("GET", "HEAD"), ("POST",)
LONGEST_FIELD = 20_000


def page(permission: Permission | None, methods: tuple[str, ...] = READ) -> Callable[[View], View]:
    """With no permission, anyone who is signed in."""

    def decorate(view: View) -> View:
        @require_http_methods(list(methods))
        @wraps(view)
        def authorized(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not isinstance(request.user, User):
                if is_refresh(request):
                    return errors.respond(request, 401, "unauthorized", "You have been signed out.")
                return redirect_to_login(request.get_full_path())
            try:
                if permission:
                    request.user.actor.require(permission)
                return view(request, request.user.actor, **arguments)
            except Refusal as refusal:
                return errors.refuse(request, refusal)

        return authorized

    return decorate


def is_refresh(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


def done() -> HttpResponse:
    """The answer to an action: the page then refreshes itself."""
    return HttpResponse(status=204)


def posted(request: HttpRequest, name: str, longest: int = LONGEST_FIELD) -> str:
    text = request.POST.get(name, "").replace("\r\n", "\n").strip()
    if len(text) > longest:
        raise Invalid("too_long", f"The {name} is too long: the limit is {longest:,} characters.")
    try:
        jsontext.check(text)
    except jsontext.UnusableJson as error:
        raise Invalid("invalid", f"The {name} {error}.") from None
    return text
