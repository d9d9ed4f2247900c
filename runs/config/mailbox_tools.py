"""The tools that a mailbox yields. Nobody writes one by hand."""

from typing import Any, Literal

from runs.config.fields import STORED
from runs.config.mailbox import MailboxConfig
from runs.config.tool import Tool, object_of
from runs.core.conversation.builtin_tools import DEFINITIONS, SLEEP

Operation = Literal["send", "reply", "wait"]
MOST_RECIPIENTS = 50
_SENDING: dict[str, Any] = {"effect": "write", "files": ["files"], "timeout_seconds": 120}
_TEXT = {"type": "string", "pattern": r"\S", "maxLength": 200_000, "description": "Plain text."}
_FILES = {"type": "array", "items": {"type": "string"}, "maxItems": 20}
_PEOPLE = {
    "type": ["string", "array"],
    "items": {"type": "string", "maxLength": 400},
    "maxItems": MOST_RECIPIENTS,
    "maxLength": 400,
    "description": "One address, or a list of them.",
}


class MailTool(Tool):
    mailbox: str
    operation: Operation
    definition: MailboxConfig

    @property
    def service(self) -> str:
        return f"mailbox {self.mailbox}"

    @property
    def address_secrets(self) -> list[str]:
        return []

    @property
    def reads_input(self) -> bool:
        return False

    @property
    def only_waits(self) -> bool:
        return self.operation == "wait"


def tools_of(name: str, config: MailboxConfig) -> dict[str, MailTool]:
    """Return a mailbox's tools, by the names that models use."""
    can: dict[Operation, object] = {
        "send": config.smtp,
        "reply": config.smtp and config.imap,
        "wait": config.imap,
    }
    shared = {"mailbox": name, "definition": config}
    return {
        f"{name}__{each}": MailTool.model_validate(
            shared | {"operation": each} | _own(each, config), context=STORED
        )
        for each in can
        if can[each]
    }


def _own(operation: Operation, config: MailboxConfig) -> dict[str, Any]:
    match operation:
        case "send":
            subject = {"type": "string", "pattern": r"\S", "maxLength": 300}
            return _SENDING | {
                "description": f"Start a new mail thread, from {config.own_address}.",
                "input_schema": object_of(
                    {"to": _PEOPLE, "subject": subject, "text": _TEXT},
                    {"cc": _PEOPLE, "files": _FILES},
                ),
            }
        case "reply":
            optional = {
                "files": _FILES,
                "all": {"type": "boolean", "description": "Also to its other recipients."},
                "thread": {"type": "string", "description": "Only for a run with several."},
            }
            return _SENDING | {
                "description": "Answer the sender of the last mail that came in for this task, in "
                f"its thread, from {config.own_address}. Nothing is quoted.",
                "input_schema": object_of({"text": _TEXT}, optional),
            }
        case "wait":
            return {
                "description": "Wait, at no cost, until an answer to your mail comes in, or for "
                "at most this long. Later calls of this turn wait too.",
                "input_schema": DEFINITIONS[SLEEP]["input_schema"],
                "effect": "read",
            }
