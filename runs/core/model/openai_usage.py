"""Restating the usage of OpenAI's two protocols as the Messages API reports it."""

from typing import Any

_DEARER_TIERS = ("priority", "fast")
# OpenAI's names, then those of DeepSeek, LiteLLM and Alibaba.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")


def restated(holder: dict[str, Any], prompt: str, reply: str) -> dict[str, Any] | None:
    """Return the usage in a chunk or a response, with each token under one name only.

    `prompt` and `reply` start the names of the two counts, which differ between the protocols.
    """
    if not isinstance(usage := holder.get("usage"), dict):
        return None
    speed = {"speed": "fast"} if holder.get("service_tier") in _DEARER_TIERS else {}
    read, written = usage.get(f"{prompt}_tokens"), usage.get(f"{reply}_tokens")
    if not (type(read) is type(written) is int):
        return {"input_tokens": read, "output_tokens": written} | speed
    of_prompt, of_reply = (usage.get(f"{each}_tokens_details") for each in (prompt, reply))
    hits, stored = (
        max(_count(place, name) for place in (of_prompt, usage) for name in names)
        for names in (_CACHE_READS, _CACHE_WRITES)
    )
    # Some proxies count as the Messages API does, with the cache beside the prompt.
    if max(hits, stored) > read:
        read += hits + stored
    cached = min(hits, read - stored)
    # Gemini and xAI leave reasoning out of the reply's count, but not out of the total.
    reasoning, beyond = _count(of_reply, "reasoning_tokens"), _count(usage, "total_tokens") - read
    return speed | {
        "input_tokens": read - cached - stored,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": stored,
        "output_tokens": max(written + reasoning if reasoning > written else written, beyond),
    }


def _count(holder: Any, name: str) -> int:
    count = holder.get(name) if isinstance(holder, dict) else None
    return count if type(count) is int and count > 0 else 0
