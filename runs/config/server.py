"""The schema of a definition under `servers`, and of the tools that come from a server."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_serializer, model_validator

from runs.config.confinement import ConfineConfig
from runs.config.fields import ForeignToolSchema, Strict, Text, cel, check_address
from runs.config.http import Headers, OAuthConfig, check_one_authorization
from runs.config.tool import Tool, ToolOptions
from runs.core.cel import expressions
from runs.core.json_schema import schemas, tool_schemas
from runs.core.tools import run_values
from runs.core.tools.http_requests import SECRET
from runs.core.values import jsontext

LONGEST_NAME = 128
# As `oauth`: an admin signs in to the server in a browser.
CONNECT = "connect"
# A server's `instructions` are listed and pinned beside its tools, under a name that no tool can
# have.
INSTRUCTIONS = ""
_A_PLACE = re.compile(r"url|uri|host|dsn|endpoint|server|connection", re.I)
_PROTOCOLS_META = re.compile(r"io\.modelcontextprotocol/|loopwarden/idempotency-key$")
_GOES_WITH = {
    "env": ("command", "python"),
    "cwd": ("command", "python"),
    "confine": ("command", "python"),
    "interpreter": ("python",),
    "headers": ("url",),
    "oauth": ("url",),
}


def check_variables(env: dict[str, str]) -> dict[str, str]:
    """Return these variables, or raise `ValueError` if one cannot be set as it is written."""
    for name, value in env.items():
        if not name or "=" in name:
            raise ValueError(f"has {name!r}, which cannot name a variable")
        if "${" in SECRET.sub("", value):
            raise ValueError(f"has {name}, where only `${{secret:name}}` can be filled in")
    return env


class Connection(Strict):
    """How a server is reached."""

    command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    url: Text | None = None
    python: Text | None = None
    interpreter: Text | None = None
    env: dict[str, str] = Field(default_factory=dict)
    cwd: Text | None = None
    confine: ConfineConfig | None = None
    headers: Headers = Field(default_factory=dict)
    oauth: OAuthConfig | Literal["connect"] | None = None

    @field_validator("oauth", mode="wrap")
    @classmethod
    def _is_a_client_or_connect(cls, oauth: Any, validate: Any, info: ValidationInfo) -> Any:
        """A union's own errors would name both of its sides."""
        if isinstance(oauth, str) and oauth != CONNECT:
            raise ValueError("must be `connect`, or have `token_url` and `client_id`")
        is_plain = oauth is None or isinstance(oauth, str)
        return oauth if is_plain else OAuthConfig.model_validate(oauth, context=info.context)

    @model_validator(mode="before")
    @classmethod
    def _confine_may_be_bare(cls, data: Any) -> Any:
        """`confine:` with nothing after it must not leave the program unconfined."""
        is_bare = isinstance(data, dict) and data.get("confine", {}) in (None, True)
        return data | {"confine": {}} if is_bare else data

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url and not SECRET.match(url):
            check_address(SECRET.sub("secret", url))
        return url

    @field_validator("python")
    @classmethod
    def _is_a_module(cls, module: str | None) -> str | None:
        if module and (module.endswith(".py") or not all(map(str.isidentifier, module.split(".")))):
            raise ValueError("must name a module as `import` does; put its folder in `cwd`")
        return module

    @field_validator("env")
    @classmethod
    def _can_be_set(cls, env: dict[str, str]) -> dict[str, str]:
        return check_variables(env)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(map(bool, (self.command, self.url, self.python))) != 1:
            raise ValueError("needs exactly one of `command`, `url` and `python`")
        for key, kinds in _GOES_WITH.items():
            if getattr(self, key) and not any(getattr(self, kind) for kind in kinds):
                raise ValueError(f"has `{key}`, which only goes with `{'` or `'.join(kinds)}`")
        if self.python and not self.interpreter:
            raise ValueError("needs an `interpreter`: the Python that can import its module")
        check_one_authorization(self.oauth, self.headers)
        return self

    @model_serializer(mode="wrap")
    def _without_an_absent_confine(self, serialize: Any) -> Any:
        """Format 1 had no such key, and a tool's stored version must not change."""
        data = serialize(self)
        return {key: value for key, value in data.items() if key != "confine" or value is not None}

    @property
    def address(self) -> str:
        """Where the server is, for people to read. Secrets stay references."""
        if self.python:
            return f"{self.python} in {self.interpreter}"
        return self.url or " ".join(self.command or ())


class ServerToolOptions(ToolOptions):
    """A server is told nothing of a run, except what `fill` and `meta` name."""

    fill: dict[str, Annotated[Text, cel(*run_values.VARIABLES)]] = Field(default_factory=dict)
    meta: dict[str, Annotated[Text, cel(*run_values.VARIABLES)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _reads_what_a_run_has(self) -> Self:
        for source in (*self.fill.values(), *self.meta.values()):
            run_values.check_expression(source)
        if taken := [name for name in self.meta if _PROTOCOLS_META.match(name)]:
            raise ValueError(f"cannot have {taken[0]} in `meta`, which is set for each call")
        return self


class ServerConfig(Connection):
    enabled: bool = True
    # The headers and variables that only look like credentials.
    plain: tuple[Text, ...] = ()
    tools: dict[str, ServerToolOptions] = Field(default_factory=dict)

    @field_validator("tools", mode="before")
    @classmethod
    def _options_may_be_left_out(cls, tools: Any) -> Any:
        if isinstance(tools, dict):
            return {name: {} if options is None else options for name, options in tools.items()}
        return {} if tools is None else tools

    @model_validator(mode="after")
    def _fits_its_tools(self) -> Self:
        if INSTRUCTIONS in self.tools:
            raise ValueError("lists a tool without a name")
        if self.python and any(options.meta for options in self.tools.values()):
            raise ValueError("has a function with `meta`, which only MCP has; use `fill`")
        return self

    @property
    def connection(self) -> Connection:
        """Only the part of this definition that says how the server is reached."""
        keys = set(Connection.model_fields)
        return Connection.model_validate(self.model_dump(include=keys, exclude_defaults=True))


class Origin(Strict):
    server: str
    connection: Connection
    name: str
    # The SHA-256 of the definition that is pinned.
    definition: str


class ServerTool(Tool, ServerToolOptions):
    """A pinned definition with the admin's options over it. Nobody writes one by hand."""

    input_schema: ForeignToolSchema
    output_schema: dict[str, Any] | None = None
    origin: Origin
    title: str | None = None
    # The server's name for each argument that the model knows by another.
    own_names: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fills_its_own_arguments(self) -> Self:
        used = {
            name for each in self._expressions() for name in expressions.fields_of(each, "args")
        }
        for name in self.fill:
            schemas.check_declared(self.input_schema, name, f"has `{name}` in `fill`")
            if name in used or name in self.files:
                raise ValueError(f"has `{name}` in `fill`, so it is not among the model's `args`")
        return self

    @cached_property
    def shown_schema(self) -> dict[str, Any]:
        """The schema that the model is shown, less the arguments that the run fills in."""
        schema = super().shown_schema
        return tool_schemas.without(schema, self.fill) if self.fill else schema

    @property
    def reads_input(self) -> bool:
        sources = (*self.fill.values(), *self.meta.values())
        return any("input" in expressions.variables(source) for source in sources)

    @property
    def name_for_people(self) -> str | None:
        """The server's title for the tool.

        The schema's title is not used, because it is generated and reads like `refundArguments`.
        """
        return self.title

    @property
    def needs_a_sandbox(self) -> bool:
        return self.origin.connection.confine is not None

    @property
    def service(self) -> str:
        return f"server {self.origin.server}"

    @property
    def address_secrets(self) -> list[str]:
        connection = self.origin.connection
        if connection.url:
            return [found[1]] if (found := SECRET.match(connection.url)) else []
        places = [value for name, value in connection.env.items() if _A_PLACE.search(name)]
        return SECRET.findall(" ".join([connection.address, *places]))


def tool_name(server: str, name: str) -> str:
    """Return the name by which models know a server's tool, such as `shop__refund`.

    The name depends on no other tool, so that adding `a_b` never renames `a.b`.
    """
    plain = f"{server}__{name}"
    usable = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    if usable == plain and len(plain) <= LONGEST_NAME:
        return plain
    return f"{usable[: LONGEST_NAME - 9]}_{jsontext.digest(name)[:8]}"
