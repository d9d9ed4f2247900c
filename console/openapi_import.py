"""Turning operations of an OpenAPI 3 document into tool configuration, for a person to review."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from pydantic import ValidationError

from approvals.errors import Invalid
from console import configfile
from runs.config.problems import explain
from runs.config.tool import ToolConfig
from runs.core import jsontext, schemas
from runs.core.http_requests import SECRET
from runs.core.text import shorten

Json = dict[str, Any]
METHODS = ("get", "post", "put", "patch", "delete")
_ENCODINGS = {
    "application/json": "json",
    "application/x-www-form-urlencoded": "form",
    "application/merge-patch+json": "json",
    "application/vnd.api+json": "json",
    "multipart/form-data": "multipart",
}
_NOT_JSON_SCHEMA = ("nullable", "example", "discriminator", "xml", "externalDocs")
_NAMED_SCHEMAS = ("properties", "patternProperties")
_SCHEMAS = ("items", "additionalProperties", "not", "allOf", "anyOf", "oneOf", "prefixItems")


class CannotImport(Exception):
    """Its message completes "The operation ..."."""


@dataclass
class Operation:
    document: Json
    method: str
    path: str
    shared: Json
    # What a reviewer should know that the tool's configuration does not show.
    notes: list[str] = field(default_factory=list)
    _definitions: Json = field(default_factory=dict)
    _names_by_ref: dict[str, str] = field(default_factory=dict)

    @property
    def spec(self) -> Json:
        spec: Json = self.shared[self.method]
        return spec

    @property
    def name(self) -> str:
        return _identifier(str(self.spec.get("operationId") or f"{self.method} {self.path}"))

    def as_tool(self, base_url: str | None, secret: str) -> Json:
        try:
            tool = self._tool(base_url, secret)
            jsontext.check({"tools": {self.name: tool}})
            ToolConfig.model_validate(tool)
        except jsontext.UnusableJson as error:
            raise CannotImport(str(error)) from None
        except ValidationError as error:
            problems = " ".join(map(str, explain(error, ToolConfig)))
            raise CannotImport(f"does not make a valid tool: {problems.rstrip('.')}") from None
        except (KeyError, TypeError, AttributeError, RecursionError):
            raise CannotImport("is not described as OpenAPI 3 requires") from None
        return tool

    def _tool(self, base_url: str | None, secret: str) -> Json:
        schema: Json = {"type": "object", "properties": {}, "required": []}
        http: Json = {"method": self.method.upper(), "url": self._server(base_url) + self.path}
        self._add_parameters(schema, http)
        self._add_body(schema, http)
        ours = self._add_security(http, secret)
        if any(match[0] not in ours for match in SECRET.finditer(str(http))):
            raise CannotImport("names a secret, which a document may not do")
        schema = {key: value for key, value in schema.items() if value or key == "properties"}
        about = [str(self.spec[key]) for key in ("summary", "description") if self.spec.get(key)]
        files = _files_in(schema) if http.get("encoding") == "multipart" else []
        return {
            "description": shorten(" ".join(about), 1000) or f"{http['method']} {self.path}",
            "effect": "read" if self.method == "get" else "write",
            "input_schema": schema | ({"$defs": self._definitions} if self._definitions else {}),
            **({"files": files} if files else {}),
            "http": http,
        }

    def _server(self, base_url: str | None) -> str:
        servers = (
            self.spec.get("servers") or self.shared.get("servers") or self.document.get("servers")
        )
        server = (servers or [{}])[0]
        url = base_url or str(server.get("url", ""))
        for name, variable in server.get("variables", {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
        if not url.startswith(("http://", "https://")):
            raise CannotImport("has no full server address; give one with --base-url")
        return url.rstrip("/")

    def _add_parameters(self, schema: Json, http: Json) -> None:
        listed = map(
            self._resolved, [*self.shared.get("parameters", []), *self.spec.get("parameters", [])]
        )
        for (name, place), parameter in {(p["name"], p["in"]): p for p in listed}.items():
            is_required = place == "path" or bool(parameter.get("required"))
            # After GET and DELETE the other arguments go in the query by themselves.
            goes_by_itself = place == "query" and self.method in ("get", "delete")
            part = self._schema(parameter.get("schema", {}))
            can_go = place == "path" or goes_by_itself or (place == "query" and is_required)
            if not (can_go and schemas.PROPERTY_NAME.fullmatch(name)):
                what = f"the {place} parameter `{name}`"
                self.notes.append(
                    f"It requires {what}: add it by hand." if is_required else f"Left out {what}."
                )
                continue
            if place == "query" and not goes_by_itself:
                http["url"] += f"{'&' if '?' in http['url'] else '?'}{quote(name)}={{{name}}}"
            about = parameter.get("description", "")
            if part.get("type") == "array" and (joiner := _joiner(parameter)):
                about = f"{about} Several values, joined by {joiner!r}.".strip()
                part = {"type": "string"}
            _declare(schema, name, part | ({"description": about} if about else {}), is_required)

    def _add_body(self, schema: Json, http: Json) -> None:
        content = self._resolved(self.spec.get("requestBody", {})).get("content", {})
        content = {kind.partition(";")[0]: body for kind, body in content.items()}
        if not content or self.method == "get":
            return
        if not (kind := next((kind for kind in _ENCODINGS if kind in content), None)):
            raise CannotImport(f"takes {', '.join(content)}, and only JSON and forms can be sent")
        if _ENCODINGS[kind] != "json":
            http["encoding"] = _ENCODINGS[kind]
        elif kind != "application/json":
            http.setdefault("headers", {})["Content-Type"] = kind
        source = content[kind].get("schema", {})
        body = self._schema(self._resolved(source))
        is_plain = "properties" in body and not body.keys() & {"allOf", "anyOf", "oneOf"}
        if (
            is_plain
            and self.method != "delete"
            and not body["properties"].keys() & schema["properties"].keys()
        ):
            for name, part in body["properties"].items():
                _declare(schema, name, part, name in body.get("required", []))
        elif body.get("properties") != {}:
            _declare(schema, "body", body, is_required=True)
            http["body"] = "args.body"

    def _add_security(self, http: Json, secret: str) -> list[str]:
        """Returns the references to secrets that it wrote."""
        references = []
        wanted = self.spec.get("security", self.document.get("security")) or [{}]
        for name, scopes in wanted[0].items():
            scheme = self._resolved(self.document["components"]["securitySchemes"][name])
            reference = (
                f"${{secret:{secret if len(wanted[0]) == 1 else f'{secret}-{_identifier(name)}'}}}"
            )
            references.append(reference)
            if flow := scheme.get("flows", {}).get("clientCredentials"):
                http["oauth"] = {"token_url": flow["tokenUrl"], "client_id": "CLIENT_ID"}
                http["oauth"] |= {"client_secret": reference} | (
                    {"scope": " ".join(scopes)} if scopes else {}
                )
                self.notes.append("Put your client's id in place of CLIENT_ID.")
            elif scheme["type"] == "apiKey" and scheme["in"] == "query":
                http["url"] += (
                    f"{'&' if '?' in http['url'] else '?'}{quote(scheme['name'])}={reference}"
                )
            elif scheme["type"] == "apiKey":
                is_cookie = scheme["in"] == "cookie"
                header = (
                    {"Cookie": f"{scheme['name']}={reference}"}
                    if is_cookie
                    else {scheme["name"]: reference}
                )
                http.setdefault("headers", {}).update(header)
            else:
                kind = str(scheme.get("scheme", "bearer")).capitalize()
                http.setdefault("headers", {})["Authorization"] = f"{kind} {reference}"
        return references

    def _resolved(self, node: Json) -> Json:
        if "$ref" not in node:
            return node
        if not node["$ref"].startswith("#/"):
            raise CannotImport(f"refers to {node['$ref']}, and other documents are not fetched")
        target = self.document
        for part in unquote(node["$ref"][2:]).split("/"):
            target = target[part.replace("~1", "/").replace("~0", "~")]
        return self._resolved(target)

    def _schema(self, node: Any) -> Any:
        """As JSON Schema 2020-12. What it refers to goes under `$defs`, so recursion ends."""
        if isinstance(node, list):
            return [self._schema(part) for part in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            if (ref := node["$ref"]) not in self._names_by_ref:
                name = _identifier(ref.removeprefix("#/components/schemas/"))
                while name in self._names_by_ref.values():
                    name += "_"
                self._names_by_ref[ref] = name
                self._definitions[name] = self._schema(self._resolved(node))
            return {"$ref": f"#/$defs/{self._names_by_ref[ref]}"}
        schema = {
            k: v for k, v in node.items() if k not in _NOT_JSON_SCHEMA and not k.startswith("x-")
        }
        for key in schema.keys() & _SCHEMAS:
            schema[key] = self._schema(schema[key])
        for key in schema.keys() & _NAMED_SCHEMAS:
            sendable = {
                n: p
                for n, p in schema[key].items()
                if not (isinstance(p, dict) and p.get("readOnly"))
            }
            if "required" in schema:
                schema["required"] = [
                    n for n in schema["required"] if n in sendable or n not in schema[key]
                ]
            schema[key] = {name: self._schema(part) for name, part in sendable.items()}
        # OpenAPI 3.0 spells these differently.
        if node.get("nullable") and isinstance(node.get("type"), str):
            schema["type"] = [node["type"], "null"]
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
                schema[flag] = schema.pop(bound)
        return schema


def operations(document: Any) -> Iterator[Operation]:
    if not (isinstance(document, dict) and str(document.get("openapi", "")).startswith("3.")):
        raise Invalid("not_openapi", "This is not an OpenAPI 3 document. Convert Swagger 2 first.")
    paths = document.get("paths")
    for path, shared in paths.items() if isinstance(paths, dict) else ():
        for method in METHODS:
            if isinstance(shared, dict) and isinstance(shared.get(method), dict):
                yield Operation(document, method, path, shared)


def configuration(
    chosen: list[Operation], base_url: str | None, secret: str, prefix: str
) -> tuple[str, list[str]]:
    """YAML to review, if any operation makes a tool; and why each of the others does not."""
    tools: Json = {}
    notes = ["Review before applying. GET became `read`, which runs without asking anyone."]
    skipped = []
    for operation in chosen:
        name = prefix + operation.name
        try:
            if name in tools:
                raise CannotImport("has the same name as another")
            tools[name] = operation.as_tool(base_url, secret)
            notes += [f"{name}: {note}" for note in operation.notes]
        except CannotImport as error:
            skipped.append(f"Skipped {operation.name}: it {error}.")
    comments = "".join(f"# {' '.join(note.split())}\n" for note in notes)
    return comments + configfile.dump({"tools": tools}) if tools else "", skipped


def _joiner(parameter: Json) -> str | None:
    """None if each value is sent as a parameter of its own, which is how a list is sent."""
    style = parameter.get("style", "form" if parameter["in"] == "query" else "simple")
    if parameter["in"] == "query" and parameter.get("explode", style == "form"):
        return None
    return {"spaceDelimited": " ", "pipeDelimited": "|"}.get(style, ",")


def _files_in(schema: Json) -> list[str]:
    parts = {name: part.get("items", part) for name, part in schema["properties"].items()}
    return [n for n, p in parts.items() if p.get("format") == "binary" or "contentMediaType" in p]


def _declare(schema: Json, name: str, part: Any, is_required: bool) -> None:
    if name in schema["properties"]:
        raise CannotImport(f"has two parameters named `{name}`")
    schema["properties"][name] = part
    schema["required"] += [name] * is_required


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:64]
