"""The text and the files of a mail, from its tree of parts."""

import mimetypes
import re
from collections.abc import Iterator
from email.message import Message

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from runs.core.mail import headers
from runs.core.tools.responses import NewFile

_UNSEEN = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden")
_SIGNATURES = ("application/pkcs7-signature", "application/pgp-signature")
_OF_A_FORWARD = ("From", "Date", "Subject", "To", "Cc")
_TO_TEXT = MarkdownConverter(
    escape_asterisks=False,
    escape_underscores=False,
    heading_style="atx",
    table_infer_header=True,
    # A line break in the source is only a space.
    wrap=True,
    wrap_width=None,
    strip=["b", "strong", "i", "em"],
)


def text_of(part: Message) -> str:
    """Return what a mail program shows of a part, with the mails that it forwards."""
    kind, inner = part.get_content_type(), _parts_of(part)
    if kind == "message/rfc822" and inner:
        head = [f"{n}: {headers.words(inner[0][n])}" for n in _OF_A_FORWARD if inner[0][n]]
        return "\n".join(["---------- Forwarded message ----------", *head, "", text_of(inner[0])])
    if kind == "multipart/alternative":
        # The first is the plainest.
        return next(filter(None, map(text_of, inner)), "")
    if part.get_content_maintype() == "multipart" and inner:
        return "\n\n".join(filter(None, map(text_of, inner)))
    if not _is_shown(part):
        return ""
    text = headers.decoded(_content(part), part.get_content_charset()).replace("\r\n", "\n")
    if kind == "text/html":
        text = _without_markup(text)
    elif str(part.get_param("format")).lower() == "flowed":
        text = _unwrapped(text, drops_space=str(part.get_param("delsp")).lower() == "yes")
    lines = (line.rstrip() for line in text.replace("\xa0", " ").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")


def files_of(message: Message) -> Iterator[NewFile]:
    """Yield every attachment and inline image. Apple Mail puts them inside the HTML alternative."""
    for part in message.walk():
        kind = part.get_content_type()
        is_a_file = not (part.is_multipart() or _is_shown(part) or kind in _SIGNATURES)
        if is_a_file and (content := _content(part)):
            unnamed = f"{part.get_content_maintype()}{mimetypes.guess_extension(kind) or ''}"
            yield NewFile(headers.words(part.get_filename()) or unnamed, content)


def _parts_of(part: Message) -> list[Message]:
    inner = part.get_payload() if part.is_multipart() else []
    return [each for each in inner if isinstance(each, Message)]


def _content(part: Message) -> bytes:
    return content if isinstance(content := part.get_payload(decode=True), bytes) else b""


def _is_shown(part: Message) -> bool:
    # A multipart whose boundary is missing holds its whole body as text.
    is_text = part.get_content_type() in ("text/plain", "text/html") or (
        part.get_content_maintype() == "multipart" and not part.is_multipart()
    )
    return is_text and not part.get_filename() and part.get_content_disposition() != "attachment"


def _without_markup(html: str) -> str:
    page = BeautifulSoup(html, "html.parser")
    for tag in [*page.select("title, style, script, [hidden]"), *page.find_all(style=_UNSEEN)]:
        tag.extract()
    for image in page.find_all("img"):
        image.replace_with(f"[Image: {image['alt']}]" if image.get("alt") else "")
    # Signatures and newsletters are laid out with tables, which would bury their words in bars.
    layouts = {id(each) for each in page.select("table[role=presentation], table:has(table)")}
    cells = page.select("table, tbody, tr, td")
    for tag in [each for each in cells if id(_table_of(each)) in layouts]:
        tag.name = "div"
    return _TO_TEXT.convert_soup(page)


def _table_of(tag: Tag) -> Tag | None:
    return tag if tag.name == "table" else tag.find_parent("table")


def _unwrapped(text: str, *, drops_space: bool) -> str:
    """Join the lines that their sender wrapped, as RFC 3676 says."""
    lines: list[list[str]] = []
    open_quote = None
    for line in text.split("\n"):
        rest = line.lstrip(">")
        quote, rest = line[: len(line) - len(rest)], rest.removeprefix(" ")
        if quote != open_quote:
            lines.append([quote + " " * bool(quote)])
        open_quote = quote if rest.endswith(" ") and rest != "-- " else None
        lines[-1].append(rest[:-1] if drops_space and open_quote is not None else rest)
    return "\n".join(map("".join, lines))
