"""What all routes share: JSON replies, failures as `{"errors": [...]}`, parameter checks and the OpenAPI document."""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator
from starlette.exceptions import HTTPException

from updater.errors import UpdaterError

log = logging.getLogger(__name__)

JSON = "application/json"
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_SECURITY = {"bearer": {"type": "http", "scheme": "bearer"}, "basic": {"type": "http", "scheme": "basic"}}
_GUARD_FAILURES = {
    401: "API_TOKEN is set, and the request lacks it",
    403: "Neither API_TOKEN nor API_OPEN is set, and the address or the Host header is not loopback",
}

Json = dict[str, Any]


class Failure(msgspec.Struct):
    errors: list[str]


class HttpError(Exception):
    def __init__(self, status: int, *causes: str) -> None:
        super().__init__(*causes)
        self.reply = failure_reply(status, *causes)


@contextlib.contextmanager
def errors_as_status(status: int, kind: type[UpdaterError] = UpdaterError) -> Iterator[None]:
    """Gives our own errors that status. In a reply that has begun, it aborts the connection and logs nothing."""
    try:
        yield
    except kind as error:
        raise HttpError(status, str(error)) from None


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, {**_HEADERS, **(headers or {})}, JSON)


def streamed_reply(parts: Iterator[str | bytes], media_type: str, headers: Mapping[str, str] = {}) -> Response:
    """A failure in the first part sets the status. A later one aborts the connection, so the client knows of it."""
    first = next(parts)

    def body() -> Iterator[str | bytes]:
        yield first
        with errors_as_status(503):
            yield from parts

    return StreamingResponse(body(), headers={**_HEADERS, **headers}, media_type=media_type)


def failure_reply(status: int, *causes: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_reply(Failure(list(causes)), status, headers)


def add_error_handlers(app: FastAPI) -> None:
    for kind in (HttpError, RequestValidationError, HTTPException, UpdaterError, Exception):
        app.add_exception_handler(kind, _reply_to_error)


async def _reply_to_error(request: Request, error: Exception) -> Response:
    """Only a bug is logged: a server that is down would otherwise write a line for every request."""
    if isinstance(error, HttpError):
        return error.reply
    if isinstance(error, RequestValidationError):
        causes = (f"{each['loc'][-1]}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors())
        return failure_reply(400, *causes)
    if isinstance(error, HTTPException):
        return failure_reply(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, UpdaterError):
        return failure_reply(503, str(error))
    # Starlette wraps an HttpError when its reply has begun, and the connection is then broken off.
    if isinstance(error.__cause__, HttpError):
        return error.__cause__.reply
    message = f"Unexpected {type(error).__name__}; this is a bug, please report it"
    log.error("%s (%s %r)", message, request.method, request.scope["path"], exc_info=error)
    return failure_reply(500, message)


def one_of(choices: Collection[str], description: str) -> tuple[Any, AfterValidator]:
    """Annotations for a query parameter: one documents the choices, and one checks them."""
    check = matching("|".join(map(re.escape, choices)), f"expected one of {', '.join(filter(None, choices))}")
    return Query(description=description, json_schema_extra={"enum": list(choices)}), check


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(given: str) -> str:
        if not re.fullmatch(pattern, given):
            raise ValueError(expected)
        return given

    return AfterValidator(check)


def content(shape: object) -> Json:
    """The schema of a msgspec type, which FastAPI cannot make. `complete_openapi` gathers its definitions."""
    (schema,), definitions = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    return {JSON: {"schema": schema, "x-definitions": definitions}}


def replies(shape: object | None, failures: dict[int, str]) -> dict[int | str, Json]:
    found: dict[int | str, Json] = {200: {"content": content(shape)}} if shape else {}
    causes = failures | _GUARD_FAILURES
    return found | {status: {"description": cause, "content": content(Failure)} for status, cause in causes.items()}


def complete_openapi(app: FastAPI, *, guarded: bool) -> None:
    """Call it after the last route is added: FastAPI keeps the document that it makes here."""
    document = app.openapi()
    schemas: Json = {}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        responses = operation["responses"]
        # FastAPI's own answer to a bad parameter, which is a 400 here.
        if responses.get("422", {}).get("description") == "Validation Error":
            del responses["422"]
        for message in (operation.get("requestBody", {}), *responses.values()):
            schemas |= message.get("content", {}).get(JSON, {}).pop("x-definitions", {})
    document["components"] = {"schemas": schemas}
    if guarded:
        document["components"]["securitySchemes"] = _SECURITY
        document["security"] = [{scheme: []} for scheme in _SECURITY]
