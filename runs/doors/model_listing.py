"""Asking the server of a model that may not be saved yet which models it has. This is free."""

from dataclasses import replace

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from runs.adapters.models import listing
from runs.config import catalog
from runs.config.document import Document
from runs.config.model import ModelConfig
from runs.core.model.replies import NoReply
from runs.core.tools.http_requests import SECRET
from runs.core.values.redaction import Redactor
from runs.doors import model_calls
from runs.system import event_loop


def model_ids(actor: Actor, name: str, model: ModelConfig) -> list[str]:
    """Return the ids that the model's server lists. Raises `Invalid` with why it gave none.

    A stored secret is sent only to where the saved model `name` already sends it. Any other use
    of one must be saved first, and so leaves a version and a line in the audit log.
    """
    actor.require(Permission.CONFIGURE)
    config = catalog.current()
    saved = config.document.models.get(name)
    is_same_server = saved and (saved.base_url, saved.api) == (model.base_url, model.api)
    if _secrets_of(model) - (_secrets_of(saved) if saved and is_same_server else set()):
        message = "Save the model first: a stored secret is only sent to a saved address."
        raise Invalid("unsaved", message)
    trial = replace(config, document=Document.model_construct(None, models={name: model}))
    if isinstance(endpoint := model_calls.endpoint_of(trial, name), NoReply):
        raise Invalid("no_models", "Enter the API key first, as one line of ASCII text.")
    typed = Redactor([model.api_key or "", *(t for t in model.headers.values() if len(t) >= 12)])
    asking = listing.model_ids(endpoint, lambda text: typed(config.redact(text)))
    if isinstance(listed := event_loop.start(asking).result(), NoReply):
        raise Invalid("no_models", f"The server gave no list of models. {listed.detail}")
    return listed


def _secrets_of(model: ModelConfig) -> set[str]:
    texts = (model.api_key or "", *model.headers.values())
    return {found[0] for text in texts for found in SECRET.finditer(text)}
