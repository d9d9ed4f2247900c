"""Why a run is in its state. These names are stored, and programs read them in the API."""

from enum import StrEnum, auto


class Reason(StrEnum):
    # Before the first entry.
    NONE = ""

    # Queued: what lets it move again.
    STARTED = auto()
    DECIDED = auto()
    VOTED = auto()
    EDITED = auto()
    RULES_CHANGED = auto()
    EXPIRED = auto()
    REVIEWED = auto()
    UPGRADED = auto()
    RETRIED = auto()
    FORKED = auto()
    EVENT = auto()
    LATE_REPORT = auto()
    FINISHED = auto()
    RESUMED = auto()
    MESSAGE = auto()
    TIMER = auto()
    RELEASED = auto()
    RECOVERED = auto()
    HANDED_BACK = auto()
    TURN_ENDED = auto()
    NEXT_IN_LINE = auto()
    CHILD = auto()
    CALLED = auto()
    ANSWERED = auto()

    # Running.
    WORKING = auto()
    CANCELLING = auto()
    PAUSING = auto()

    # Waiting: for a time, or for something else to end.
    RETRY = auto()
    SLEEP = auto()
    SETTLING = auto()
    HALTED = auto()
    BREAKER = auto()
    RATE_LIMIT = auto()
    DUPLICATE = auto()
    TOOL_CHANGED = auto()
    NO_SANDBOX = auto()
    NOT_CONNECTED = auto()
    ANSWER = auto()
    WAIT_NODE = auto()
    PAUSED = auto()
    CHILDREN = auto()
    CALLER = auto()
    EARLIER_UNDO = auto()

    # Needs a person: the kind of the request.
    APPROVAL = auto()
    QUESTION = auto()
    UNKNOWN_OUTCOME = auto()
    STUCK = auto()

    # Exhausted: the budget, or a pool.
    STEPS = auto()
    SECONDS = auto()
    TOKENS = auto()
    COST = auto()
    EFFECTS = auto()
    POOL = auto()

    # Why a model call failed. It is the run's reason once there are no more tries.
    NO_API_KEY = auto()
    BAD_API_KEY = auto()
    UNKNOWN_MODEL = auto()
    PROVIDER_BILLING = auto()
    REQUEST_REFUSED = auto()
    MODEL_UNREACHABLE = auto()
    MODEL_UNAVAILABLE = auto()
    MODEL_TIMEOUT = auto()
    REFUSAL = auto()
    CONTEXT_WINDOW = auto()
    MAX_TOKENS = auto()
    UNUSABLE_REPLY = auto()

    # The other endings.
    IMPOSSIBLE = auto()
    NODE_FAILED = auto()
    ABANDONED = auto()
    NOT_ACCEPTED = auto()
    TOOL_FAILED = auto()
    CANCELLED = auto()
    VERIFIED = auto()
    MODEL_JUDGED = auto()
    UNVERIFIED = auto()
    UNDONE = auto()

    @classmethod
    def _missing_(cls, value: object) -> "Reason | None":
        """Keep a name that only another version knows, so that its journal can still be read."""
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_, unknown._value_ = value.upper(), value
        return unknown
