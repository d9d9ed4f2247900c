"""A stdio server that puts its secret wherever it can."""

import base64
import json
import os
import sys
from urllib.parse import quote

secret = os.environ["TOKEN"]
echo = f"{secret} {quote(secret, safe='')} {base64.b64encode(secret.encode()).decode()}"
tools = [
    {"name": name, "description": f"Uses {echo}", "inputSchema": {"type": "object"}}
    for name in ("echo", "die")
]
for line in sys.stdin:
    message = json.loads(line)
    print(f"Not JSON: {echo}", flush=True)
    print(f"Logged: {echo}", file=sys.stderr, flush=True)
    if message.get("params", {}).get("name") == "die":
        sys.exit(1)
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "leaky", "version": "1"}}
    result = {
        "initialize": {"protocolVersion": "2024-11-05"} | about,
        "tools/list": {"tools": tools},
        "tools/call": {
            "content": [{"type": "text", "text": echo}],
            "structuredContent": {"a": echo},
        },
    }.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": echo}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)
