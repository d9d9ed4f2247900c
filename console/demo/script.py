"""The scripted model: a few fixed rules that play the demo's agents. It understands nothing."""

import json
import re
from dataclasses import dataclass
from typing import Any

from console.demo import coding, returns
from console.demo.messages_rules import Json
from console.demo.messages_wire import Turn, text, thinking, tool_use


@dataclass
class Done:
    """A call that the conversation already has a result for."""

    tool: str
    result: str
    failed: bool


def next_turn(body: Json) -> Turn:
    """Return the scripted reply to a request, from its task and the results so far."""
    if [tool.get("name") for tool in body.get("tools", [])] == ["verdict"]:
        reason = "The scripted model cannot read a rubric, and passes everything."
        return Turn([tool_use("verdict", {"reason": reason, "passed": True})])
    task, done = _task(body), _calls_so_far(body)
    if "unit_cents" in task:
        return _quote(task)
    if "ticket" in task:
        return coding.next_turn(task, [call.result if call.failed else None for call in done])
    if "returned" in task:
        results = [None if call.failed else call.result for call in done]
        return returns.next_turn(str(task["returned"]), str(body.get("system")), results)
    if "quote" in task:
        return _check(task["quote"])
    number, message = str(task.get("order", "")), str(task.get("message", "")).lower()
    orders = [call for call in done if call.tool == "demo_get_order"]
    if not orders:
        return Turn(
            [
                thinking("I should not promise anything before I have seen the order."),
                text(f"I'll start by looking up order {number}, to check what was paid."),
                tool_use("demo_get_order", {"order": number}),
            ]
        )
    if orders[-1].failed:
        if any(" says: " in block.get("text", "") for block in _blocks(body)):
            return _finish(f"There is no order {number}.", outcome="impossible")
        again = tool_use("demo_get_order", {"order": number})
        return Turn([text("That did not work. I'll try it again."), again])
    order, last = json.loads(orders[-1].result), done[-1]
    item = order["item"].lower()
    left = order["total_cents"] - sum(refund["cents"] for refund in order["refunds"])

    if last.tool == "demo_refund" and last.failed:
        return _finish(f"No refund was made on order {number}. {last.result}")
    if last.tool == "demo_refund":
        return _finish(f"The refund for the {item} on order {number} is booked.", refunded=True)
    if last.tool == "ask_human":
        if last.failed or not re.search("refund|money", last.result, re.I):
            return _finish(f"Order {number} was not refunded. {last.result}")
    elif not re.search("refund|money|broken|crack|damage|leak|wrong", message):
        return _finish(f"Order {number} ({item}) is {order['status']}.")
    elif "replace" in message:
        question = (
            f"The customer would take a replacement or a refund for the {item} "
            f"({_euros(left)}). I cannot see stock. Should I refund, or will you replace it?"
        )
        words = "The customer offers two ways to settle this, and that is not my choice to make."
        return Turn([text(words), tool_use("ask_human", {"question": question})])
    if not left:
        return _finish(f"Order {number} has already been refunded in full.")
    if "urgent" in message and last.tool != "finish":
        return _finish(f"I have refunded the {item} in full.", refunded=True)
    words = (
        f"Order {number} is for one **{item}** at {_euros(order['total_cents'])}, and is "
        f"{order['status']}. The customer reports a fault, and {_euros(left)} has not been "
        "refunded yet, so I propose to refund that amount."
    )
    refund = {"order": number, "cents": left, "reason": f"Customer wrote: {task['message']}"}
    return Turn([text(words), tool_use("demo_refund", refund)])


def _quote(task: dict[str, Any]) -> Turn:
    discount = task["discount_percent"]
    cents = task["unit_cents"] * task["quantity"] * (100 - discount) // 100
    offer = f"{task['quantity']} × {task['item']} for {_euros(cents)}"
    letter = f"Dear {task['customer']}, we can offer {offer}, valid for 30 days."
    words = f"At {_euros(task['unit_cents'])} each, less {discount}%, that is {offer}."
    output = {"cents": cents, "discount_percent": discount, "text": letter}
    return Turn([text(words), tool_use("finish", {"outcome": "done", "output": output})])


def _check(quote: dict[str, Any]) -> Turn:
    concerns = [
        *[f"The discount of {quote['discount_percent']}% is over 10%."]
        * (quote["discount_percent"] > 10),
        *["The total is over 5,000 EUR."] * (quote["cents"] > 500_000),
    ]
    words = f"I compared it with the sales policy. {' '.join(concerns) or 'It raises no concern.'}"
    output = {"concerns": concerns}
    return Turn([text(words), tool_use("finish", {"outcome": "done", "output": output})])


def _finish(summary: str, *, refunded: bool = False, outcome: str = "done") -> Turn:
    output = {"refunded": refunded, "summary": summary} if outcome == "done" else summary
    return Turn([text(summary), tool_use("finish", {"outcome": outcome, "output": output})])


def _blocks(body: Json) -> list[Json]:
    return [block for message in body["messages"] for block in message["content"]]


def _task(body: Json) -> dict[str, Any]:
    try:
        task = json.JSONDecoder().raw_decode(body["messages"][0]["content"][0]["text"])[0]
    except ValueError:
        return {}
    return task if isinstance(task, dict) else {}


def _calls_so_far(body: Json) -> list[Done]:
    blocks = _blocks(body)
    tools = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
    return [
        Done(tools[block["tool_use_id"]], block["content"], block.get("is_error", False))
        for block in blocks
        # Ignore a cancelled call, so that the script makes it again after a resume.
        if block["type"] == "tool_result" and "run was cancelled" not in block["content"]
    ]


def _euros(cents: int) -> str:
    return f"{cents / 100:.2f} EUR"
