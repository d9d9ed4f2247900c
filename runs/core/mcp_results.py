"""Reading the result of an MCP tool: every type of content, and none in silence."""

import base64
import mimetypes
from typing import Any
from urllib.parse import unquote

from runs.core import jsontext
from runs.core.responses import Ending, NewFile, Response, too_large


def response(result: dict[str, Any], max_bytes: int) -> Response:
    texts, notes, files, encoded = [], [], [], []
    for block in result.get("content") or []:
        kind, part = block.get("type"), block.get("resource") or block
        if isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif kind == "resource_link":
            about = [part.get(key) for key in ("name", "uri", "mimeType", "description")]
            texts.append(f"A link, not followed: {', '.join(map(str, filter(None, about)))}")
        elif isinstance(data := part.get("data") or part.get("blob"), str):
            encoded.append(data)
            try:
                files.append(NewFile(_name(str(kind), part), base64.b64decode(data)))
            except ValueError:
                notes.append(f"[The {kind} that came with this is not valid base64.]")
        else:
            notes.append(f"[Content of the type {kind} was empty or cannot be read.]")

    data = jsontext.clean(result.get("structuredContent"))
    structured = "" if data is None else jsontext.dumps(data)
    if structured and not (_repeats(data, texts) or any(each in structured for each in encoded)):
        texts.append(structured)
    body = "\n".join(texts)
    if result.get("isError"):
        return Response(
            Ending.ERROR, body if len(body) <= max_bytes else "", "The tool reported an error."
        )
    if sum(len(file.content) for file in files) + max(len(body), len(structured)) > max_bytes:
        return too_large(max_bytes)
    return Response(
        Ending.OK,
        body,
        structured="" if structured == body else structured,
        files=tuple(files),
        note="\n".join(notes),
        flaw="could not be read" if notes and not (body or files) else "",
    )


def _name(kind: str, part: dict[str, Any]) -> str:
    if name := unquote(str(part.get("uri", "")).rpartition("/")[2]):
        return name
    return kind + (mimetypes.guess_extension(part.get("mimeType") or "") or "")


def _repeats(data: Any, texts: list[str]) -> bool:
    """Servers send their data twice, and wrap a value that is not an object in one."""
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    whole = "\n".join(texts)
    said = [whole, texts, jsontext.value_of(whole), [jsontext.value_of(text) for text in texts]]
    return bool(whole.strip()) and any(form in said for form in forms)
