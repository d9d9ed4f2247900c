"""One peer, in its own environment: `python peers.py NAME URL DATABASE`.

For each line "RUNS STEPS TOOL" on standard input, it makes those runs at once and prints the
seconds. The peers whose names end in `_async` are coroutines on Loopwarden's own HTTP client.
"""

import asyncio
import json
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anthropic
import httpx2

NAME, URL, DATABASE = sys.argv[1:4]
MODEL = "claude-sonnet-5-6"
SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS: Any = [{"name": "read", "description": "Read an item.", "input_schema": SCHEMA}]
claude = anthropic.Anthropic(base_url=URL, api_key="none")
http = httpx2.Client(
    base_url=URL, limits=httpx2.Limits(max_keepalive_connections=64), trust_env=False
)


def read(item: str) -> str:
    """Read an item."""
    return http.get(f"/read/{item}").text


def note(item: str) -> str:
    return http.post("/note", json={"item": item}).text


def request_for(messages: list[Any]) -> bytes:
    body = {"model": MODEL, "max_tokens": 1000, "tools": TOOLS, "messages": messages}
    return json.dumps(body | {"stream": True}).encode()


def ask(messages: list[Any]) -> list[dict[str, Any]]:
    """The SDK's cheapest way, as the product uses it: bytes in, and raw events out."""
    stream = claude.post(
        "/v1/messages",
        cast_to=object,
        content=request_for(messages),
        stream=True,
        stream_cls=anthropic.Stream[object],
    )
    with stream:
        return reply_in([sent.json() for sent in anthropic.Stream.raw_events(stream.response)])


def reply_in(events: list[Any]) -> list[dict[str, Any]]:
    block, delta = events[1]["content_block"], events[2]["delta"]
    is_a_call = block["type"] == "tool_use"
    rest = {"input": json.loads(delta["partial_json"])} if is_a_call else {"text": delta["text"]}
    return [block | rest]


def turn(content: list[dict[str, Any]], answer: str) -> list[Any]:
    result = {"type": "tool_result", "tool_use_id": content[0]["id"], "content": answer}
    return [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def loop(task: str, steps: tuple[Callable[..., Any], ...] = (ask, read, note)) -> int:
    ask, read, note = steps
    messages: list[Any] = [{"role": "user", "content": task}]
    while (block := (content := ask(messages))[0])["type"] == "tool_use":
        messages += turn(content, (note if block["name"] == "note" else read)(**block["input"]))
    return len(messages) // 2 + 1


async def ask_async(messages: list[Any]) -> list[dict[str, Any]]:
    sdk, body = messages_api._sdk(URL, "none"), http_clients.SentOnce(request_for(messages))
    response = await sdk.open_stream(body, {})
    return reply_in([sent.json() async for sent in anthropic.AsyncStream.raw_events(response)])


async def call_async(tool: str, item: str) -> str:
    """As the product does, a write gets a connection of its own."""
    if is_a_write := tool == "note":
        request = httpx2.Request("POST", f"{URL}/note", json={"item": item})
    else:
        request = httpx2.Request("GET", f"{URL}/read/{item}")
    client = http_clients.client_for(request.url, reuse_connections=not is_a_write)
    return (await (await client.send(request, stream=True)).aread()).decode()


async def loop_async(task: str, ask: Any = ask_async, call: Any = call_async) -> int:
    messages: list[Any] = [{"role": "user", "content": task}]
    while (block := (content := await ask(messages))[0])["type"] == "tool_use":
        messages += turn(content, await call(block["name"], block["input"]["item"]))
    return len(messages) // 2 + 1


def with_dbos() -> Callable[[str], int]:
    """Each call is a step."""
    from dbos import DBOS

    DBOS(config={"name": "peer", "system_database_url": DATABASE, "log_level": "ERROR"})
    steps = tuple(map(DBOS.step(), (ask, read, note)))

    @DBOS.workflow()
    def agent(task: str) -> int:
        return loop(task, steps)

    DBOS.launch()
    return agent


def with_dbos_async() -> Callable[[str], Awaitable[int]]:
    from dbos import DBOS

    DBOS(config={"name": "peer", "system_database_url": DATABASE, "log_level": "ERROR"})
    steps = tuple(map(DBOS.step(), (ask_async, call_async)))

    @DBOS.workflow()
    async def agent(task: str) -> int:
        return await loop_async(task, *steps)

    DBOS.launch()
    return agent


def with_langgraph() -> Callable[[str], int]:
    """Its stock agent, with a checkpoint that is written before it goes on."""
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg_pool import ConnectionPool

    saver = PostgresSaver(
        ConnectionPool(DATABASE, max_size=10, open=True, kwargs={"autocommit": True})
    )
    saver.setup()
    model = ChatAnthropic(
        model=MODEL, base_url=URL, api_key="none", max_tokens=1000, streaming=True
    )
    graph = create_agent(model, [read], checkpointer=saver)

    def agent(task: str) -> int:
        options = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 10_000}
        return len(graph.invoke({"messages": [task]}, options, durability="sync")["messages"]) // 2

    return agent


def in_threads(run: Callable[[str], int], tasks: list[str]) -> list[int]:
    with ThreadPoolExecutor(len(tasks)) as threads:
        return list(threads.map(run, tasks))


def as_coroutines(run: Callable[[str], Awaitable[int]], tasks: list[str]) -> list[int]:
    async def all_of_them() -> list[int]:
        return await asyncio.gather(*map(run, tasks))

    return runner.run(all_of_them())


PEERS: dict[str, Callable[[], Any]] = {
    "bare": lambda: loop,
    "bare_async": lambda: loop_async,
    "dbos": with_dbos,
    "dbos_async": with_dbos_async,
    "langgraph": with_langgraph,
}

if __name__ == "__main__":
    if is_async := NAME.endswith("_async"):
        # The product and its packages come last, so that they replace none of the peer's.
        sys.path += sys.argv[4:]
        from runs.adapters import http_clients
        from runs.adapters.models import messages_api

        runner = asyncio.Runner()
    run = PEERS[NAME]()
    for line in sys.stdin:
        runs, steps, tool = line.split()
        tasks, began = [f"steps={steps} {tool}"] * int(runs), time.perf_counter()
        assert set((as_coroutines if is_async else in_threads)(run, tasks)) == {int(steps)}
        print(f"took {time.perf_counter() - began}", flush=True)
