"""Secrets in files."""

import pytest

from runs.core.values.file_redaction import without_secrets


def redact(text):
    return text.replace("hunter22", "[redacted]")


@pytest.mark.parametrize("before", [0, 2046, 3998])
def test_a_secret_is_struck_from_utf_16_wherever_its_emoji_fall(before):
    text = "a" * before + "😀 hunter22"
    assert without_secrets(text.encode("utf-16"), redact) == redact(text).encode()


@pytest.mark.parametrize(
    "content", [b"\x08\x96\x01\x12\x08hunter22", b"#" * 9000 + b"hunter22\x1f\x8b\x08\x00\xe9"]
)
def test_a_file_that_rewriting_would_corrupt_is_dropped_only_if_it_holds_a_secret(content):
    assert without_secrets(content, redact) is None
    assert without_secrets(content, str) == content
