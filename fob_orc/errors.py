"""Why the orchestrator said no. The same errors come from the rules and from the HTTP client."""

from lib_worker.errors import FobError


class Refused(FobError):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.exit_code = 2 if status == 400 else 1


class Unavailable(FobError):
    """The server or its database cannot be reached now. Trying again may work."""


def invalid(message: str) -> Refused:
    return Refused(400, "INVALID", message)


def forbidden(message: str) -> Refused:
    return Refused(403, "FORBIDDEN", message)


def not_found(message: str) -> Refused:
    return Refused(404, "NOT_FOUND", message)


def conflict(message: str, code: str = "CONFLICT") -> Refused:
    return Refused(409, code, message)
