"""The JSON API under /api/v1: its parser, its errors, and a module of routes for each resource.

The docstrings of routes and of schema classes are published in the OpenAPI document.
"""

from dataclasses import replace
from typing import Any

from django.core.exceptions import RequestDataTooBig, TooManyFilesSent
from django.http import HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationErrorContext
from ninja.parser import Parser
from ninja.renderers import JSONRenderer

from approvals.errors import Invalid, Refusal
from console.api import (
    calls,
    drafts,
    effects,
    evidence,
    files,
    halts,
    memories,
    requests,
    runs,
    workspaces,
)
from console.api.access import TokenAuth
from console.http import errors
from runs.config.problems import InvalidDocument, explain
from runs.core.values import jsontext


class StrictJson(Parser):
    """A parser that takes only a JSON object which the journal could store."""

    def parse_body(self, request: HttpRequest) -> Any:
        try:
            body = jsontext.loads(request.body.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise Invalid("invalid_json", "The body is not UTF-8 text.") from None
        except jsontext.UnusableJson as error:
            raise Invalid("invalid_json", f"The body {error}.") from None
        if not isinstance(body, dict):
            raise Invalid("invalid_json", "The body must be a JSON object.")
        return body


class ExactJson(JSONRenderer):
    """A renderer that writes decimal numbers with all their digits."""

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        encoder = self.encoder_class()
        return jsontext.dumps(data, spaced=True, ensure_ascii=True, default=encoder.default)


class Api(NinjaAPI):
    def validation_error_from_error_contexts(
        self, error_contexts: list[ValidationErrorContext[Any]]
    ) -> Any:
        """Describe an invalid request in the same words as an invalid configuration file."""
        problems = []
        for context in error_contexts:
            for problem in explain(context.pydantic_validation_error, context.model):
                if problem.path[:1] == ("body",):
                    problem = replace(problem, path=problem.path[1:] or ("The body",))
                problems.append(problem)
        return InvalidDocument(problems)


api = Api(
    title="Loopwarden",
    version="1",
    auth=TokenAuth(),
    parser=StrictJson(),
    renderer=ExactJson(),
    docs_url=None,
)
api.add_router("", runs.router)
api.add_router("", requests.router)
api.add_router("", calls.router)
api.add_router("", halts.router)
api.add_router("", files.router)
api.add_router("", workspaces.router)
api.add_router("", memories.router)
api.add_router("", effects.router)
api.add_router("", drafts.router)
api.add_router("", evidence.router)


@api.exception_handler(Exception)
def _any_error(request: HttpRequest, error: Exception) -> HttpResponse:
    # Ninja wraps whatever its parser raises.
    cause = error.__cause__ if isinstance(error, HttpError) and error.__cause__ else error
    if isinstance(cause, Refusal):
        return errors.refuse(request, cause)
    if isinstance(cause, RequestDataTooBig | TooManyFilesSent | MultiPartParserError):
        return errors.bad_request(request, cause)
    if isinstance(cause, AuthenticationError):
        message = "Send `Authorization: Bearer TOKEN` with a token from `loopwarden token NAME`."
        return errors.respond(request, 401, "unauthorized", message)
    if outage := errors.outage(cause):
        return errors.respond(request, 503, *outage)
    raise error


for _handled_by_ninja in (HttpError, AuthenticationError):
    api.add_exception_handler(_handled_by_ninja, _any_error)  # type: ignore[arg-type]
