from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.urls import path, re_path

from console.live.consumers import FeedConsumer, NoSuchSocket, RunConsumer

sockets = [
    path("ws/runs/<run_id>", RunConsumer.as_asgi()),
    path("ws/feed", FeedConsumer.as_asgi()),
    re_path("", NoSuchSocket.as_asgi()),
]
application = ProtocolTypeRouter(
    {"http": get_asgi_application(), "websocket": CookieMiddleware(URLRouter(sockets))}
)
