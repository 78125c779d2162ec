"""Create the errors that reject a request, and convert them to responses."""

import json

from fastapi import Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException


def create_validation_error(
    field: str, message: object, location: str = "body"
) -> RequestValidationError:
    """Create the 422 error for `field`, which is in the request's "body" or "query" string."""
    error = {"loc": (location, field), "msg": str(message), "type": "value_error"}
    return RequestValidationError([error])


async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Respond like FastAPI's handler, but omit the input, which may not be serialisable."""
    clear_tracebacks(error)
    detail = [{key: item[key] for key in ("loc", "msg", "type")} for item in error.errors()]
    return Response(json.dumps({"detail": detail}), 422, media_type="application/json")


async def handle_http_error(request: Request, error: HTTPException) -> Response:
    clear_tracebacks(error)
    return await http_exception_handler(request, error)


def clear_tracebacks(error: BaseException | None) -> None:
    """Drop the tracebacks of `error` and its causes.

    An exception from a thread is in a reference cycle: future, exception, traceback, frame, future.
    Its frames would keep a replaced release in memory until the next garbage collection.
    """
    while error is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
