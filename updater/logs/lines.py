"""What a log line holds: ECS fields, and the tags that apply."""

import contextlib
import hashlib
import logging
import re
import signal
import socket
import uuid
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from pythonjsonlogger.msgspec import MsgspecFormatter

from updater import __version__
from updater.clock import iso
from updater.errors import Stopped, UpdaterError, UsageError

_tags: ContextVar[Mapping[str, Any] | None] = ContextVar("log_tags", default=None)
# JSON allows these unescaped, but a terminal acts on them: DEL, the C1 controls, line separators and direction marks.
_TERMINAL_CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


@contextlib.contextmanager
def tagged(**tags: Any) -> Iterator[None]:
    """Adds these fields to every line logged inside."""
    token = _tags.set({**(_tags.get() or {}), **tags})
    try:
        yield
    finally:
        _tags.reset(token)


def event(action: str, /, identity: tuple[object, ...] = (), **fields: Any) -> dict[str, Any]:
    """The `extra` of a line that is an event. Events reach Elasticsearch whatever LOG_LEVEL says.

    Lines with the same action and `identity` get the same `event.id`, and so are stored once.
    """
    return {"action": action, "identity": identity, "fields": fields}


def field_name(column: str) -> str:
    """A column's name as a key in a log line.

    The engine reads a dot as a path, and would reject the lines of `price.net` once `price` is a field. It also
    rejects a blank name.
    """
    return column.replace(".", "_") if column.strip() else f"_{column}"


def escape_controls(json_text: str) -> str:
    """The same JSON value, safe to print on a terminal."""
    if json_text.isascii() and "\x7f" not in json_text:
        return json_text
    return _TERMINAL_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def log_failure(logger: logging.Logger, error: BaseException) -> None:
    """Once, however many callers see the same error go by. Only a bug gets a traceback."""
    if vars(error).get("is_logged"):
        return
    vars(error)["is_logged"] = True
    extra = event("run-failed", error={"type": type(error).__name__})
    if isinstance(error, Stopped):
        logger.warning("Stopping on request (%s)", signal.Signals(error.signal_number).name)
    elif isinstance(error, UpdaterError):
        for problem in error.problems if isinstance(error, UsageError) else [str(error)]:
            logger.error("%s", problem, extra=extra)
    else:
        logger.error(
            "Unexpected %s; this is a bug, please report it", type(error).__name__, exc_info=error, extra=extra
        )


class JsonLines(MsgspecFormatter):
    def __init__(self, environment: str, alias: str, dataset: str = "") -> None:
        super().__init__()
        self._alias = alias
        self._constant = {
            "service": {"name": "updater", "version": __version__, "environment": environment},
            "host": {"name": socket.gethostname()},
            "alias": alias,
            **({"dataset": dataset} if dataset else {}),
        }

    def format(self, record: logging.LogRecord) -> str:
        # Made once, so that stderr and Elasticsearch get the same line with the same id.
        if "line" not in record.__dict__:
            record.line = escape_controls(super().format(record))
        return str(record.__dict__["line"])

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        given = record.__dict__
        fields = with_field_names(given.get("fields", {}))
        if identity := given.get("identity"):
            named = repr((self._alias, given["action"], identity)).encode()
            record.event_id = hashlib.blake2b(named, digest_size=16).hexdigest()
        else:
            record.event_id = uuid.uuid4().hex
        log_data["@timestamp"] = iso(record.created, "milliseconds")
        # A path or an argument may hold bytes that are not text.
        log_data["message"] = record.message.encode(errors="replace").decode()
        log_data["log"] = {"level": record.levelname.lower(), "logger": record.name}
        log_data.update(self._constant, **(_tags.get() or {}))
        log_data.update(fields)
        log_data["event"] = {"action": given.get("action", "log"), "id": given["event_id"], **fields.get("event", {})}
        if "exc_info" in message_dict:
            log_data["error"] = {**fields.get("error", {}), "stack_trace": message_dict["exc_info"]}


def with_field_names(fields: Mapping[str, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in fields.items():
        name = field_name(key) if isinstance(key, str) else key
        # With both `a.b` and `a_b`, the first becomes `a_b_`.
        while name != key and (name in fields or name in renamed):
            name += "_"
        renamed[name] = with_field_names(value) if isinstance(value, dict) else value
    return renamed
