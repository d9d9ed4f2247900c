"""The state of a call that has no result yet, in one part for each concern."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from runs.core.format import entries as e

# How long a call that is offered to its caller waits to be started.
OFFER_MS = 3_600_000


class Phase(StrEnum):
    """Where an open call stands between its proposal and its result."""

    PROPOSED = "proposed"
    ASKING = "asking"
    READY = "ready"
    SENT = "sent"
    # Only for a call that its caller runs: the caller may start it, or has done so.
    OFFERED = "offered"
    STARTED = "started"
    SLEEPING = "sleeping"
    IN_DOUBT = "in_doubt"
    DELEGATED = "delegated"


@dataclass(frozen=True)
class Admitted:
    """What the latest admission of a call found. It is empty until the call is admitted."""

    tool_version: str = ""
    effect: e.CallKind | None = None
    summary: str = ""
    # What will be sent, less its secrets.
    request: dict[str, Any] | None = None
    digest: str = ""
    # The versions of the rules that ask for a person, or else the names of those that allow it.
    asks: tuple[str, ...] = ()
    allowed_by: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Consent:
    """The request on which people last agreed that a call may leave."""

    request: str
    # How many of the call's attempts may have acted before that.
    arrivals_before: int = 0


@dataclass(frozen=True)
class Approval:
    """What people have said about a call."""

    # Who has agreed to the call's open request so far.
    voters: tuple[str, ...] = ()
    # Who had to approve the call, and so must agree before it is sent again.
    quorum: dict[str, Any] | None = None
    # Who agreed to its settled requests, and the digest, rule versions and preview that they saw.
    by: tuple[str, ...] = ()
    digest: str = ""
    asks: tuple[str, ...] = ()
    preview: e.CallPreviewed | None = None
    consent: Consent | None = None
    # The call was awaiting approval in a backup that has been restored.
    was_undecided: bool = False


@dataclass(frozen=True)
class Attempts:
    """The sendings of a call, and what they hold of the limits that runs share."""

    # The id and the deadline of the latest attempt.
    latest: str = ""
    deadline: int = 0
    first_sent_at: int = 0
    failures: int = 0
    error: str = ""
    not_before: int = 0
    # How many attempts may have acted, and how many of those nobody has ruled out.
    possible_arrivals: int = 0
    doubts: int = 0
    doubted: str = ""
    # The receipt of an earlier attempt, if it arrived while a resend was in flight.
    late_success: str = ""
    # The attempt that the call is presumed to have made after a backup was taken.
    presumed: e.CallDoubted | None = None
    shares: tuple[e.Share, ...] = ()
    unique: e.Unique | None = None


@dataclass(frozen=True)
class Lookups:
    """The reads that are made on a call's behalf: previews, checks and searches for its outcome."""

    last_at: int = 0
    # The entry that holds the latest look-up's result, until that result has been used.
    result_seq: int = 0
    preview: e.CallPreviewed | None = None
    preview_is_fresh: bool = False
    checks_seen: int = 0
    checks_passed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """A call that has no result yet."""

    id: str
    tool: str
    arguments: str
    key: str
    # For a look-up: the call on whose behalf it is made.
    lookup_for: str | None = None
    # In a flow: its node, the item that it starts, and why a person must confirm this new try.
    node: str = ""
    item: int = 0
    again: str = ""
    # The entry of the latest event that the model had not read when it proposed this call.
    event: int = 0
    phase: Phase = Phase.PROPOSED
    # The call of the same workspace that must end before this one is judged.
    behind: str = ""
    # The run that this call was delegated to.
    child: str = ""
    # Whether its caller runs it, and when it was last offered to that caller.
    is_for_caller: bool = False
    offered_at: int = 0
    # If a hook asked for it: when the hook stops waiting, and the directory that it names.
    hook_waits_until: int = 0
    directory: str = ""

    admitted: Admitted = Admitted()
    approval: Approval = Approval()
    attempts: Attempts = Attempts()
    lookups: Lookups = Lookups()

    @property
    def is_effect(self) -> bool:
        return self.admitted.effect in e.EFFECTS

    @property
    def awaits_mail(self) -> bool:
        """Whether this is an admitted call of a mailbox's `wait`."""
        return self.admitted.effect == "builtin" and bool(self.admitted.tool_version)

    @property
    def is_under_way(self) -> bool:
        """Whether a worker or the caller is making an attempt."""
        return self.phase in (Phase.SENT, Phase.STARTED)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the call may have acted, and no answer is expected any more."""
        return bool(self.attempts.doubts) and not self.is_under_way

    @property
    def can_be_withdrawn(self) -> bool:
        """Whether no attempt is under way, and none is in doubt."""
        return not (self.is_under_way or self.attempts.doubts)

    @property
    def callers_deadline(self) -> int | None:
        """When the caller must have started the call or reported on it, if that is awaited."""
        if self.phase is Phase.OFFERED:
            # A hook whose web process died could not withdraw its call.
            return min(self.offered_at + OFFER_MS, self.hook_waits_until or 2**62)
        return self.attempts.deadline if self.phase is Phase.STARTED else None

    @property
    def is_editable(self) -> bool:
        """Whether a person may change the arguments.

        A look-up is evidence about another call, a call that was sent has used its key, and an
        undo with other arguments would undo something else.
        """
        return not (self.lookup_for or self.attempts.latest or self.id.startswith(e.UNDO_CALL))

    @property
    def is_approved_and_unsent(self) -> bool:
        """Whether people have agreed to the call, and no attempt has left since."""
        consent, attempts = self.approval.consent, self.attempts
        if not consent or attempts.doubts:
            return False
        if self.is_effect:
            return attempts.possible_arrivals == consent.arrivals_before
        return self.phase in (Phase.PROPOSED, Phase.READY, Phase.OFFERED) and not attempts.latest

    def can_be_revoked_on(self, request: str) -> bool:
        """Whether the verdict on this request can still be taken back.

        Once the call has been sent, only the verdict that lets it be sent again can be taken back.
        """
        consent = self.approval.consent
        is_what_counts = not self.attempts.possible_arrivals or (
            consent is not None and consent.request == request
        )
        return self.is_approved_and_unsent and is_what_counts

    @property
    def has_fresh_evidence(self) -> bool:
        """Whether this is an effect with a fresh preview, or a look-up's result not yet used."""
        return self.is_effect and bool(self.lookups.preview_is_fresh or self.lookups.result_seq)
