"""Asking a model server which models it has."""

from runs.adapters.models import messages_api, openai_api, streaming
from runs.adapters.models.endpoint import Endpoint
from runs.core.format.reasons import Reason
from runs.core.model.replies import NoReply
from runs.core.values import jsontext

SECONDS = 15
MOST = 2000


async def model_ids(endpoint: Endpoint, redact: streaming.Redact = str) -> list[str] | NoReply:
    """Return the ids of the server's models, in its own order, or why it gave none."""
    if endpoint.provider:
        detail = "A cloud does not list what an account may call. Copy the id from its console."
        return NoReply(Reason.REQUEST_REFUSED, detail)

    async def ask() -> list[str]:
        listed = await streaming.read_json(
            messages_api.get(endpoint, "/v1/models?limit=1000")
            if endpoint.api == "messages"
            else openai_api.request(endpoint, "/models")
        )
        # Ollama has `null` for no models, and Gemini prefixes each id.
        models = listed if isinstance(listed, list) else listed["data"] or []
        ids = (each["id"].removeprefix("models/") for each in models[:MOST])
        return [redact(jsontext.clean_text(each)) for each in ids]

    return await streaming.guarded(endpoint, SECONDS, redact, ask())
