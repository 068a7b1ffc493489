"""Errors that say whose fault they are."""


class InputError(ValueError):
    """A file, flag or configuration is wrong. The message names the cause."""


class ApiError(Exception):
    """The API server refused a request. `status` is 0 when no reply came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
