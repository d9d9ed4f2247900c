"""Seeded changes to valid samples, and values made from nothing."""

import copy
import json
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

CHARACTERS = (
    *"\x00\x01\x1a\x7f\x85\xa0\t\r\n \"'`\\/{}[]()<>,;:|#%&*+-=?!@$~^._09aZ",
    *"éßİǅ²٣½日\u0301\u200b\u2028\u202e\ufeff\uffff\ud800\udc00😀",
)
WORDS = (
    *("", " ", "null", "true", "NaN", "Infinity", "-0", "1e999", "1e-999", "0x1F", "1_0", "1,5"),
    *("9" * 5000, "\r\n", "..", "%00", "%zz", "\\u0000", "\\ud800", "\\U99999999", "<<", "~"),
    *("&a ", "*a", "!!", "!x ", "---\n", "%YAML 1.7\n---\n", "? ", "- ", ": ", "|", ">", "="),
    *("#", "#/", "${", "${secret:shop}", "{args}", "0001-01-01", "9999-12-31T23:59+23:59"),
)
NUMBERS = (0, 1, -1, 2, 255, 2**31, 2**63 - 1, -(2**63), 2**64, 10**400, 0.5, -0.0, 1e308, 5e-324)
_ODD = (None, True, False, [], {}, [[]], [None], [{}], {"": {}}, float("nan"), float("inf"))


class Chance(random.Random):
    def text(self) -> str:
        pieces = self.choices((*CHARACTERS, *WORDS), k=self.choice((1, 1, 2, 5, 12)))
        return "".join(pieces)

    def value(self, depth: int = 0) -> Any:
        match self.randrange(7 if depth < 3 else 4):
            case 0:
                return self.choice(NUMBERS)
            case 1 | 2:
                return self.text()
            case 4:
                return [self.value(depth + 1) for _ in range(self.randrange(4))]
            case 5:
                return {self.text(): self.value(depth + 1) for _ in range(self.randrange(4))}
            case 6 if self.random() < 0.2:
                levels = self.choice((30, 62, 66, 130, 240))
                return json.loads(self.choice(("[" * levels + "]" * levels, _nested(levels))))
        return copy.deepcopy(self.choice(_ODD))

    def changed_text(self, text: str) -> str:
        for _ in range(self.choice((1, 1, 1, 2, 4))):
            start = self.randint(0, len(text))
            end = start + self.choice((0, 0, 1, 1, 3, 20))
            match self.randrange(12):
                case 0:
                    return text[:start]
                case 1:
                    new = (text[start:end] or self.choice(CHARACTERS)) * self.choice((2, 70, 3000))
                case 2:
                    new = self.choice(CHARACTERS) * self.choice((70, 3000, 60_000))
                case 3 | 4:
                    new = ""
                case 5 | 6:
                    new = self.choice(re.findall(r"\w+|.*\n|.", text[:5000]) or [""])
                case _:
                    new = self.choice((*CHARACTERS, *WORDS))
            text = text[:start] + new + text[end:]
        return text

    def changed_bytes(self, content: bytes) -> bytes:
        if self.random() < 0.85:
            return encoded(self.changed_text(content.decode("utf-8", "replace")))
        at = self.randint(0, len(content))
        return content[:at] + self.randbytes(self.randint(0, 3)) + content[at + 1 :]

    def changed(self, sample: Any, grafts: Sequence[Any] = ()) -> Any:
        """`grafts` are mappings whose pairs mean something to the parser."""
        root = [copy.deepcopy(sample)]
        for _ in range(self.choice((1, 1, 1, 2, 3))):
            places = list(_places(root))
            owner, key = self.choice(places)
            old, (other, other_key) = owner[key], self.choice(places)
            match self.randrange(9):
                case 0 if owner is not root:
                    del owner[key]
                case 1:
                    owner[key] = copy.deepcopy(other[other_key])
                case 2 | 3 | 4 if isinstance(old, str):
                    owner[key] = self.changed_text(old)
                case 2 | 3 | 4 if isinstance(old, int | float):
                    owner[key] = self.choice(NUMBERS)
                case 2 if isinstance(old, dict):
                    old[self.choice((str(other_key), self.text()))] = self.value()
                case 2 | 3 if isinstance(old, list) and old:
                    old.insert(self.randrange(len(old)), copy.deepcopy(self.choice(old)))
                case 5 | 6 if grafts:
                    mappings = [o[k] for o, k in places if isinstance(o[k], dict)] or [{}]
                    self.choice(mappings).update(copy.deepcopy(self.choice(grafts)))
                case _:
                    owner[key] = self.value()
        return root[0]

    def body(self, sample: Any, grafts: Sequence[Any] = ()) -> bytes:
        if self.random() < 0.2:
            return self.changed_bytes(json.dumps(sample).encode())
        return json.dumps(self.changed(sample, grafts)).encode()


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _nested(levels: int) -> str:
    return '{"items":' * levels + "{}" + "}" * levels


def _places(value: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list) and depth < 14:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key], depth + 1)
