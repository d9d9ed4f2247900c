"""The model servers that the guide and the model's form offer, and what each starts with."""

from dataclasses import dataclass, field

from console.pages.settings.inputs import Data
from runs.config.known_models import KNOWN_MODELS


@dataclass(frozen=True)
class ModelServer:
    title: str
    # The name of the model that the guide makes.
    name: str
    start: Data = field(default_factory=dict)
    # How its keys begin, if it needs one.
    key_example: str = ""
    note: str = ""


FIRST_MODEL, FIRST_ID = "claude", "claude-sonnet-5-6"
MODEL_SERVERS = {
    "claude": ModelServer("Anthropic", FIRST_MODEL, {"id": FIRST_ID}, "sk-ant-…"),
    "openai": ModelServer("OpenAI", "gpt", {"api": "responses"}, "sk-…"),
    "gemini": ModelServer(
        "Gemini",
        "gemini",
        {"api": "chat", "base_url": "https://generativelanguage.googleapis.com/v1beta/openai"},
        "AIza…",
    ),
    "openrouter": ModelServer(
        "OpenRouter",
        "openrouter",
        {"api": "chat", "base_url": "https://openrouter.ai/api/v1"},
        "sk-or-…",
    ),
    "ollama": ModelServer(
        "Ollama",
        "ollama",
        {
            "api": "chat",
            "base_url": "http://127.0.0.1:11434/v1",
            "price": {"input": 0, "output": 0},
            "context_window": 16_384,
            "sees_files": False,
        },
        note="Start Ollama with OLLAMA_CONTEXT_LENGTH set to the window below, or more. "
        "Otherwise it may drop the beginning of a long conversation without saying so.",
    ),
    "cloud": ModelServer("A cloud", "cloud"),
    "other": ModelServer("Another server", "model", {"api": "chat"}),
}


def kind_of(data: Data) -> str:
    """Return the key in `MODEL_SERVERS` of the server that a stored model is on."""
    if data.get("provider"):
        return "cloud"
    url, api = data.get("base_url"), data.get("api", "messages")
    if api == "messages":
        return "claude" if not url or data["id"] in KNOWN_MODELS else "other"
    if not url:
        return "openai"
    kinds = (kind for kind, server in MODEL_SERVERS.items() if server.start.get("base_url") == url)
    return next(kinds, "other")
