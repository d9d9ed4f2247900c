"""A server on the official SDK, which speaks the stateless protocol. With a port, over HTTP."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern")


@server.tool()
def pay(cents: int, ctx: Context) -> dict[str, str | int]:
    """Pay."""
    context = ctx.request_context
    key = context.meta["loopwarden/idempotency-key"]
    return {"cents": cents, "key": key, "protocol": context.protocol_version, "pid": os.getpid()}


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
