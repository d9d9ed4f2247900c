"""Which of an agent's models may answer an outside caller, and what each is sent."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from approvals.errors import Forbidden, Invalid
from runs.adapters.models import messages_api, openai_api
from runs.config import catalog
from runs.config.model import ModelConfig
from runs.core.model.proxied_requests import Abilities, ProxiedRequest
from runs.core.model.replies import NoReply
from runs.core.state.run_state import Setup, State
from runs.core.values import jsontext
from runs.doors import model_calls
from runs.doors.model_protocols.common import with_extras
from runs.launch import external_runs
from runs.launch.external_runs import Caller
from runs.limits import breakers, halts
from runs.system import event_loop

# Where each `api` is served, below `/gateway/AGENT`.
PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}


@dataclass(frozen=True)
class Route:
    """One model to which a caller's requests can go."""

    config: catalog.Catalog
    model: ModelConfig
    endpoint: messages_api.Endpoint
    headers: dict[str, str]
    name: str = ""

    @property
    def service(self) -> str:
        return model_calls.service_of(self.endpoint)

    def fitted(self, request: ProxiedRequest, max_tokens: int) -> dict[str, Any]:
        """Return a caller's request as this model is sent it."""
        model = self.model
        abilities = Abilities(
            model.reply_tokens_key, model.takes_effort, model.thinks_adaptively or not model.limits
        )
        return with_extras(model, request.to_send(max_tokens, abilities)) | {"model": model.id}

    def wanted(self, request: ProxiedRequest) -> int:
        """Return the limit on the reply, before any budget has lowered it."""
        return min(request.asked_tokens or self.model.reply_tokens, self.model.most_reply_tokens)

    def bound(self, request: ProxiedRequest, counted: int | None) -> int:
        """Return an upper bound on the tokens of the prompt that this model is sent."""
        model = self.model
        extra = jsontext.size(model.extra_body) if model.extra_body else 0
        return request.bound(model.widest_window, counted) + extra

    def count(self, request: ProxiedRequest) -> Future[int | NoReply | None]:
        """Start asking the provider for the tokens of a request that has `counted_fields`."""
        fitted = self.fitted(request, self.model.most_reply_tokens)
        body = {key: fitted[key] for key in ("model", *request.counted_fields) if key in fitted}
        if request.api == "responses":
            return event_loop.start(openai_api.count_input(self.endpoint, body))
        return event_loop.start(
            messages_api.count_for_a_caller(self.endpoint, body, self.headers, self.config.redact)
        )


def routes(caller: Caller, headers: dict[str, str], api: str) -> Iterator[Route]:
    """Yield the agent's models that speak `api`, in order. There is at least one.

    Refuses under a halt, if none speaks it, or if the first has no usable key.
    """
    agent = external_runs.agent_for_endpoint(caller.actor, caller.agent, "gateway")
    config = catalog.current()
    setup = Setup(agent_version=config.digests["agents", caller.agent])
    if halted := halts.holding(config, State(agent=caller.agent, setup=setup), None):
        raise Forbidden("halted", halted.detail)
    models = config.document.models
    if not (names := [name for name in agent.models if models[name].api == api]):
        spoken = models[agent.model].api
        raise Invalid(
            "wrong_protocol",
            f"This agent's model has `api: {spoken}`, and Loopwarden does not translate. "
            f"Use POST /gateway/{caller.agent}{PATHS[spoken]}.",
        )
    for name in names:
        if not isinstance(endpoint := model_calls.endpoint_of(config, name), NoReply):
            yield Route(config, models[name], endpoint, headers, name)
        elif name == names[0]:
            raise Forbidden(endpoint.cause, "The model has no usable API key. Ask an admin.")


def route(caller: Caller, headers: dict[str, str], api: str = "messages") -> Route:
    """Return the model that counts a caller's tokens: the first that is not known to be down."""
    found = list(routes(caller, headers, api))
    return next((each for each in found if not breakers.is_open(each.service)), found[0])


def offered(caller: Caller) -> list[ModelConfig]:
    """Return the models that a caller usually gets: the agent's first for each `api`."""
    agent = external_runs.agent_for_endpoint(caller.actor, caller.agent, "gateway")
    first: dict[str, ModelConfig] = {}
    for model in map(catalog.current().document.models.__getitem__, agent.models):
        first.setdefault(model.api, model)
    return list(first.values())
