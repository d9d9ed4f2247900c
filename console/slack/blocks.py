"""Slack's blocks. Text is always `plain_text`, so that nothing in it is markup or a mention."""

from typing import Any

from console.readable.text import plain

Json = dict[str, Any]
LONGEST_TEXT = 3000


def words(text: str) -> Json:
    return {"type": "plain_text", "text": plain(text), "emoji": False}


def section(text: str) -> Json:
    """Without `expand`, Slack folds a long text away under "see more"."""
    return {"type": "section", "text": words(text), "expand": True}


def remark(text: str) -> Json:
    return {"type": "context", "elements": [words(text)]}


def button(action: str, label: str, **more: str) -> Json:
    return {"type": "button", "action_id": action, "text": words(label), **more}


def text_box(name: str, label: str, *, is_optional: bool = False, is_long: bool = True) -> Json:
    box = {"type": "plain_text_input", "action_id": name, "multiline": is_long}
    return _input(name, label, box, is_optional=is_optional)


def choice(name: str, label: str, options: list[str]) -> Json:
    """An optional choice of one. A single option is a tick."""
    listed = [{"text": words(each), "value": each} for each in options[:10]]
    kind = "checkboxes" if len(listed) == 1 else "radio_buttons"
    return _input(
        name, label, {"type": kind, "action_id": name, "options": listed}, is_optional=True
    )


def form(name: str, title: str, submit: str, about: str, blocks: list[Json]) -> Json:
    """`about` comes back with the form's answers."""
    view = {"type": "modal", "callback_id": name, "private_metadata": about, "blocks": blocks}
    return view | {"title": words(title), "submit": words(submit)}


def answer_in(view: Json, name: str) -> str:
    """Return what was typed or chosen in one input of a form."""
    given = view["state"]["values"].get(name, {}).get(name, {})
    chosen = given.get("selected_option") or next(iter(given.get("selected_options") or ()), given)
    return str(chosen.get("value") or "")


def _input(name: str, label: str, element: Json, *, is_optional: bool) -> Json:
    block = {"type": "input", "block_id": name, "label": words(label), "element": element}
    return block | {"optional": is_optional}
