"""The sections of the configuration, as the settings pages present them."""

from collections.abc import Callable
from dataclasses import dataclass

from django.urls import reverse

from approvals.errors import NotFound
from console.pages.settings import (
    agent_forms,
    mail_forms,
    model_forms,
    model_servers,
    notification_forms,
    rule_forms,
    sign_in_forms,
    tool_forms,
    trigger_forms,
    workspace_forms,
)
from console.pages.settings.forms import Form
from runs.config.catalog import Catalog
from runs.config.server import CONNECT
from runs.config.versions import NOUNS, Data


@dataclass(frozen=True)
class Section:
    """One section of the configuration, with its texts and the function that builds its form."""

    key: str
    title: str
    purpose: str
    form: Callable[[Catalog, str], Form]
    # The kinds of definition, each with the label of its button. `kind_of` tells a stored one's.
    kinds: dict[str, str]
    kind_of: Callable[[Data], str] = lambda data: ""

    @property
    def noun(self) -> str:
        return NOUNS[self.key]


def _first_key(*keys: str) -> Callable[[Data], str]:
    """Return a `kind_of` that gives the first of these keys that a definition sets."""
    return lambda data: next(key for key in keys if data.get(key) is not None)


def _kind_of_server(data: Data) -> str:
    return CONNECT if data.get("oauth") == CONNECT else _first_key("url", "command", "python")(data)


_ALL = (
    Section(
        "agents",
        "Agents",
        "An agent is a model with instructions, tools and a budget.",
        agent_forms.agent,
        {"": "New agent"},
    ),
    Section(
        "flows",
        "Flows",
        "Fixed steps that join tools, agents and people, or do one job for many items.",
        lambda config, kind: Form([]),
        {"steps": "Steps", "rows": "Batch of rows", "files": "Batch of files"},
    ),
    Section(
        "models",
        "Models",
        "Claude, GPT, Gemini, or any server that speaks Anthropic's or OpenAI's protocols.",
        model_forms.model,
        {kind: server.title for kind, server in model_servers.MODEL_SERVERS.items()},
        model_servers.kind_of,
    ),
    Section(
        "tools",
        "Tools",
        "What agents can do. A read runs by itself, and anything else asks first.",
        tool_forms.tool,
        tool_forms.KINDS,
        tool_forms.kind_of,
    ),
    Section(
        "servers",
        "Servers",
        "MCP servers and your own Python functions. Only the tools that you choose are enabled.",
        tool_forms.server,
        {
            "url": "MCP over HTTP",
            "connect": "MCP with a sign-in",
            "command": "MCP program",
            "python": "Python functions",
        },
        _kind_of_server,
    ),
    Section(
        "workspaces",
        "Workspaces",
        "A shell and files for each run, in a sandbox. Work leaves only by an approved push.",
        workspace_forms.workspace,
        workspace_forms.KINDS,
        workspace_forms.kind_of,
    ),
    Section(
        "mailboxes",
        "Mailboxes",
        "Mail that starts runs, and that agents send, answer and wait for.",
        mail_forms.mailbox,
        {"": "New mailbox"},
    ),
    Section(
        "memories",
        "Memories",
        "Notes that outlast a run. Agents propose them, and people approve and correct them.",
        mail_forms.memory,
        {"": "New memory"},
    ),
    Section(
        "skills",
        "Skills",
        "Instructions that an agent loads when it needs them.",
        agent_forms.skill,
        {"": "New skill"},
    ),
    Section(
        "rules",
        "Rules",
        "Which calls run by themselves, which need whom, and which never run.",
        rule_forms.rule,
        {"": "New rule"},
    ),
    Section(
        "pools",
        "Budgets and pools",
        "A budget bounds one run. A pool bounds many, for an hour, a day or a month.",
        rule_forms.pool,
        {"cost": "Model spend", "count": "Number of calls", "sum": "Sum of an argument"},
        _first_key("cost", "count", "sum"),
    ),
    Section(
        "triggers",
        "Triggers",
        "What starts runs without a person: the clock, a webhook, a poll, or a mail.",
        trigger_forms.trigger,
        {"cron": "Schedule", "secret": "Webhook", "poll": "Poll", "mailbox": "Mail"},
        _first_key("cron", "secret", "poll", "mailbox"),
    ),
    Section(
        "notifications",
        "Notifications",
        "Who hears that a person is needed, or that a run has failed.",
        notification_forms.notification,
        {"url": "Chat or mail", "slack": "Slack, with buttons", "webhook": "Signed webhook"},
        _first_key("url", "webhook", "slack"),
    ),
    Section(
        "identity_providers",
        "Sign-in",
        "Single sign-on with OpenID Connect.",
        sign_in_forms.identity_provider,
        {"": "New identity provider"},
    ),
    Section("roles", "Sign-in", "", sign_in_forms.role, {}),
)
SECTIONS = {section.key: section for section in _ALL}


def named(key: str) -> Section:
    """Return the section with this key. Raises `NotFound` if there is none."""
    if key not in SECTIONS:
        raise NotFound("not_found", "There is nothing at this address.")
    return SECTIONS[key]


def places() -> list[tuple[str, str, str]]:
    """Return the key, the title and the URL of each page in the settings' menu."""
    listed = {s.key: (s.title, reverse("definitions", args=[s.key])) for s in _ALL if s.kinds}
    sign_in = listed.pop("identity_providers")
    menu = {
        "guide": ("Get started", reverse("guide")),
        **listed,
        "secrets": ("Secrets", reverse("secrets")),
        "users": ("Users and tokens", reverse("users")),
        "identity_providers": sign_in,
        "transfer": ("Import and export", reverse("transfer")),
        "system": ("System", reverse("system")),
    }
    return [(key, *place) for key, place in menu.items()]
