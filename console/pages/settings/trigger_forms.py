"""The forms of schedules, webhooks and polls."""

from dataclasses import dataclass

from console.pages.settings import choices
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Choice,
    Code,
    Column,
    Credential,
    Input,
    Number,
    Tick,
    pairs,
)
from runs.config.catalog import Catalog

# Each sender's name, and how to set it up at the other end.
SENDERS = {
    "standard": (
        "Standard Webhooks or Svix",
        "Add the address as an endpoint, and copy its signing secret, which starts with whsec_.",
    ),
    "github": (
        "GitHub",
        "In the repository's Settings → Webhooks, enter the address as the Payload URL, with the "
        "same secret. Its ping is listed here, and starts no run.",
    ),
    "stripe": (
        "Stripe",
        "Add the address as a webhook endpoint, and copy that endpoint's signing secret, which "
        "starts with whsec_.",
    ),
    "slack": (
        "Slack",
        "Save this with the app's Signing Secret first. Then enter the address as the Request URL "
        "of its events, commands or interactivity.",
    ),
    "shopify": (
        "Shopify",
        "Subscribe the address to a topic. The secret is the app's client secret, or the one on "
        "the store's Webhooks page for a webhook that was made there.",
    ),
    "hmac": (
        "Any other HMAC sender",
        "Its documents name the header that has the signature. Hex and base64 both work.",
    ),
    "bearer": (
        "A bearer token",
        "Send Authorization: Bearer with the secret, or the secret alone in a header of your own.",
    ),
    "basic": (
        "A password in the address",
        "For Mailgun, SendGrid and the like. Put any name and the secret before the host, as in "
        "https://mail:SECRET@…",
    ),
}


@dataclass(frozen=True)
class _SenderChoice(Choice):
    """The choice of a webhook's sender, with a note on setting up each.

    The stylesheet shows only the chosen sender's note, and the inputs that go with that sender.
    """

    notes = tuple((auth, note) for auth, (_, note) in SENDERS.items())


def trigger(config: Catalog, kind: str) -> Form:
    """Return the form of a schedule ("cron"), a "poll", a "mailbox" or a webhook ("secret")."""
    agents = [(name, name) for name in config.runnable]
    agent = Choice("agent", "Agent", options=agents, is_required=True)
    if kind == "cron":
        missed = [("", "Run once for the latest"), ("skip", "Skip them")]
        overlap = [("", "Skip this tick"), ("allow", "Start another")]
        schedule = [
            Input("cron", "Schedule", "Minute, hour, day, month, weekday.", "0 2 * * *", True),
            Input("timezone", "Time zone", placeholder="UTC"),
            Code(
                "input",
                "Input of each run",
                "CEL over time. Plain text goes in quotes.",
                "'Review the open cases.'",
                True,
            ),
            Choice("missed", "If ticks were missed", options=missed),
            Choice("overlap", "If its last run is under way", options=overlap),
            Tick("continue", "Each run goes on with the conversation of the last"),
        ]
        return Form([Group("", [agent, *schedule, ENABLED])])
    if kind == "mailbox":
        return _mail(config, agent)
    event, over = ("item", "item") if kind == "poll" else ("body", "body and headers")
    each: list[Input] = [
        Code("when", "Only when", placeholder=f"{event}.status == 'open'"),
        Code(
            "input",
            "Input of the run",
            f"By default, the whole {event}.",
            f"{{'order': {event}.order}}",
        ),
        Code("dedupe", "Only once for each", placeholder=f"{event}.id", is_required=kind == "poll"),
        Code(
            "key",
            "Add to the open run of",
            "As outside data, instead of starting another.",
            f"{event}.order",
        ),
        Tick("continue", "If that run has ended, go on with its conversation"),
    ]
    source = _poll(config) if kind == "poll" else _webhook()
    return Form(
        [
            Group("", [agent, *source, ENABLED]),
            Group("For each event", each, note=f"CEL over {over}."),
            *([] if kind == "poll" else [_rarely_needed()]),
        ]
    )


def _mail(config: Catalog, agent: Input) -> Form:
    readable = [(name, name) for name, each in config.document.mailboxes.items() if each.imap]
    mailbox = Choice("mailbox", "Mailbox", options=readable, is_required=True)
    each: list[Input] = [
        Code(
            "when",
            "Only when",
            "For a thread's first mail.",
            "item.dmarc == 'pass'",
        ),
        Code("input", "Input of the run", "By default, the whole mail.", "item"),
        Tick("continue", "An answer to an ended run goes on with its conversation", default=True),
    ]
    note = "CEL over item, which has from, to, cc, subject, text, thread, files and authentication."
    return Form([Group("", [agent, mailbox, ENABLED]), Group("For each mail", each, note=note)])


def _webhook() -> list[Input]:
    ways = [(auth, name) for auth, (name, _) in SENDERS.items()]
    hashes = [("", "SHA-256"), ("sha1", "SHA-1"), ("sha384", "SHA-384"), ("sha512", "SHA-512")]
    return [
        _SenderChoice("auth", "Sender", options=ways, default="standard"),
        Credential("secret", "Secret", "The same as at the sender.", is_required=True),
        Input("header", "Header", "The one that holds the proof.", "X-Signature"),
        Choice("algorithm", "Hash", options=hashes, is_short=True),
        Input("prefix", "Prefix", "If any.", "sha256=", is_short=True),
        Input("timestamp_header", "Header with the time", "If it signs one.", "X-Timestamp"),
        Input("signs", "What is signed", "With a time, often {timestamp}.{body}", "{body}"),
    ]


def _rarely_needed() -> Group:
    when_busy = [
        ("", "Hold it, unless this sender retries"),
        ("hold", "Hold it"),
        ("refuse", "Tell the sender to retry"),
    ]
    inputs: list[Input] = [
        Choice("when_busy", "An event during a halt or a full queue", options=when_busy),
        Credential("previous_secret", "Previous secret", "Also accepted, while you change it."),
    ]
    return Group("Busy times, and changing the secret", inputs, is_folded=True)


def _poll(config: Catalog) -> list[Input]:
    name, value = (
        Column("name", "Its argument", "since"),
        Column("value", "From", "cursor", size="long"),
    )
    return [
        Choice("poll.tool", "Read with", options=choices.reads(config), is_required=True),
        pairs("poll.arguments", "Its arguments", "CEL over cursor.", "argument", name, value),
        Code("poll.items", "The items", "CEL over result.", "result"),
        Code(
            "poll.cursor", "The next cursor", "Optional. CEL over result and cursor.", "result.next"
        ),
        Input("poll.first_cursor", "First cursor", is_short=True),
        Number("poll.every_seconds", "Every, seconds", placeholder="60"),
    ]
