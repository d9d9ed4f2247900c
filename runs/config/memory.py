"""The schema of a definition under `memories`."""

from typing import Annotated

from pydantic import Field

from runs.config.fields import Count, Strict, Text, cel


class MemoryConfig(Strict):
    # Without it, each agent has one scope, which has the agent's name.
    scope: Annotated[Text, cel("input")] | None = None
    description: Text | None = None
    # How much of its scope's notes a run starts with.
    max_bytes: Annotated[Count, Field(le=200_000)] = 8000
