"""What an exchange with a service proves, and what the model is told of it."""

import codecs

from runs.adapters.http import MAX_DOWNLOAD_BYTES, Exchange
from runs.claim import Claim
from runs.core import entries as e
from runs.core import jsontext
from runs.core.moves import shorten
from runs.core.state import Call

RESULT_CHARACTERS = 20_000
# To a resend, these can come from a service that has not looked at the first attempt.
_SAY_NOTHING_OF_EARLIER = (401, 403, 409)


def judge(
    claim: Claim, call: Call, intent: e.CallSent, exchange: Exchange, retry_at: int
) -> e.CallReceipt | e.CallFailed:
    status, redact = exchange.status, claim.catalog.redact
    body = redact(_decoded(exchange))

    def failed(detail: str, *, may_have_acted: bool) -> e.CallFailed:
        resent_blindly = call.effect != "write" or not may_have_acted
        return e.CallFailed(
            call=call.id,
            attempt=intent.attempt,
            detail=detail,
            may_have_acted=may_have_acted,
            retry_at=retry_at if resent_blindly else claim.tip.now(),
        )

    # An effect's status is its receipt, even if the body then breaks off. A read needs its body.
    if status is None or (exchange.trouble and not call.is_effect):
        return failed(redact(exchange.trouble), may_have_acted=exchange.sent)
    said = f"The service answered {status}" + (f": {shorten(body, 300)}" if body.strip() else ".")
    if status == 429:
        return failed(said, may_have_acted=False)
    # A 302 after a write may mean "done, look there" or "sign in first".
    if status >= 500 or status == 408 or (status == 302 and call.is_effect):
        return failed(said, may_have_acted=True)
    if call.possible_arrivals and (
        status == 409 or (call.doubts and status in _SAY_NOTHING_OF_EARLIER)
    ):
        return failed(said, may_have_acted=status == 409)

    ok = status < 300 or (status == 303 and call.is_effect)
    text = (
        body[:RESULT_CHARACTERS]
        if body.strip()
        else f"The service answered {status}, with no body."
    )
    if not ok and body.strip():
        text = f"The service answered {status}: {text}"
    if 300 <= status < 400:
        text += f"\nIt pointed to {shorten(redact(exchange.location))}; redirects are not followed."
    if len(body) > RESULT_CHARACTERS:
        text += f"\n[Cut: these are the first {RESULT_CHARACTERS:,} of {len(body):,} characters.]"
    if exchange.too_large:
        text += f"\n[The download was stopped at {MAX_DOWNLOAD_BYTES // 2**20} MB.]"
    if exchange.trouble:
        text += "\n[The rest of the answer was lost.]"
    return e.CallReceipt(
        call=call.id,
        attempt=intent.attempt,
        ok=ok,
        status=status,
        text=text,
        took=exchange.took,
        output=claim.tip.keep(body) if len(body) > RESULT_CHARACTERS else None,
    )


def _decoded(exchange: Exchange) -> str:
    try:
        text = exchange.body.decode(codecs.lookup(exchange.charset or "utf-8").name, "replace")
    except (LookupError, ValueError):
        text = exchange.body.decode("utf-8", "replace")
    return jsontext.clean_text(text.removeprefix("\ufeff"))
