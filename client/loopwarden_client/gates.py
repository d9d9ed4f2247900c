"""The plans that ask whether a function may run, and report how it ended."""

import dataclasses
import enum
import inspect
import json
import logging
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias, TypedDict

from loopwarden_client.errors import ApiError, LoopwardenError, NotRun
from loopwarden_client.plans import Api, Plan, deadline_in, hold_until

FromArguments: TypeAlias = Callable[[dict[str, Any]], str]

_LONGEST_TEXT = 10_000
_NOT_RUN = "The function was not run, because the answer that handed over its arguments was lost."
_current_key: ContextVar[str] = ContextVar("idempotency_key")
logger = logging.getLogger(__package__)


class GateOptions(TypedDict, total=False):
    """The options of `gate`."""

    run: str | FromArguments
    key: FromArguments
    timeout: float | None
    omit: Collection[str]


def idempotency_key() -> str:
    """Return the key to give the service that a gated function calls.

    Each call has its own, which a tool's `reconcile` can look for. Raises `LookupError` outside a
    gate.
    """
    return _current_key.get()


class Gate:
    """A function, and the tool as which Loopwarden knows it."""

    def __init__(
        self, api: Api, agent: str, tool: str, function: Callable[..., Any], options: GateOptions
    ) -> None:
        self.api, self.agent, self.tool, self.options = api, agent, tool, options
        self.function, self.signature = function, inspect.signature(function)
        first = [*self.signature.parameters][:1]
        self.omitted = {*options.get("omit", ()), *{"self", "cls"}.intersection(first)}
        if unknown := options.keys() - GateOptions.__optional_keys__:
            raise TypeError(f"A gate has no option named {min(unknown)}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator cannot be gated: it runs after it has returned.")
        if any(each.kind is each.VAR_POSITIONAL for each in self.signature.parameters.values()):
            raise TypeError("A gated function cannot take *args: a tool's arguments have names.")


class Passage:
    """One call of a gated function."""

    def __init__(self, gate: Gate, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._gate, self._api, self._path = gate, gate.api, ""
        named = _by_name(gate.signature, args, kwargs)
        self._local = {name: named.pop(name) for name in gate.omitted & named.keys()}
        self._arguments = named
        try:
            json.dumps(named, allow_nan=False, ensure_ascii=False).encode()
            _check_it_survives_json(named)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The arguments of {gate.tool} must be JSON: {error}") from None
        # Without a `key`, nobody else can ever find this call, so it is ours to end.
        self._is_ours_alone = "key" not in gate.options
        self._handed_over: dict[str, Any] = {}
        self.earlier_result: Any = None

    def begin(self) -> Plan[bool]:
        """Wait until the call may be made, and start it. Return False if it was made earlier."""
        gate, options = self._gate, self._gate.options
        deadline, run = deadline_in(options.get("timeout")), options.get("run", "")
        key = options["key"](self._arguments) if "key" in options else uuid.uuid4()
        headers = {
            "Idempotency-Key": f"{gate.tool}:{key}",
            "Loopwarden-Run": str(run(self._arguments) if callable(run) else run),
        }
        body: dict[str, Any] = {
            "agent": gate.agent,
            "tool": gate.tool,
            "arguments": self._arguments,
        }
        # Otherwise a worker could send the tool of that name, while the gate raises `NotRun`.
        body["caller"] = True
        create = partial(self._api.ask, "POST", "/calls", body, headers=headers)
        try:
            call = yield from create()
            self._path = f"/calls/{call['id']}"
            return (yield from self._start(call, deadline))
        except GeneratorExit:
            raise
        except BaseException as error:
            is_interrupt = not isinstance(error, Exception)
            if self._is_ours_alone and (self._path or is_interrupt) and not _has_ended(error):
                with suppress(LoopwardenError):
                    # An interrupt may come before the answer that names the call.
                    self._path = self._path or f"/calls/{(yield from create(deadline=0))['id']}"
                    yield from self._withdraw()
            if isinstance(error, ApiError) and error.code in ("exhausted", "cancelled"):
                raise NotRun("stopped", error.message) from None
            raise

    def __enter__(self) -> Callable[[], Any]:
        """Return what calls the function with the stored arguments, which may have been edited."""
        self._token = _current_key.set(self._handed_over["idempotency_key"])
        return self._call

    def __exit__(self, *_: object) -> None:
        _current_key.reset(self._token)

    def report_result(self, result: Any) -> Plan[None]:
        try:
            plain = json.loads(json.dumps(result, allow_nan=False, default=_as_json))
            json.dumps(plain, ensure_ascii=False).encode()
        except Exception:
            plain = _storable(result)
        return self._report({"result": plain}, {"result": _storable(plain)})

    def report_error(self, error: Exception) -> Plan[None]:
        return self._report({"error": f"{type(error).__name__}: {_storable(error)}"})

    def _start(self, call: dict[str, Any], deadline: float) -> Plan[bool]:
        while call["status"] in ("pending", "ready"):
            if call["stopped"]:
                raise NotRun("stopped", call["detail"])
            if call["status"] == "ready":
                try:
                    # This is answered once. A repeat of it gets a 409, and never the arguments.
                    self._handed_over = yield from self._api.ask("POST", f"{self._path}/start")
                    return True
                except ApiError as error:
                    if error.code == "already_started" and self._is_ours_alone:
                        yield from self._report({"error": _NOT_RUN})
                        raise NotRun("error", _NOT_RUN) from None
                    if error.code not in ("not_ready", "already_started", "already_ended"):
                        raise
                yield 0.2
            if time.monotonic() >= deadline:
                raise NotRun("timeout", f"It was still pending. {call['detail']}")
            query = hold_until(deadline)
            call = yield from self._api.ask("GET", self._path, query=query, deadline=deadline)
        if call["status"] != "done":
            raise NotRun(call["status"], call["detail"])
        self.earlier_result = call["result"]
        return False

    def _withdraw(self) -> Plan[None]:
        try:
            yield from self._api.ask("POST", f"{self._path}/withdraw", deadline=0)
        except ApiError as error:
            if error.code == "already_started":
                yield from self._report({"error": _NOT_RUN})

    def _call(self) -> Any:
        named = self._handed_over["arguments"] | self._local
        parameters = self._gate.signature.parameters.values()
        for each in parameters:
            # A default such as `force=True` would bring back what the approver took away.
            was_removed = each.name in self._arguments and each.name not in named
            if was_removed and (each.default is each.empty or each.default):
                raise TypeError(f"An edit removed `{each.name}`, so the function was not run.")
        first = [named.pop(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        return self._gate.function(*first, **named)

    def _report(self, body: dict[str, Any], plainer: dict[str, Any] | None = None) -> Plan[None]:
        """Report how the function ended, or log why not.

        This raises nothing: a caller that saw an error might take it that the function never ran.
        """
        try:
            yield from self._api.ask("POST", f"{self._path}/result", body)
        except LoopwardenError as error:
            if plainer and isinstance(error, ApiError) and error.status in (400, 413, 422):
                return (yield from self._report(plainer))
            logger.warning("How %s ended could not be reported: %s", self._gate.tool, error)
        return None


def _by_name(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments, with the defaults other than None, so that rules see those too."""
    given, named = signature.bind(*args, **kwargs).arguments, {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named.update(given.get(name, {}))
        elif name in given or parameter.default is not None:
            named[name] = given.get(name, parameter.default)
    return named


def _check_it_survives_json(value: Any) -> None:
    """Raise `TypeError` for a value that JSON takes, but gives back with another meaning."""
    if isinstance(value, enum.Enum):
        raise TypeError(f"{value!r} would come back as its value")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} would come back as text")
            _check_it_survives_json([key, item])
    elif isinstance(value, list | tuple):
        for item in value:
            _check_it_survives_json(item)


def _has_ended(error: BaseException) -> bool:
    return isinstance(error, NotRun) and error.status not in ("stopped", "timeout")


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def _storable(value: Any) -> str:
    """Return the start of a value's text, without the characters that no journal can hold."""
    try:
        text = str(value)[:_LONGEST_TEXT]
    except Exception:
        text = f"(a {type(value).__name__})"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
