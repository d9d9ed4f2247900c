"""What a model server's error means for a run, in the shapes and words that servers use."""

import re
from collections.abc import Callable
from typing import Any

from runs.core.format.reasons import Reason
from runs.core.model.replies import NoReply
from runs.core.values import jsontext
from runs.core.values.sentences import shorten

WORKSPACE_HEADER = "anthropic-workspace-id"

_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    # OpenAI's codes, and the names of Bedrock's exceptions.
    "rate_limit_exceeded": 429,
    "data_residency_mismatch": 400,
    "throttlingException": 429,
    "validationException": 400,
}
_OVERFLOW = re.compile(
    # Claude, and Bedrock.
    r"(prompt|input) (is )?too long|context (window|limit)"
    # vLLM, OpenRouter, Ollama, llama.cpp and LiteLLM.
    r"|context[ _](length|size)|max_model_len|maximum (model|prompt) length|ContextWindowExceeded"
    # Gemini, Copilot, Groq and Kimi, behind a proxy.
    r"|token count.{0,30} exceeds|reduce the length of the messages|exceeded model token limit",
    re.I,
)
# OpenAI's 429 for a request that is larger than a whole minute's limit, which no wait would cure.
_OVER_THE_RATE = re.compile(r"Request too large for .{0,200} tokens per min", re.I)
_OUT_OF_MONEY = re.compile(
    # Claude: the tier's limit, one that the customer set, and prepaid credit.
    r"spend(ing)?[ _]limit|reached your specified.{0,20} usage limit|credit balance is too low"
    # LiteLLM's budgets, and OpenAI's behind it. Gemini's "current quota" is only a rate limit.
    r"|budget has been exceeded|budget_exceeded|ExceededBudget|insufficient_quota"
    # OpenRouter.
    r"|key limit exceeded|insufficient (credits|balance)|token_limit_exceeded",
    re.I,
)
# Gemini says so with a 400.
_BAD_KEY = re.compile(r"API[ _]key (not valid|expired)|API_KEY_INVALID|pass a valid API key", re.I)
# The codes with which OpenAI and Azure refuse what is being said.
_AGAINST_POLICY = re.compile(r"content_filter|invalid_prompt|\w+_policy(_violation)?")
_MODERATED = re.compile(r"moderation|flagged|guardrail", re.I)
# Some servers go on to quote the request, whose words say nothing about the error.
_TELLING_CHARACTERS = 2000


def failure_of(
    status: int, body: Any, redact: Callable[[str], str], retry_after: float | None = None
) -> NoReply:
    """Classify an error. `status` is 200 for one that came inside a response."""
    error = _error_in(body)
    # Redact first: shortening could leave half of a secret behind.
    message = redact(jsontext.clean_text(_message_of(error)))
    said = f"It said: {shorten(message, 400).rstrip('.')}."
    codes = {key: value for key, value in error.items() if key != "message"}
    words = f"{message[:_TELLING_CHARACTERS]} {str(codes)[:_TELLING_CHARACTERS]}"
    if began := status == 200:
        status = _status_of(error)

    if status == 402 or _OUT_OF_MONEY.search(words):
        cause, detail = Reason.PROVIDER_BILLING, f"The model's provider wants payment first. {said}"
    # A proxy may pass an overflow on as its own 500, which no wait would cure.
    elif status == 413 or (status not in (401, 403, 404, 429) and _OVERFLOW.search(words)):
        cause, detail = Reason.CONTEXT_WINDOW, f"The conversation no longer fits the model. {said}"
        status = 400 if status >= 500 else status
    elif _OVER_THE_RATE.search(words):
        cause = Reason.CONTEXT_WINDOW
        detail = f"The conversation is larger than the account's rate limit. {said}"
    elif _AGAINST_POLICY.fullmatch(str(error.get("code"))):
        cause, detail = Reason.REFUSAL, f"The model's provider refused to go on. {said}"
    # Groq reports a call that its model wrote badly as the request's fault.
    elif error.get("code") == "tool_use_failed":
        detail = f"The model wrote a call that its server could not read. {said}"
        return NoReply(Reason.UNUSABLE_REPLY, detail, began=True, status=status)
    elif status in (408, 409, 429) or status >= 500:
        detail = f"The model is unavailable ({status}). {said}"
        return NoReply(Reason.MODEL_UNAVAILABLE, detail, True, began, retry_after, status=status)
    elif WORKSPACE_HEADER in words:
        fix = f"Give the model `headers: {{{WORKSPACE_HEADER}: ID}}`, with the id of a workspace"
        cause = Reason.REQUEST_REFUSED
        detail = f"The model's key needs a workspace. {said} {fix}, then resume this run."
    elif (
        status == 401 or _BAD_KEY.search(words) or (status == 403 and not _MODERATED.search(words))
    ):
        cause, detail = Reason.BAD_API_KEY, f"The model's provider refused the API key. {said}"
    elif error.get("code") == "unsupported_parameter" and error.get("param") == "max_tokens":
        fix = "Give the model `max_tokens_field: max_completion_tokens`, then resume this run."
        cause, detail = Reason.REQUEST_REFUSED, f"The model refuses `max_tokens`. {said} {fix}"
    elif status == 404:
        cause = Reason.UNKNOWN_MODEL
        detail = f"The model's server answered 404. {said} Check the model's `id` and `base_url`."
    else:
        cause, detail = Reason.REQUEST_REFUSED, f"The model's server refused the request. {said}"
    return NoReply(cause, detail, began=began, status=status)


def _error_in(body: Any) -> dict[str, Any]:
    """Unwrap the error, which may be an object or a text, under `error`, `detail` or neither."""
    # Gemini puts it in a list.
    body = body[0] if isinstance(body, list) and body else body
    for key in ("detail", "error"):
        if isinstance(body, dict) and body.get(key):
            body = body[key]
    return body if isinstance(body, dict) else {"message": body}


def _message_of(error: dict[str, Any]) -> str:
    # OpenRouter says only "Provider returned error", and keeps the reason in `metadata.raw`.
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return ": ".join(str(part) for part in (error.get("message"), raw) if part) or "nothing"


def _status_of(error: dict[str, Any]) -> int:
    if re.fullmatch(r"[45][0-9]{2}", code := str(error.get("code"))):
        return int(code)
    if code.startswith(("invalid_", "image_", "unsupported_")):
        return 400
    return _STATUS_OF_TYPE.get(str(error.get("type"))) or _STATUS_OF_TYPE.get(code, 500)
