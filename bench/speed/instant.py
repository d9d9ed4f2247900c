"""The model and the tool of every contender: `python instant.py PORT`. It checks nothing.

A task reads "steps=N", and may add a tool to call in place of `read`, such as "pay", and then
"slow=SECONDS" for each reply, or "held" for replies that wait until `/release` is asked for.
"""

import asyncio
import json
import re
import resource
import sys
import time

RESULT = json.dumps({"rows": [f"{n * 7919**3:x} in stock" for n in range(45)]})
# When the last write and the last slow call arrived, and how many slow calls are in flight.
_seen = {"paid": 0.0, "asked": 0.0, "thinking": 0}
_released = asyncio.Event()


def reply(body: bytes) -> bytes:
    # A summary names the last call too, so the count survives a compaction.
    last = body.rfind(b"toolu_")
    step = int(body[last + 6 : last + 30]) + 1 if last > 0 else 0
    task = re.search(rb"steps=(\d+)(?: (pay|note|look))?", body)
    assert task
    block: dict[str, object] = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    is_summary = b"Reply with the summary only." in body[-400:]
    if is_summary:
        delta["text"] = f"So far: toolu_{step - 1:024}"
    if is_a_call := step + 1 < int(task[1]) and not is_summary:
        name = (task[2] or b"read").decode()
        block = {"type": "tool_use", "id": f"toolu_{step:024}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"item": str(step)})}
    usage = {"input_tokens": len(body) // 4, "output_tokens": 1}
    message = {"id": f"msg_{time.time_ns()}", "type": "message", "role": "assistant"}
    end = {"stop_reason": "tool_use" if is_a_call else "end_turn", "stop_sequence": None}
    events = [
        {
            "type": "message_start",
            "message": message | {"model": "m", "content": [], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    return "".join(
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events
    ).encode()


async def answer(path: str, body: bytes) -> tuple[str, bytes]:
    if path.startswith("/v1/messages"):
        if slow := re.search(rb"slow=([\d.]+)| held", body[:5000]):
            _seen.update(asked=time.time(), thinking=_seen["thinking"] + 1)
            await (asyncio.sleep(float(slow[1])) if slow[1] else _released.wait())
            _seen["thinking"] -= 1
        return "text/event-stream", reply(body)
    if path == "/pay":
        _seen["paid"] = time.time()
    if path == "/release":
        _released.set()
    if path == "/seen":
        return "application/json", json.dumps(_seen).encode()
    return "application/json", f'{{"path": "{path}", {RESULT[1:]}'.encode()


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            length = re.search(r"content-length: (\d+)", head, re.I)
            body = await reader.readexactly(int(length[1])) if length else b""
            kind, content = await answer(head.split()[1], body)
            fields = f"Content-Type: {kind}\r\nContent-Length: {len(content)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{fields}\r\n\r\n".encode() + content)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=2048)
    print("Listening.", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
