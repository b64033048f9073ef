"""The errors that the API answers with."""

from http import HTTPStatus
from typing import Self

from pydantic import ValidationError


class ApiError(Exception):
    """An error that goes to the client in OpenAI's shape. `param` names the field at fault."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        kind = "invalid_request_error"
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            kind = "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}
        self.status = status

    @classmethod
    def from_validation_error(cls, error: ValidationError) -> Self:
        """Return the error for the first problem that pydantic found in a request."""
        problem = error.errors()[0]
        param = None
        if problem["loc"]:
            param = str(problem["loc"][0])
        return cls(f"This engine refuses {param or 'this'}: {problem['msg']}", param)
