"""An MCP server over HTTP, on either SDK: sdk_server.py PORT [--oauth|--modern]. Prints its port."""

import os
import secrets
import socket
import sys
import time

import uvicorn
from mcp.server.auth import provider, settings
from mcp.shared.auth import OAuthToken
from mcp.types import ToolAnnotations

try:
    from mcp.server.mcpserver import Image, MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp import Image

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
port = listener.getsockname()[1]
base = f"http://127.0.0.1:{port}"


class Provider:
    """Agrees to whoever asks. The SDK checks the rest, such as PKCE."""

    def __init__(self):
        self.known = {}

    async def get_client(self, client_id):
        return self.known.get(client_id)

    async def register_client(self, client_info):
        self.known[client_info.client_id] = client_info

    async def authorize(self, client, params):
        assert params.resource == f"{base}/mcp" and params.scopes == ["sums"]
        code = secrets.token_hex()
        self.known[code] = provider.AuthorizationCode(
            code=code,
            expires_at=time.time() + 60,
            client_id=client.client_id,
            **params.model_dump(exclude={"state"}),
        )
        return f"{params.redirect_uri}?code={code}&state={params.state}"

    async def load(self, client, key):
        return self.known.get(key)

    async def exchange(self, client, grant, scopes=None):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        own = {
            "client_id": client.client_id,
            "scopes": ["sums"],
            "resource": f"{base}/mcp",
        }
        self.known["access"] = provider.AccessToken(token=access, **own)
        self.known[refresh] = provider.RefreshToken(token=refresh, **own)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def load_access_token(self, token):
        latest = self.known.get("access")
        return latest if latest and latest.token == token else None

    load_authorization_code = load_refresh_token = load
    exchange_authorization_code = exchange_refresh_token = exchange


login, options = Provider(), {"log_level": "CRITICAL"}
if "--oauth" in sys.argv:
    options["auth_server_provider"] = login
    options["auth"] = settings.AuthSettings(
        issuer_url=base,
        resource_server_url=f"{base}/mcp",
        validate_token_resource=True,
        required_scopes=["sums"],
        client_registration_options=settings.ClientRegistrationOptions(
            enabled=True, default_scopes=["sums"]
        ),
    )
server = MCPServer("sums", **options)


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def add(a: int, b: int) -> str:
    """Adds two numbers."""
    return f"It is {a + b}."


@server.tool()
def picture() -> Image:
    """Draws a picture."""
    start = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x08\0\0\0\x08"
    return Image(data=start + bytes(20), format="png")


@server.tool()
def revoke() -> str:
    """Voids the access token."""
    del login.known["access"]
    return "Voided."


@server.tool()
def die() -> str:
    """Ends the server before it answers."""
    os._exit(1)


app = server.streamable_http_app()


async def without_handshake(scope, receive, send):
    """Only the protocol of 2026-07-28 names each request's method in a header."""
    if scope["type"] != "http" or b"mcp-method" in dict(scope["headers"]):
        return await app(scope, receive, send)
    await send({"type": "http.response.start", "status": 400})
    await send({"type": "http.response.body"})


print(port, flush=True)
config = uvicorn.Config(
    without_handshake if "--modern" in sys.argv else app, log_level="critical"
)
uvicorn.Server(config).run([listener])
