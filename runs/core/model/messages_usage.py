"""The usage of one Messages API call, from all the reports that a server makes of it."""

from typing import Any

from runs.core.format.budget import Usage

_ANYWHERE = (None, "", "global", "not_available")
_MOST_TOKENS = 10**9


class Meter:
    """The dearest usage that a server has reported for one call.

    Servers send zeros, estimates and repeats, early or late.
    """

    def __init__(self) -> None:
        self.reported = Usage()
        self._fields: dict[str, Any] = {}
        self._has_last_count = self._is_garbled = False

    def read(self, report: Any, *, is_last: bool, has_content: bool) -> None:
        """Take in one report. Its counts are totals so far, and what it leaves out still stands."""
        if not isinstance(report, dict):
            return
        self._fields |= {name: value for name, value in report.items() if value is not None}
        # Beside content, a zero stands for a count that the server does not have.
        if is_last and (written := report.get("output_tokens")) is not None:
            self._has_last_count |= bool(written) or not has_content
        # The tokens of a compaction on the server appear only under `iterations`.
        steps = self._fields.get("iterations")
        for parts in ([self._fields], steps) if isinstance(steps, list) else ([self._fields],):
            self.reported = self.reported.at_least(self._total_of(parts))

    @property
    def usage(self) -> Usage | None:
        """The call's usage, or None unless both the prompt and the whole reply were counted."""
        is_whole = self._has_last_count and self.reported.prompt and not self._is_garbled
        return self.reported if is_whole else None

    def as_json(self) -> dict[str, Any]:
        """Return the usage in the form of the Messages API."""
        counts = {
            "input_tokens": self.reported.input,
            "output_tokens": self.reported.output,
            "cache_read_input_tokens": self.reported.cache_read,
            "cache_creation_input_tokens": self.reported.cache_write,
        }
        return self._fields | counts

    def _total_of(self, parts: list[Any]) -> Usage:
        present = {name for part in parts if isinstance(part, dict) for name in part}

        def total(*path: str) -> int:
            return sum(self._count(part, path) for part in parts) if path[0] in present else 0

        hour = total("cache_creation", "ephemeral_1h_input_tokens")
        by_lifetime = hour + total("cache_creation", "ephemeral_5m_input_tokens")
        return Usage(
            input=total("input_tokens"),
            output=total("output_tokens"),
            cache_read=total("cache_read_input_tokens"),
            cache_write=max(total("cache_creation_input_tokens"), by_lifetime),
            cache_write_hour=hour,
            web_searches=total("server_tool_use", "web_search_requests"),
            is_regional=self._fields.get("inference_geo") not in _ANYWHERE,
            is_fast=self._fields.get("speed") == "fast",
        )

    def _count(self, value: Any, path: tuple[str, ...]) -> int:
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int and 0 <= value < _MOST_TOKENS:
            return value
        self._is_garbled |= value is not None
        return 0
