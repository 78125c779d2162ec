"""Check a request's token, then parse and validate its body outside the event loop."""

import asyncio
import hmac
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

MAX_REPORTED_ERRORS = 100
bearer_scheme = HTTPBearer()


class AuthenticatedRoute(APIRoute):
    """A route that requires the server's token, if any, and checks it before reading the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        body_type: Any = self.body_field and self.body_field.field_info.annotation

        async def handle_request(request: Request) -> Response:
            if token := request.app.state.settings.token:
                await _check_token(request, token)
            return await handler(_ValidatingRequest(request, body_type))

        return handle_request


class _ValidatingRequest(Request):
    """FastAPI validates on the event loop, but does not revalidate an instance of `body_type`."""

    def __init__(self, request: Request, body_type: type[BaseModel]) -> None:
        super().__init__(request.scope, request.receive)
        self._body_type = body_type

    async def json(self) -> BaseModel:
        return await asyncio.to_thread(_parse_body, await self.body(), self._body_type)


async def _check_token(request: Request, token: str) -> None:
    authorization = await bearer_scheme(request)
    credentials = authorization.credentials if authorization else ""
    if not hmac.compare_digest(credentials.encode(), token.encode()):
        raise HTTPException(401, "The bearer token is invalid.", {"WWW-Authenticate": "Bearer"})


def _parse_body(body: bytes, body_type: type[BaseModel]) -> BaseModel:
    """Parse `body` with Pydantic, since `json` accepts unpaired surrogates, which are invalid."""
    try:
        return body_type.model_validate(from_json(body))
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)[:MAX_REPORTED_ERRORS]
        detail = [
            {"loc": ("body", *item["loc"]), "msg": item["msg"], "type": item["type"]}
            for item in errors
        ]
    except ValueError:
        detail = [{"loc": ("body", 0), "msg": "JSON decode error", "type": "json_invalid"}]
    raise HTTPException(422, detail)
