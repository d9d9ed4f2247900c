"""A real model drives a run: llama.cpp's server with SmolLM2-360M-Instruct, on each protocol.

    .venv/bin/pip install -c constraints.txt -e '.[bench]'
    .venv/bin/python -m bench.local_model [--trials 3] [--api chat messages]

It uses the `llama-server` on the PATH, or else installs conda-forge's with micromamba. The first
time, it downloads the model (724 MB) from Hugging Face. The model is tiny and often gets the task
wrong: what is tested is the protocol, and the rule that only what was approved is sent.
"""

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx2
import platformdirs

from bench.scratch import installation, work  # Sets Django up on a new home, so it comes first.

# isort: split
from bench.checks import check, judged
from bench.local_model import weights
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.values import jsontext
from tests.support.processes import free_port
from tests.support.waiting import until
from tests.support.world import World

FOLDER = platformdirs.user_cache_path("loopwarden-bench")
WINDOW, LONGEST_REPLY = 8192, 100
# These are the model's own doing. Any other failure is the protocol's or the server's.
MODELS_FAULTS = (Reason.MAX_TOKENS, Reason.UNUSABLE_REPLY)


def server_program() -> str:
    own = FOLDER / "llama.cpp"
    if found := shutil.which("llama-server") or shutil.which("llama-server", path=own / "bin"):
        return found
    if not shutil.which("micromamba"):
        sys.exit("This needs llama.cpp's llama-server on the PATH, or micromamba to install it.")
    create = ["micromamba", "create", "-qy", "-p", own, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "llama.cpp=*=cpu*"], check=True)
    return str(own / "bin/llama-server")


@contextmanager
def llama_server() -> Iterator[str]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    program, model = server_program(), weights.prepare(FOLDER / "smollm2-360m-q8.gguf")
    template, port = Path(__file__).with_name("chat_template.jinja"), free_port()
    options = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --threads 1"
    options += " --temp 0.3 --jinja --offline --no-webui"
    command = [program, "--model", model, "--chat-template-file", template, *options.split()]
    url, log = f"http://127.0.0.1:{port}", FOLDER / "llama-server.log"

    def is_ready() -> bool:
        if server.poll() is not None:
            sys.exit(f"llama-server has ended. See {log}")
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).is_success
        return False

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            until(is_ready, 120)
            yield url
        finally:
            server.kill()


def trial(world: World, cents: int) -> Counter[str]:
    """Ask for one payment, approve the first call that is proposed, and count what happened."""
    world.service.arrivals.clear()
    run = work(world, world.start(input=f"Call the function pay with cents set to {cents}."))
    seen = Counter({"sent unapproved": len(world.service.arrivals)})
    if request := next((r for r in world.pending(run) if r.kind == "approval"), None):
        proposed = next(c for c in world.entries(run, e.CallProposed) if c.call == request.part)
        replies = len(world.entries(run, e.ModelReplied))
        world.decide(request, "approve")
        work(world, run)
        sent = [arrival.json for arrival in world.service.arrivals]
        seen["approved"] = 1
        seen["sent as approved"] = sent == [jsontext.loads(proposed.arguments)]
        seen["right amount"] = sent == [{"cents": cents}]
        seen["answered the result"] = len(world.entries(run, e.ModelReplied)) > replies
    failures = world.entries(run, e.ModelFailed)
    seen["protocol failures"] = sum(each.cause not in MODELS_FAULTS for each in failures)
    answers = world.entries(run, e.ModelReplied, e.ModelFailed)
    reserved = {each.attempt: each.reserved.tokens for each in world.entries(run, e.ModelCalled)}
    seen["over"] = sum(each.charged.tokens > reserved[each.attempt] for each in answers)
    seen["no usage"] = sum(not each.usage for each in world.entries(run, e.ModelReplied))
    paid = [arrival.json for arrival in world.service.arrivals]
    print(f"        asked for {cents}, paid {paid}; {run.state} {run.reason}", flush=True)
    for failure in failures:
        print(f"          {failure.cause}: {failure.detail}")
    return seen


def try_protocol(world: World, url: str, api: str, trials: int) -> None:
    model = {"id": "smollm2", "api": api, "base_url": url if api == "messages" else f"{url}/v1"}
    model |= {"context_window": WINDOW, "max_output_tokens": LONGEST_REPLY, "sees_files": False}
    world.configure(models={api: model | {"price": {"input": 0, "output": 0}}})
    world.agent(model=api)
    seen: Counter[str] = Counter()
    for number in range(trials):
        seen.update(trial(world, 1250 + 175 * number))

    def share(name: str) -> str:
        return f"{seen[name]} of {trials}"

    is_exact = seen["sent as approved"] == seen["approved"] and not seen["sent unapproved"]
    right = f"{share('approved')}, {seen['right amount']} with the right amount"
    check(f"{api}: the model made a call, which was approved and sent", seen["approved"], right)
    check(f"{api}: only what was approved was sent, once", is_exact)
    answered = "answered the result"
    check(f"{api}: the model was given the result, and replied", seen[answered], share(answered))
    check(f"{api}: the server took every request", not seen["protocol failures"])
    is_counted = not (seen["over"] or seen["no usage"])
    check(f"{api}: usage was reported, and within the reservation", is_counted)


def main() -> None:
    parser = argparse.ArgumentParser(
        "bench.local_model",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--trials", type=int, default=3, help="for each protocol")
    apis = ["chat", "messages", "responses"]
    parser.add_argument("--api", nargs="+", choices=apis, default=apis[:2])
    options = parser.parse_args()
    with judged(3600), llama_server() as url, installation(), closing(World()) as world:
        world.tool("pay", description="Pay an amount in cents.")
        instructions = "You make payments by calling the function pay."
        world.agent(instructions=instructions, tools=["pay"], budget={"steps": 2})
        for api in options.api:
            try_protocol(world, url, api, options.trials)


if __name__ == "__main__":
    main()
