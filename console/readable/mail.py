"""A mail that came in, with what people read first, and without its empty fields."""

from typing import Any

from runs.core.values import jsontext

_SHOWN = ("from", "subject", "text", "problem", "files", "reply_to", "to", "cc", "dmarc", "quoted")
_OTHERS = ("name", "date", "authentication", "automatic", "id", "thread")


def mail_in(value: Any) -> dict[str, Any] | None:
    """Return the mail in a run's input or an event's text, if no `input` has reshaped it."""
    if isinstance(value, str):
        value = jsontext.value_of(value.partition("\n")[0])
    if not (isinstance(value, dict) and value.keys() == {*_SHOWN, *_OTHERS}):
        return None
    shown = {key: value[key] for key in _SHOWN} | {"files": _names(value["files"])}
    shown["from"] = f"{value['name']} <{value['from']}>" if value["name"] else value["from"]
    shown["dmarc"] = value["authentication"] and value["dmarc"]
    return {
        key.replace("_", " ").capitalize(): ", ".join(map(str, part))
        if isinstance(part, list)
        else part
        for key, part in shown.items()
        if part
    }


def _names(files: Any) -> Any:
    is_listed = isinstance(files, list) and all(isinstance(each, dict) for each in files)
    return [each.get("name") for each in files] if is_listed else files
