"""The size of the prompt for an agent with 500 tools, with and without loading on demand.

.venv/bin/python -m bench.many_tools
"""

import shutil
from typing import Any

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from runs.config import catalog, document, prompts
from runs.config.agent import AgentConfig

THINGS = {
    "billing": "invoice payment refund coupon subscription",
    "crm": "customer contact lead opportunity campaign",
    "support": "ticket macro article survey escalation",
    "logistics": "shipment parcel carrier route pallet",
    "hr": "employee absence contract review vacancy",
    "stock": "product warehouse supplier batch reservation",
    "legal": "agreement clause dispute consent filing",
    "it": "device licence incident account backup",
    "finance": "ledger budget expense asset forecast",
    "projects": "task milestone timesheet risk board",
}
READS, WRITES = "get list search export count", "create update cancel archive assign"


def tool_set(url: str) -> dict[str, dict[str, Any]]:
    """Made up: each has two sentences and three described arguments."""
    tools = {}
    for area, things in THINGS.items():
        for thing in things.split():
            for verb in f"{READS} {WRITES}".split():
                is_read = verb in READS.split()
                arguments = {
                    "id": f"The identifier of the {thing}, as the {area} system shows it.",
                    "fields": "The fields to return, separated by commas. By default, all of them.",
                    "note": "A short reason, which is kept in the history of the record.",
                }
                tools[f"{area}_{verb}_{thing}"] = {
                    "description": f"{verb.capitalize()} {thing} records in the {area} system. "
                    "It answers with the records as they now stand, or says what was wrong.",
                    "effect": "read" if is_read else "write",
                    "input_schema": {
                        "type": "object",
                        "properties": {
                            name: {"type": "string", "description": about}
                            for name, about in arguments.items()
                        },
                        "required": ["id"],
                    },
                    "http": {
                        "method": "GET" if is_read else "POST",
                        "url": f"{url}/{verb}/{thing}",
                    },
                }
    return tools


def main() -> None:
    parsed = document.parse({"tools": tool_set("http://localhost")})
    config = catalog.Catalog(0, parsed, dict(parsed.tools), {}, {}, {}, {}, [], [])
    for loading in ("all", "on_demand"):
        agent = AgentConfig(model="m", instructions="Help.", tools=("*",), load_tools=loading)
        size = len(prompts.text(config, agent).encode())
        print(f"{len(config.tools)} tools, load_tools: {loading:<10} {size:>8,} bytes")


if __name__ == "__main__":
    main()
    shutil.rmtree(HOME, ignore_errors=True)
