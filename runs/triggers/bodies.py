"""Reading a webhook's body: JSON, a form, text or a file. It imports without Django."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from runs.core.tools.responses import NewFile
from runs.core.values import decoding, jsontext

# GitHub sends up to 25 MB, and a mail's attachments come to about as much.
LARGEST_BYTES = 32 * 2**20
MOST_FIELDS, MOST_FILES = 10_000, 100
_LONGEST_SCALAR = 1000
_JSON_LINES = re.compile(r"ndjson|jsonl|json-lines")
_OPENS_JSON = re.compile(r"\s*[{\[]")


class Unreadable(ValueError):
    """A body that cannot be read. The message completes "The body ..."."""


class Oversized(Unreadable):
    """A body that has too many bytes, fields or files."""


class Body(NamedTuple):
    """A webhook's body as JSON text, with the files that came in it."""

    json: str
    files: tuple[NewFile, ...]
    # Its short top-level fields, by which a sender's ids and handshakes are known.
    scalars: dict[str, Any]
    is_form: bool


class _Field(NamedTuple):
    name: bytes
    content: bytes
    charset: str | None = None
    file_name: str | None = None


def read(content: bytes, headers: Mapping[str, str], credentials: Collection[str] = ()) -> Body:
    """Read a body, less the fields named in `credentials`. Raises `Unreadable`."""
    content = _inflated(content, headers.get("content-encoding", "").strip().lower())
    head = Message()
    for name in ("content-type", "content-disposition"):
        head[name] = headers.get(name, "application/json")
    try:
        value, files, is_form = _value(content, head)
    except jsontext.UnusableJson as error:
        raise Unreadable(str(error)) from None
    for *parents, name in (path.split(".") for path in credentials):
        holder = value
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(name, None)
    scalars = {
        name: part
        for name, part in (value.items() if isinstance(value, dict) else ())
        if not isinstance(part, dict | list) and len(str(part)) <= _LONGEST_SCALAR
    }
    return Body(jsontext.dumps(value), tuple(files), scalars, is_form)


def _value(content: bytes, head: Message) -> tuple[Any, list[NewFile], bool]:
    """Return a body's value, its files, and whether it was a form."""
    kind, charset = head.get_content_type(), head.get_content_charset()
    if not content:
        return None, [], False
    if kind == "multipart/form-data":
        return *_form(_parts(content, head), charset), True
    is_form, is_text = "form-urlencoded" in kind, kind.startswith("text/") or kind.endswith("xml")
    text = decoding.decode(content, charset)
    # `curl -d` calls everything a form.
    if is_form and not _OPENS_JSON.match(text):
        return *_form(_pairs(content), charset), True
    if _JSON_LINES.search(kind):
        return [jsontext.loads(line) for line in text.split("\n") if line.strip()], [], False
    try:
        return jsontext.loads(text), [], False
    except jsontext.UnusableJson:
        if is_text:
            return jsontext.clean_text(text), [], False
        if is_form or "json" in kind:
            raise
    name = _file_name(head) or "body"
    return name, [NewFile(name, content)], False


def _inflated(content: bytes, coding: str) -> bytes:
    if coding not in ("gzip", "x-gzip", "deflate"):
        # Some senders put a charset or `identity` here, which says nothing of the bytes.
        if coding in ("br", "zstd", "compress"):
            raise Unreadable(f"is compressed with {coding}; only gzip and deflate are read")
        return content
    try:
        if coding == "deflate":
            stream = zlib.decompressobj()
            plain = stream.decompress(content, LARGEST_BYTES + 1)
            if len(plain) <= LARGEST_BYTES and not stream.eof:
                raise EOFError
        else:
            plain = gzip.GzipFile(fileobj=io.BytesIO(content)).read(LARGEST_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise Unreadable(f"is not the {coding} that its Content-Encoding says") from None
    if len(plain) > LARGEST_BYTES:
        raise Oversized(f"is over {LARGEST_BYTES // 2**20} MB once it is decompressed")
    return plain


def _pairs(content: bytes) -> list[_Field]:
    """Split a URL-encoded form into fields whose values are still bytes.

    Latin-1 carries each byte through, until the form has said what its charset is.
    """
    if b"\0" in content:
        raise Unreadable("is a form with NUL bytes, as UTF-16 has. Send it in UTF-8")
    try:
        pairs = parse_qsl(
            content.removeprefix(b"\xef\xbb\xbf").decode("latin-1"),
            keep_blank_values=True,
            encoding="latin-1",
            max_num_fields=MOST_FIELDS,
        )
    except ValueError:
        raise Oversized(f"has over {MOST_FIELDS:,} fields") from None
    return [_Field(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]


def _parts(content: bytes, head: Message) -> list[_Field]:
    """Split a multipart form into its fields."""
    fields: list[_Field] = []
    lines, data, endings = bytearray(), bytearray(), []

    def end_part() -> None:
        fields.append(_part(bytes(lines), bytes(data)))
        lines.clear()
        data.clear()
        if len(fields) > MOST_FIELDS:
            raise Oversized(f"has over {MOST_FIELDS:,} fields")

    def start_line(chunk: bytes, start: int, end: int) -> None:
        lines.extend(chunk[start:end] + b":")

    if not (boundary := head.get_boundary()):
        raise Unreadable("is a multipart form whose Content-Type names no boundary")
    try:
        MultipartParser(
            boundary.encode(errors="replace"),
            {
                "on_header_field": start_line,
                "on_header_value": lambda chunk, start, end: lines.extend(chunk[start:end]),
                "on_header_end": lambda: lines.extend(b"\n"),
                "on_part_data": lambda chunk, start, end: data.extend(chunk[start:end]),
                "on_part_end": end_part,
                "on_end": lambda: endings.append(True),
            },
        ).write(content)
    except FormParserError as error:
        raise Unreadable(f"is not a valid multipart form ({error})") from None
    if not endings:
        raise Unreadable("is a multipart form that ends before its last boundary")
    return fields


def _part(lines: bytes, content: bytes) -> _Field:
    head = Message()
    for line in decoding.decode(lines).split("\n")[:-1]:
        name, _, value = line.partition(":")
        head[name] = value.strip()
    if head.get("content-transfer-encoding", "").lower() in ("base64", "quoted-printable"):
        head.set_payload(content.decode("ascii", "surrogateescape"))
        content = cast(bytes, head.get_payload(decode=True))
    field = collapse_rfc2231_value(head.get_param("name", "", "content-disposition"))
    return _Field(
        field.encode(errors="replace"), content, head.get_content_charset(), _file_name(head)
    )


def _file_name(head: Message) -> str | None:
    try:
        name = head.get_filename()
    except (ValueError, TypeError):  # A name in an unknown charset, or in misnumbered parts.
        return ""
    return name and jsontext.clean_text(name)


def _form(fields: list[_Field], charset: str | None) -> tuple[Any, list[NewFile]]:
    """Return a form's value and its files.

    A field that is repeated becomes a list, and a field that holds a file has the file's name.
    """
    plain = {field.name: field.content for field in fields if field.file_name is None}
    # Browsers name a form's charset in `_charset_`, and PayPal names it in `charset`.
    named = (plain.get(b"_charset_") or plain.get(b"charset") or b"")[:40]
    # Unless the name reads the same in that charset, it is only the value of some field.
    if not charset and decoding.decode(named, name := decoding.decode(named)) == name:
        charset = name or None
    of_each = _sendgrids_charsets(plain.get(b"charsets", b""))
    values: dict[str, list[str]] = {}
    files = []
    for field in fields:
        name = jsontext.clean_text(decoding.decode(field.name))
        if field.file_name is None:
            text = decoding.decode(field.content, field.charset or of_each.get(name) or charset)
        elif field.content:
            # A mail's attachment may have no name.
            files.append(NewFile(text := field.file_name or name, field.content))
        else:
            text = field.file_name
        values.setdefault(name, []).append(jsontext.clean_text(text))
    if len(files) > MOST_FILES:
        raise Oversized(f"has over {MOST_FILES} files")
    form = {name: texts if len(texts) > 1 else texts[0] for name, texts in values.items()}
    # GitHub and Slack wrap their JSON in this field.
    if isinstance(payload := form.get("payload"), str) and _OPENS_JSON.match(payload):
        return jsontext.loads(payload), files
    return form, files


def _sendgrids_charsets(content: bytes) -> dict[str, str]:
    """Return each field's charset from SendGrid's `charsets` field.

    SendGrid leaves a mail's text in the encoding in which it came.
    """
    with suppress(jsontext.UnusableJson):
        if isinstance(listed := jsontext.loads(decoding.decode(content)), dict):
            return {name: each for name, each in listed.items() if isinstance(each, str)}
    return {}
