from collections.abc import Callable

from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse

from console import errors
from runs.models import Worker

Handler = Callable[[HttpRequest], HttpResponse]
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; base-uri 'none'; object-src 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)


def health(get_response: Handler) -> Handler:
    """First of all, because load balancers ask under any host name."""

    def handle(request: HttpRequest) -> HttpResponse:
        if request.path != "/healthz":
            return get_response(request)
        try:
            status = "ok" if Worker.any_alive() else "no_worker"
        except Error:
            status = "no_database"
        response = JsonResponse({"status": status}, status=200 if status == "ok" else 503)
        # Or Django logs an error for every probe while a worker starts.
        response._has_been_logged = True  # type: ignore[attr-defined]
        return response

    return handle


def guard(get_response: Handler) -> Handler:
    def handle(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return errors.respond(request, 422, "invalid", "The address holds a NUL character.")
        response = get_response(request)
        if response.status_code == 405:
            allowed = response["Allow"]
            response = errors.respond(
                request, 405, "wrong_method", f"This address takes {allowed}."
            )
            response["Allow"] = allowed
        response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        response.setdefault("Cache-Control", "no-store")
        return response

    return handle
