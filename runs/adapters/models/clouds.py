"""Claude on Bedrock, Vertex and Foundry, and OpenAI on Azure.

The makers' SDKs address and sign each request. They do not send it, because they would not say
whether a call that failed had begun.
"""

import json
from functools import lru_cache
from typing import Any

import anthropic
import httpx2
from anthropic._models import FinalRequestOptions

from runs.adapters import http_clients
from runs.adapters.http_clients import SentOnce
from runs.adapters.models import streaming
from runs.adapters.models.endpoint import Endpoint
from runs.core.format.reasons import Reason
from runs.core.model.replies import NoReply
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.system import event_loop

# The SDKs move these from the body to the address, or add others beside them.
_ADDRESSING = ("model", "stream")
# How botocore and google-auth name their errors when a token's server is away.
_PASSING = ("TransportError", "ConnectionError", "TimeoutError", "CredentialRetrievalError")


async def open_messages(
    endpoint: Endpoint, body: SentOnce, headers: dict[str, str]
) -> httpx2.Response:
    """Send a request for a streamed message, and return its answer as server-sent events."""
    fields = await event_loop.aside(jsontext.parse, body.take(), size=body.size)
    addressing = {name: fields.pop(name) for name in _ADDRESSING}
    options = FinalRequestOptions.construct(
        method="post", url="/v1/messages", json_data=addressing, headers=headers
    )
    response = await _send(endpoint, options, fields)
    if endpoint.provider != "bedrock":
        return response
    from anthropic._cloud_clients.bedrock._stream_decoder import to_sse_response

    return to_sse_response(response)


async def count_messages(endpoint: Endpoint, body: dict[str, Any], headers: dict[str, str]) -> int:
    """Return the number of tokens in a prompt."""
    # The SDK writes this body itself, and takes no `Decimal`.
    plain = await event_loop.aside(lambda: json.loads(jsontext.dumps(body)))
    options = FinalRequestOptions.construct(
        method="post", url="/v1/messages/count_tokens", json_data=plain, headers=headers
    )
    answer = await streaming.read_json(_send(endpoint, options))
    return int(answer.get("input_tokens") or answer["inputTokens"])


async def open_azure(
    endpoint: Endpoint, path: str, body: SentOnce | None, headers: dict[str, str]
) -> httpx2.Response:
    """Send a request to OpenAI on Azure, and return its unread answer."""
    await _sdk_for(endpoint)
    from openai._models import FinalRequestOptions as Options

    content = body.take() if body else None
    options = Options.construct(
        method="post" if body else "get", url=path, content=content, headers=headers
    )
    return await _send(endpoint, options)


async def _send(
    endpoint: Endpoint, options: Any, rest: dict[str, Any] | None = None
) -> httpx2.Response:
    """Have the SDK sign a request, and send it. `rest` joins the body with every digit kept."""
    sdk = await _sdk_for(endpoint)
    try:
        options = await sdk._prepare_options(options)
        if rest is not None:
            options.content = await streaming.written_aside(options.json_data | rest)
            options.json_data = None
        await sdk._prepare_request(request := sdk._build_request(options))
    except Exception as error:
        raise streaming.NotSent(_why_not(endpoint, error)) from None
    client = http_clients.client_for(request.url, reuse_connections=True)
    return await streaming.send(client, request)


async def _sdk_for(endpoint: Endpoint) -> Any:
    names = endpoint.provider, endpoint.base_url, endpoint.region, endpoint.project
    try:
        # In a thread, because the first one imports for a second or more.
        return await event_loop.aside(_sdk, *names, endpoint.api_key or None)
    except Exception as error:
        raise streaming.NotSent(_why_not(endpoint, error)) from None


@lru_cache(maxsize=64)
def _sdk(provider: str, url: str | None, region: str, project: str, key: str | None) -> Any:
    usual: dict[str, Any] = {"max_retries": 0, "timeout": streaming.TIMEOUT}
    if provider == "azure":
        import openai

        return openai.AsyncAzureOpenAI(base_url=str(url), api_key=key, api_version="v1", **usual)
    usual |= {"base_url": url, "open_telemetry": False}
    if provider == "foundry":
        return anthropic.AsyncAnthropicFoundry(api_key=key, **usual)
    if provider == "vertex":
        return anthropic.AsyncAnthropicVertex(
            region=region, project_id=project, access_token=key, **usual
        )
    from anthropic._cloud_clients.bedrock._stream_decoder import get_response_stream_shape

    # Without botocore, a reply would be paid for before we found that it cannot be read.
    get_response_stream_shape()
    return anthropic.AsyncAnthropicBedrock(aws_region=region, api_key=key, **usual)


def _why_not(endpoint: Endpoint, error: Exception) -> NoReply:
    if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
        fix = f"Run `pip install '.[{endpoint.provider}]'` in Loopwarden's folder and environment"
        detail = f"The SDK for {endpoint.provider} is not installed. {fix}, then resume this run."
        return NoReply(Reason.NO_API_KEY, detail)
    said = shorten(jsontext.clean_text(str(error)), 300).rstrip(".")
    detail = f"No credentials for {endpoint.provider} could be had: {said}."
    if isinstance(error, OSError) or type(error).__name__.endswith(_PASSING):
        return NoReply(Reason.MODEL_UNREACHABLE, detail, transient=True)
    return NoReply(Reason.NO_API_KEY, f"{detail} Fix that, then resume this run.")
