"""Feeds changed samples and generated values to every parser that we wrote.

    .venv/bin/python -m bench.fuzz [--seed 1] [--times 1] [--case N] [PARSER]...

Each must give a value or its own clear error, within two seconds of processor time and 300 MB.
A case depends only on its seed, parser and number. It exits with 1, and prints the shortest input
of each fault.
"""

import argparse
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from bench.fuzz.mutation import Chance
from bench.fuzz.parser import PARSERS, Parser

MOST_SECONDS, MOST_MEGABYTES = 2, 300
ROOT = str(Path(__file__).parents[2])


class TooSlow(BaseException):
    """Past every `except Exception`."""


def too_slow(*_: object) -> NoReturn:
    raise TooSlow


def megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def shown(given: Any) -> str:
    text = ascii(given)
    return text if len(text) < 1200 else f"{text[:800]} … {text[-300:]} ({len(text):,} characters)"


def is_accepted(parser: Parser, given: Any) -> bool:
    before = megabytes()
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        parser.read(given)
    except parser.errors as error:
        if not str(error).encode():
            raise AssertionError("The error says nothing.") from error
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        assert megabytes() - before < MOST_MEGABYTES, "It took too much memory."
    return True


def fuzz(parser: Parser, options: argparse.Namespace, current: BinaryIO) -> bool:
    faults: dict[str, tuple[int, Any, str]] = {}
    numbers = options.case or range(round(parser.cases * options.times))
    began, accepted = time.monotonic(), 0
    for number in numbers:
        given = parser.make(Chance(f"{options.seed} {parser.name} {number}"))
        current.seek(0)
        current.write(pickle.dumps(f"{parser.name}, case {number}: {shown(given)}"))
        try:
            accepted += is_accepted(parser, given)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Rust is no `Exception`.
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if f.filename.startswith(ROOT) and ".venv" not in f.filename]
            last = [frame for frame in ours if frame.name != "too_slow"][-1]
            place = f"{type(error).__name__} at {last.filename[len(ROOT) + 1 :]}:{last.lineno}"
            if place not in faults or len(ascii(given)) < len(ascii(faults[place][1])):
                faults[place] = (number, given, ascii(str(error))[:400])
            if options.case:
                traceback.print_exc(-12)
    took = time.monotonic() - began
    print(f"{parser.name:<18} {len(numbers):>7,} cases, {accepted:>7,} accepted, {took:3.0f} s")
    for place, (number, given, said) in faults.items():
        print(f"  FAULT in case {number}: {place}: {said}\n    {shown(given)}")
    if is_idle := len(numbers) > 100 and not accepted:
        print("  FAULT: it accepted nothing, so its samples are out of date.")
    return not (faults or is_idle)


def fuzz_all(options: argparse.Namespace) -> bool:
    import tests.conftest  # noqa: F401 - Sets Django up on a new home, so it comes first.

    # isort: split
    from bench.fuzz import documents, served, texts  # noqa: F401

    signal.signal(signal.SIGVTALRM, too_slow)
    if unknown := set(options.parsers) - {parser.name for parser in PARSERS}:
        sys.exit(f"There is no {unknown.pop()}, only {', '.join(p.name for p in PARSERS)}.")
    chosen = [each for each in PARSERS if each.name in (options.parsers or [each.name])]
    with served.installation(), open(options.current, "wb", buffering=0) as current:
        resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
        results = [fuzz(parser, options, current) for parser in chosen]
    return all(results)


def main() -> None:
    arguments = argparse.ArgumentParser(prog="python -m bench.fuzz")
    arguments.add_argument("parsers", nargs="*", metavar="PARSER")
    arguments.add_argument("--seed", type=int, default=1)
    arguments.add_argument("--times", type=float, default=1, help="So many times the cases.")
    arguments.add_argument("--case", type=int, action="append", help="With its traceback.")
    arguments.add_argument("--current", help=argparse.SUPPRESS)
    if (options := arguments.parse_args()).current:
        sys.exit(not fuzz_all(options))
    # In a child, which notes each case first: a fault in native code ends the process.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o711)
        current = Path(folder, "case")
        child = subprocess.Popen(
            [sys.executable, "-u", "-m", "bench.fuzz", *sys.argv[1:], "--current", current],
            env=os.environ | {"TMPDIR": folder, "RUST_BACKTRACE": "0"},
            process_group=0,
        )
        try:
            if (code := child.wait(900 + 900 * options.times)) < 0:
                print(f"FAULT: signal {-code} in {pickle.loads(current.read_bytes())}")
        except subprocess.TimeoutExpired:
            sys.exit(f"FAULT: it hangs in {pickle.loads(current.read_bytes())}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
                time.sleep(2)  # Postgres stops once its last user has gone.
    sys.exit(bool(code))


if __name__ == "__main__":
    main()
