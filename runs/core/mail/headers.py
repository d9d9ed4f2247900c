"""The headers of a mail that came in, as text."""

import re
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import getaddresses

from runs.core.values import decoding, jsontext

LONGEST, MOST_PEOPLE, MOST_REFERENCES = 20_000, 100, 30
_ID = re.compile(r"<[!-;=?-~]{1,250}>")
# Mail programs give these labels to the larger character sets that grew out of them.
_MEANT = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "ks_c_5601-1987": "cp949",
    "euc-kr": "cp949",
    "shift_jis": "cp932",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
}


class _AsText(Compat32):
    """Gives each header as one line. The newer policies raise on many a real header."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        line = re.sub(r"[\r\n]", "", value[:LONGEST])
        return line if line.isascii() else decoding.decode(line.encode(errors="surrogateescape"))


def parsed(raw: bytes) -> Message:
    return message_from_bytes(raw, policy=_AsText())


def decoded(content: bytes, charset: str | None) -> str:
    return decoding.decode(content, _MEANT.get(charset or "", charset))


def words(header: str | None) -> str:
    """Return a header's text with its encoded words decoded, as one line."""
    try:
        parts = decode_header(header or "")
    except HeaderParseError:
        parts = [(header or "", None)]
    text = "".join(
        part
        if isinstance(part, str)
        else decoded(part, charset)
        if charset
        else part.decode("raw-unicode-escape", errors="replace")
        for part, charset in parts
    )
    return " ".join(jsontext.clean_text(text).split())


def people(message: Message, header: str) -> dict[str, str]:
    """Return the addresses in a header, in lower case, each with its name."""
    # After a comma at its end, a newer Python finds no address at all in a list.
    lists = (re.sub(r"[\s,;]+$", "", each) for each in message.get_all(header, []))
    found = [pair for each in lists for pair in getaddresses([each])][:MOST_PEOPLE]
    return {words(at).lower(): words(name) for name, at in found if "@" in at and "=?" not in at}


def ids(message: Message, header: str) -> list[str]:
    """Return the first message id in a header, which names the thread, and the last ones."""
    found = _ID.findall(message.get(header) or "")
    return found[:1] + found[1:][-MOST_REFERENCES:]


def fingerprint(message: Message) -> str:
    """Return what recognizes a message by its headers alone, on whichever server it lies."""
    marks = [words(message.get(name)) for name in ("Message-ID", "Date", "From", "Subject")]
    return jsontext.digest(jsontext.dumps(marks))
