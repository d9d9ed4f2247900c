"""Numbers that come as text, from a form or an address."""

from typing import Any

from django.http import HttpRequest
from pydantic import ValidationError

from console.pages.access import posted
from runs.config.fields import Limits
from runs.config.problems import InvalidDocument, explain
from runs.core.budget import DIMENSIONS


def limits_from(request: HttpRequest, prefix: str) -> Limits:
    values: dict[str, Any] = {}
    for dimension in DIMENSIONS:
        if text := posted(request, f"{prefix}_{dimension}", longest=30):
            values[dimension] = int(text) if text.removeprefix("-").isdecimal() else text
    try:
        return Limits.model_validate(values)
    except ValidationError as error:
        raise InvalidDocument(explain(error, Limits)) from None


def whole_or_zero(text: str) -> int:
    """Up to nine digits, so that it fits an integer column."""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0
