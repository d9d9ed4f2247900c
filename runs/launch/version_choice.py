"""Which version of its agent a new run gets: the live one, or the draft that is rolling out."""

from typing import Any

from runs.config.catalog import Catalog, Version
from runs.core.json_schema import schemas
from runs.core.values import jsontext
from runs.models import Run


def for_a_run(
    config: Catalog, name: str, task: Any, key: str, *, is_dry: bool, follows: Run | None = None
) -> Version:
    """Return the version for a new run. The same `key` always gets the same one.

    A conversation stays on its version, unless that is a draft whose rollout has ended.
    """
    live, draft = config.live[name], config.drafts.get(name)
    if not draft:
        return live
    if follows:
        is_chosen = follows.version == draft.number and (is_dry or draft.percent > 0)
    else:
        # A larger share only adds keys, so that none goes back to the live version.
        lot = int(jsontext.digest(f"{name} {draft.number} {key}")[:8], 16) % 100
        is_chosen = not is_dry and lot < draft.percent
    # A task that only the live version takes must not be lost to the draw.
    is_usable = is_chosen and not schemas.problem(draft.agent.input_schema or {}, task)
    return draft if is_usable else live
