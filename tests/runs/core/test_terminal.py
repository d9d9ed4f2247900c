import random

import pytest

from runs.core.values.redaction import Redactor
from runs.core.workspaces import terminal

TOKEN, KEY = "tok-8f3a91c2e7", "-----BEGIN KEY-----\r\nMIIEvQIBADANBg\r\n-----END KEY-----"
REDACT = Redactor([TOKEN, KEY])
OUTPUT = (
    f"one\r\n\x1b[1m{TOKEN[:6]}\x1b[0m{TOKEN[6:]} 5%\r50%\n{KEY}\n-----BEGIN KEY-----\nno\nend\n"
)


@pytest.mark.parametrize("seed", range(20))
def test_output_in_any_pieces_shows_as_the_whole_does(seed):
    dice, feed = random.Random(seed), terminal.Feed(REDACT)
    cuts = sorted(dice.sample(range(len(OUTPUT)), dice.randint(1, 60)))
    pieces = (OUTPUT[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    whole = "one\n[redacted] 5%\n50%\n[redacted]\n-----BEGIN KEY-----\nno\nend\n"
    assert "".join(map(feed.add, pieces)) == whole == terminal.plain(OUTPUT, REDACT)


def test_output_that_was_cut_off_does_not_end_in_half_a_secret():
    assert terminal.without_its_last_word(f"key: {TOKEN[:-1]}") == "key: "
