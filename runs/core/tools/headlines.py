"""Plain words for a tool and its arguments, where nobody has written any."""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

from runs.core.cel.expressions import as_text
from runs.core.json_schema import schemas
from runs.core.values import jsontext
from runs.core.values.sentences import shorten

MOST_NAMED, LONGEST_VALUE, LONGEST = 3, 48, 160
_WORD_STARTS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_INITIALS = {
    "api",
    "bic",
    "iban",
    "id",
    "ip",
    "pdf",
    "sku",
    "sms",
    "sql",
    "uri",
    "url",
    "uuid",
    "vat",
}


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """Turn `order_id` or `orderId` into "order ID"."""
    words = re.split(r"[\s_.-]+", _WORD_STARTS.sub(" ", name).lower().strip("_.- "))
    spelled = (
        word.upper()
        if word in _INITIALS
        else f"{word[:-1].upper()}s"
        if word.removesuffix("s") in _INITIALS
        else word
        for word in words
    )
    return " ".join(spelled) or name


def label_of(name: str, schema: dict[str, Any]) -> str:
    """Return an argument's title in its schema, or else its name as words."""
    title = schema.get("title")
    # Generated schemas have titles that only repeat the name, as in "Order Id".
    if isinstance(title, str) and title.strip() and words_of(title) != words_of(name):
        return shorten(title, 80)
    return _capitalized(words_of(name))


def of_call(tool: str, title: str | None, schema: dict[str, Any], arguments: dict[str, Any]) -> str:
    """Return a call's headline, such as "Cancel order: order ID W2378, reason “too late”"."""
    action = title or _capitalized(words_of(tool.partition("__")[2] or tool))
    declared = schema.get("properties", {})
    # In the schema's order, so that the model does not choose what the headline leaves out.
    given = [n for n in {**declared, **arguments} if arguments.get(n) not in (None, "", [], {})]
    parts = ((name, schemas.part_of(schema, declared.get(name))) for name in given)
    phrases = (
        _phrase(_in_a_sentence(label_of(name, part)), arguments[name])
        for name, part in parts
        if arguments[name] != part.get("default")
    )
    named = list(islice(filter(None, phrases), MOST_NAMED))
    sentence = f"{action}: {', '.join(named)}" if named else action
    return shorten(jsontext.clean_text(sentence), LONGEST)


def _phrase(label: str, value: Any) -> str:
    """Return a few words for one argument, or nothing if a few words cannot stand for it."""
    values = value if isinstance(value, list) else [value]
    if len(values) <= 2 and all(map(_is_brief, values)):
        return f"{label} {' and '.join(map(_in_brief, values))}"
    if not isinstance(value, list):
        return ""
    return (
        f"{len(value):,} {label}"
        if label.endswith("s") and value[1:]
        else f"{label} ({len(value):,})"
    )


def _is_brief(value: Any) -> bool:
    return not isinstance(value, dict | list) and "\n" not in str(value).strip()


def _in_brief(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = as_text(value)
    if len(text) > LONGEST_VALUE and " " not in text:
        # The end of a path or an address says as much as its start.
        return f"{text[: LONGEST_VALUE // 3]}…{text[-LONGEST_VALUE // 2 :]}"
    text = shorten(text, LONGEST_VALUE)
    return f"“{text}”" if " " in text or "," in text else text


def _capitalized(words: str) -> str:
    return words[:1].upper() + words[1:]


def _in_a_sentence(label: str) -> str:
    return label if label[:2].isupper() else label[:1].lower() + label[1:]
