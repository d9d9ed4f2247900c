from django.contrib.auth import login
from django.contrib.auth.forms import SetPasswordForm
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from console import errors
from console.accounts import links


@require_http_methods(["GET", "HEAD", "POST"])
@transaction.atomic
def welcome(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    """Opening the link changes nothing, because mail and chat programs open links too."""
    user = links.user_of(user_id, token)
    if user is None:
        message = (
            "This link was already used, or is more than three days old. Sign in, or ask an admin "
            "for a new one: `loopwarden adduser NAME --role ROLE` prints it."
        )
        return errors.respond(request, 404, "invalid_link", message)
    form = SetPasswordForm(user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        login(request, form.save())
        return redirect("/")
    return render(request, "account/welcome.html", {"form": form, "name": user.username})
