"""How each server of OpenAI's protocols checks a request, streams, counts and words its errors.

The Responses route takes only the wording of errors, the counts and `reports_usage` from these.
`overflow` and `out_of_money` are a status and a body, and `failure` is what follows the last good
chunk when generation fails. The habits of Ollama, vLLM and DeepSeek, and much of the errors'
wording, were not all checked against the sources that their classes name.
"""

import json
import re
import secrets

from tests.support.habits import unnamed
from tests.support.openai_api.checks import Refusal

_TYPES = {401: "invalid_request_error", 429: "requests"}
_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class OpenAi:
    """From its SDK and documentation. A reasoning model, which shows no thoughts on this route."""

    # The fields that limit a reply. Another of the two is ignored, unless `objection` refuses it.
    limit_fields = ("max_completion_tokens",)
    part_types = ("text", "image_url", "file")
    longest_call_id = 40
    # What it takes beyond OpenAI's fields: in a request, an assistant's message, and a call.
    request_fields = message_fields = call_fields = ()
    # The field of a delta, and of an assistant's message, that holds thoughts.
    thoughts_field = None
    caches = reports_usage = True
    reports_cache_writes = True
    reports_usage_unasked = counts_in_every_chunk = False
    sends_calls_whole = False
    # Whether the longest reply must fit in the window too.
    reserves_the_reply = False
    opening = ()

    def error(self, status, message, param=None, code=None):
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        code = code or _CODES.get(status)
        return {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def too_long(self, size, window):
        message = (
            f"Input tokens exceed the configured limit of {window} tokens. Your messages resulted "
            f"in {size} tokens. Please reduce the length of the messages."
        )
        return Refusal(message, "messages", "context_length_exceeded")

    def refusing(self, refusal):
        return refusal.status, self.error(
            refusal.status, refusal.message, refusal.param, refusal.code
        )

    @property
    def overflow(self):
        return self.refusing(self.too_long(9000, 8192))

    @property
    def out_of_money(self):
        message = "You exceeded your current quota, please check your plan and billing details."
        error = {"message": message, "param": None}
        return 429, {"error": error | dict.fromkeys(("type", "code"), "insufficient_quota")}

    @property
    def failure(self):
        return (unnamed(self.error(500, "The server had an error while processing your request.")),)

    def objection(self, body, issued):
        """Raises a `Refusal` for what only this server refuses. `issued` has its calls, by id."""
        if body.get("max_tokens") is not None:
            message = (
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead."
            )
            raise Refusal(message, "max_tokens", "unsupported_parameter")

    def first_delta(self):
        return {"role": "assistant", "content": "", "refusal": None}

    def thought(self, words):
        """The delta for a piece of thinking, or None."""
        return self.thoughts_field and {self.thoughts_field: words}

    def signed(self, signature):
        """The delta that ends some thinking, or None."""

    def call(self, call, position):
        """A call's first delta."""
        return call | {"index": position}

    def finish_reason(self, reason):
        return reason

    def usage(self, prompt, cached, written, reply, thought):
        details = {"cached_tokens": cached}
        details |= {"cache_write_tokens": written} if self.reports_cache_writes else {}
        return _totals(prompt, reply) | {
            "prompt_tokens_details": details,
            "completion_tokens_details": {"reasoning_tokens": thought},
        }


def _totals(prompt, reply):
    return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}


def _with_calls(messages):
    return [(n, message) for n, message in enumerate(messages) if message.get("tool_calls")]


def _replies(body, position, issued):
    """The replies that a message can be, unless its conversation has since been rewritten."""
    replies = issued.get(body["messages"][position]["tool_calls"][0]["id"], [])
    return [each for each in replies if each.before == body["messages"][:position]]


class Compatible(OpenAi):
    """What most other servers have in common."""

    limit_fields = ("max_tokens", "max_completion_tokens")
    part_types = ("text", "image_url")
    longest_call_id = 256
    reports_cache_writes = False

    def objection(self, body, issued):
        pass


class Gemini(Compatible):
    """From its documentation and its users' captures.

    A reply's first call has a signature that must come back. Calls come whole and without `index`,
    and end with `stop`. Every chunk has the usage so far, and only its total includes thinking.
    """

    call_fields = ("extra_content",)
    request_fields = ("extra_body",)
    sends_calls_whole = counts_in_every_chunk = True
    # Google documents these for calls that another model made.
    PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")

    def error(self, status, message, param=None, code=None):
        names = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        name = names.get(status, "UNAVAILABLE" if status >= 500 else "PERMISSION_DENIED")
        return [{"error": {"code": status, "message": message, "status": name}}]

    def too_long(self, size, window):
        return Refusal(
            f"The input token count ({size}) exceeds the maximum number of tokens allowed "
            f"({window})."
        )

    out_of_money = None
    failure = ()

    def objection(self, body, issued):
        for name in body.keys() & {"store", "metadata", "prompt_cache_key", "logit_bias"}:
            raise Refusal(
                f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            )
        messages = body["messages"]
        turn = max((n for n, each in enumerate(messages) if each["role"] == "user"), default=0)
        for position, message in _with_calls(messages):
            call = message["tool_calls"][0]
            sent = (call.get("extra_content") or {}).get("google", {}).get("thought_signature")
            if sent is None and position > turn:
                raise Refusal(
                    "Function call is missing a thought_signature in functionCall parts. "
                    f"Additional data, function call `default_api:{call['function']['name']}` , "
                    f"position {position}."
                )
            ours = [each.call.get("extra_content") for each in issued.get(call["id"], [])]
            if sent not in (None, *self.PLACEHOLDERS) and call["extra_content"] not in ours:
                raise Refusal("Corrupted thought signature.")

    def first_delta(self):
        return {"role": "assistant"}

    def call(self, call, position):
        signature = {"google": {"thought_signature": secrets.token_urlsafe(48)}}
        return call if position else call | {"extra_content": signature}

    def finish_reason(self, reason):
        return "stop" if reason == "tool_calls" else reason

    def usage(self, prompt, cached, written, reply, thought):
        details = {"prompt_tokens_details": {"cached_tokens": cached}} if cached else {}
        return _totals(prompt, reply) | {"completion_tokens": reply - thought} | details


class DeepSeek(Compatible):
    """From its documentation and its users' reports; Kimi is alike.

    Every message with calls needs its `reasoning_content` back, even an empty one.
    """

    limit_fields = ("max_tokens",)
    part_types = ("text",)
    request_fields = ("thinking",)
    thoughts_field = "reasoning_content"
    message_fields = (thoughts_field,)
    reserves_the_reply = True

    def too_long(self, size, window):
        return Refusal(
            f"This model's maximum context length is {window} tokens. However, you requested "
            f"{size} tokens. Please reduce the length of the messages or completion.",
            code="invalid_request_error",
        )

    @property
    def out_of_money(self):
        return 402, self.error(402, "Insufficient Balance", code="invalid_request_error")

    def objection(self, body, issued):
        for position, message in _with_calls(body["messages"]):
            sent = message.get("reasoning_content")
            ours = [each.thoughts for each in _replies(body, position, issued)]
            if sent is None or (any(ours) and sent not in ours):
                raise Refusal(
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )

    def first_delta(self):
        return {"role": "assistant", "content": None, "reasoning_content": ""}

    def usage(self, prompt, cached, written, reply, thought):
        split = {"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": prompt - cached}
        return super().usage(prompt, cached, written, reply, thought) | split


class OpenRouter(Compatible):
    """From its documentation, before a model that signs its thoughts. It always reports usage."""

    part_types = OpenAi.part_types
    request_fields = ("reasoning", "provider", "usage", "transforms", "models", "cache_control")
    thoughts_field = "reasoning"
    message_fields = ("reasoning", "reasoning_details")
    reports_usage_unasked = reports_cache_writes = reserves_the_reply = True
    opening = (b": OPENROUTER PROCESSING\n\n",) * 2
    out_of_money = 402, {"error": {"code": 402, "message": "Insufficient credits."}}
    failure = (
        unnamed(
            {
                "object": "chat.completion.chunk",
                "error": {"code": "server_error", "message": "Provider disconnected unexpectedly"},
                "choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "error"}],
            }
        ),
    )

    def error(self, status, message, param=None, code=None):
        return {"error": {"code": status, "message": message}}

    def too_long(self, size, window):
        return Refusal(
            f"This endpoint's maximum context length is {window} tokens. "
            f"However, you requested about {size} tokens."
        )

    def objection(self, body, issued):
        for position, message in _with_calls(body["messages"]):
            details = message.get("reasoning_details") or []
            sent = (
                "".join(each.get("text") or "" for each in details),
                [each["signature"] for each in details if each.get("signature")],
            )
            replies = _replies(body, position, issued)
            if sent not in ([(each.thoughts, each.signatures) for each in replies] or [("", [])]):
                raise Refusal(f"messages.{position}: Invalid `signature` in `thinking` block")

    def thought(self, words):
        return {"reasoning": words, "reasoning_details": [self._detail(text=words)]}

    def signed(self, signature):
        return {"reasoning": None, "reasoning_details": [self._detail(signature=signature)]}

    def _detail(self, **fields):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0} | fields


class Local(Compatible):
    """A server that puts each call's arguments into a chat template, and so must parse them."""

    out_of_money = None

    def objection(self, body, issued):
        for _, message in _with_calls(body["messages"]):
            for call in message["tool_calls"]:
                try:
                    dict(**json.loads(call["function"]["arguments"]))
                except (ValueError, TypeError):
                    raise Refusal("invalid tool call arguments") from None

    def usage(self, prompt, cached, written, reply, thought):
        return _totals(prompt, reply)


class Ollama(Local):
    """From its source. Calls come whole, it ignores `max_completion_tokens`, and fails silently."""

    limit_fields = ("max_tokens",)
    thoughts_field = "reasoning"
    message_fields = (thoughts_field,)
    sends_calls_whole = True
    caches = False
    failure = ()

    def too_long(self, size, window):
        return Refusal(
            "the prompt is longer than the context length currently available to the model"
        )


class Vllm(Local):
    """From its source. By default it does not say what was cached."""

    request_fields = ("top_k", "chat_template_kwargs")
    thoughts_field = "reasoning"
    message_fields = ("reasoning", "reasoning_content")
    caches = False
    reserves_the_reply = True

    def error(self, status, message, param=None, code=None):
        kind = "InternalServerError" if status >= 500 else "BadRequestError"
        return {"error": {"message": message, "type": kind, "param": param, "code": status}}

    def too_long(self, size, window):
        return Refusal(
            f"This model's maximum context length is {window} tokens. "
            f"However, your request has {size} input tokens."
        )


class LlamaCpp(Local):
    """From the program."""

    request_fields = ("top_k", "chat_template_kwargs", "cache_prompt")
    thoughts_field = "reasoning_content"
    message_fields = (thoughts_field,)

    def error(self, status, message, param=None, code=None):
        kind = code or ("server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"code": status, "message": message, "type": kind}}

    def too_long(self, size, window):
        message = (
            f"request ({size} tokens) exceeds the available context size ({window} tokens), "
            "try increasing it"
        )
        return Refusal(message, code="exceed_context_size_error")

    def objection(self, body, issued):
        super().objection(body, issued)
        patterns = re.findall(r'"pattern": "(.*?)"', json.dumps(body.get("tools")))
        if not all(each.startswith("^") and each.endswith("$") for each in patterns):
            raise Refusal(
                "JSON schema conversion failed: Pattern must start with '^' and end with '$'"
            )

    def first_delta(self):
        return {"role": "assistant", "content": None}

    def usage(self, prompt, cached, written, reply, thought):
        return _totals(prompt, reply) | {"prompt_tokens_details": {"cached_tokens": cached}}


class NoUsage(Compatible):
    """A server that takes `stream_options` and still reports no usage."""

    reports_usage = False


CHAT_SERVERS = [OpenAi(), Gemini(), DeepSeek(), OpenRouter(), Ollama(), Vllm(), LlamaCpp()]
