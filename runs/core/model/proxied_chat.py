"""What an outside caller may ask of OpenAI's Chat Completions."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from runs.core.model.proxied_requests import Abilities, ProxiedRequest, field_of, listed

# The fields and the tiers that OpenAI's two protocols share.
OPENAI_FIELDS = (
    *("tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "top_logprobs"),
    *("stream_options", "store", "metadata", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
USUAL_TIERS = ("auto", "default", "flex")
# Audio is not among them, because its tokens have prices of their own.
_TEXTS, _FILES = ("text", "refusal"), ("image_url", "file")


class ChatRequest(ProxiedRequest):
    api = "chat"
    reply_tokens_keys = ("max_completion_tokens", "max_tokens")
    free_fields = (
        *OPENAI_FIELDS,
        *("messages", "response_format", "reasoning_effort", "verbosity", "stop", "seed"),
        *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs"),
        # Sampling on vLLM and llama.cpp.
        *("top_k", "min_p", "repetition_penalty", "repeat_penalty", "chat_template_kwargs"),
    )
    free_values = MappingProxyType(
        {"n": (1,), "modalities": (["text"],), "service_tier": USUAL_TIERS}
    )

    @staticmethod
    def lacking(body: dict[str, Any], *, is_counting: bool) -> str | None:
        # Only calls of functions in `tools` can be read from a reply, and so recorded.
        has_custom = any(field_of(tool, "type") == "custom" for tool in listed(body.get("tools")))
        if has_custom or "functions" in body:
            return "tools: a tool of the type `function`, and no other kind,"
        return None if isinstance(body.get("messages"), list) else "messages: a list"

    @staticmethod
    def unpriced_parts(body: dict[str, Any]) -> Iterator[str]:
        for tool in listed(body.get("tools")):
            if (kind := field_of(tool, "type")) != "function":
                yield f"tools.{kind}"
        if any(field_of(message, "audio") for message in body["messages"]):
            yield "messages.audio"
        for part in (parts := _parts_in(body)):
            if (kind := part.get("type")) not in (*_TEXTS, *_FILES):
                yield f"messages.{kind}"
        yield from long_caches(body, parts)

    @staticmethod
    def holds_files(body: dict[str, Any]) -> bool:
        return any(part["type"] in _FILES for part in _parts_in(body))

    def to_send(self, max_tokens: int, model: Abilities) -> dict[str, Any]:
        """Also ask for the usage, without which the call would be charged its reservation."""
        options = self.body.get("stream_options", {}) | {"include_usage": True}
        return super().to_send(max_tokens, model) | {"stream_options": options}


def long_caches(body: dict[str, Any], parts: list[dict[str, Any]]) -> Iterator[str]:
    """Name each request for a cache that lives longer than the one that a model's price is for."""
    for holder, key in (
        (body, "prompt_cache_options"),
        *((part, "prompt_cache_breakpoint") for part in parts),
    ):
        if (lifetime := field_of(holder, key, "ttl")) not in (None, "30m"):
            yield f"{key}.ttl={lifetime}"


def _parts_in(body: dict[str, Any]) -> list[dict[str, Any]]:
    contents = (listed(field_of(message, "content")) for message in body["messages"])
    return [part for content in contents for part in content if isinstance(part, dict)]
