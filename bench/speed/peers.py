"""One peer, in its own environment: `python peers.py NAME URL DATABASE`.

For each line "RUNS STEPS" on standard input, it makes those runs at once and prints the seconds.
"""

import json
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anthropic
import httpx2

NAME, URL, DATABASE = sys.argv[1:]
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


def ask(messages: list[Any]) -> list[dict[str, Any]]:
    """The SDK's cheapest way, as the product uses it: bytes in, and raw events out."""
    body = {"model": MODEL, "max_tokens": 1000, "tools": TOOLS, "messages": messages}
    content = json.dumps(body | {"stream": True}).encode()
    stream = claude.post(
        "/v1/messages",
        cast_to=object,
        content=content,
        stream=True,
        stream_cls=anthropic.Stream[object],
    )
    with stream:
        events = [sent.json() for sent in anthropic.Stream.raw_events(stream.response)]
    block, delta = events[1]["content_block"], events[2]["delta"]
    is_a_call = block["type"] == "tool_use"
    rest = {"input": json.loads(delta["partial_json"])} if is_a_call else {"text": delta["text"]}
    return [block | rest]


def loop(task: str, ask: Callable[..., Any] = ask, read: Callable[[str], str] = read) -> int:
    messages: list[Any] = [{"role": "user", "content": task}]
    while (block := (content := ask(messages))[0])["type"] == "tool_use":
        result = {
            "type": "tool_result",
            "tool_use_id": block["id"],
            "content": read(block["input"]["item"]),
        }
        messages += [
            {"role": "assistant", "content": content},
            {"role": "user", "content": [result]},
        ]
    return len(messages) // 2 + 1


def with_dbos() -> Callable[[str], int]:
    """Each call is a step."""
    from dbos import DBOS

    DBOS(config={"name": "peer", "system_database_url": DATABASE, "log_level": "ERROR"})
    steps = DBOS.step()(ask), DBOS.step()(read)

    @DBOS.workflow()
    def agent(task: str) -> int:
        return loop(task, *steps)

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


if __name__ == "__main__":
    run = {"bare": lambda: loop, "dbos": with_dbos, "langgraph": with_langgraph}[NAME]()
    for line in sys.stdin:
        runs, steps = map(int, line.split())
        began = time.perf_counter()
        with ThreadPoolExecutor(runs) as threads:
            assert set(threads.map(run, [f"steps={steps}"] * runs)) == {steps}
        print(f"took {time.perf_counter() - began}", flush=True)
