"""The ASGI application. It routes to the sockets, the endpoints, or Django for all the rest."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.urls import path, re_path

from console.endpoints import agui, claude_code, long_polls, mcp, model_proxy
from console.live.consumers import FeedConsumer, NoSuchSocket, RunConsumer

sockets = [
    path("ws/runs/<run_id>", RunConsumer.as_asgi()),
    path("ws/feed", FeedConsumer.as_asgi()),
    re_path("", NoSuchSocket.as_asgi()),
]
endpoint_routes = [
    path("agui/<agent>", agui.Conversation.as_asgi()),
    path("mcp/<agent>", mcp.Tools.as_asgi()),
    path("gateway/<agent>/v1/messages", model_proxy.ModelCall.as_asgi()),
    path("gateway/<agent>/v1/messages/count_tokens", model_proxy.Counting.as_asgi()),
    path("gateway/<agent>/v1/chat/completions", model_proxy.ModelCall.as_asgi()),
    path("gateway/<agent>/v1/responses", model_proxy.ModelCall.as_asgi()),
    path("gateway/<agent>/v1/models", model_proxy.Models.as_asgi()),
    path("gateway/<agent>/hooks/claude-code", claude_code.Hook.as_asgi()),
]
_pages, _endpoints = long_polls.after_waiting(get_asgi_application()), URLRouter(endpoint_routes)


async def _http(scope: Any, receive: Any, send: Any) -> None:
    is_an_endpoint = any(
        route.pattern.match(scope["path"].removeprefix("/")) for route in endpoint_routes
    )
    await (_endpoints if is_an_endpoint else _pages)(scope, receive, send)


application = ProtocolTypeRouter({"http": _http, "websocket": CookieMiddleware(URLRouter(sockets))})
