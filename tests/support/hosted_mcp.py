"""The MCP SDK's own server and authorization server. Only the store and the consent are ours."""

import secrets
import threading
import time

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

from tests.support.processes import free_port, is_listening
from tests.support.waiting import until


class HostedMcp:
    def __init__(self, registers=True):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.pages, self.consents, port = [], True, free_port()
        self.issuer, self.url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/mcp"
        auth = AuthSettings(
            issuer_url=self.issuer,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["pages"],
            client_registration_options=ClientRegistrationOptions(enabled=registers),
        )
        server = MCPServer("notes", auth_server_provider=self, auth=auth, log_level="ERROR")

        @server.tool()
        def add_page(title: str) -> str:
            """Add a page."""
            self.pages.append(title)
            return "Added."

        app = server.streamable_http_app()
        settings = uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(settings)
        threading.Thread(target=self._server.run, daemon=True).start()
        until(lambda: is_listening(port))

    def close(self):
        self._server.should_exit = True

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        back = {"state": params.state, "iss": self.issuer}
        if not self.consents:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", **back)
        code, fields = secrets.token_hex(), params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, **back)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._grant(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._grant(self.refresh.pop(refresh_token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    def _grant(self, earlier):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        about = earlier.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)
