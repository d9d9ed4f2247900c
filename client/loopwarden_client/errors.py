"""The errors that the client raises."""


class LoopwardenError(Exception):
    """The base of this package's errors."""


class Unreachable(LoopwardenError):
    """Loopwarden gave no answer, however often it was asked."""


class ApiError(LoopwardenError):
    """Loopwarden answered with an error. `status` is the HTTP status."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message

    def __str__(self) -> str:
        return f"{self.message} ({self.status} {self.code})"


class NotRun(LoopwardenError):
    """A gate did not run its function. `status` says why, as in `declined` or `denied`."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.status})"
