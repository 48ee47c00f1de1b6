"""Leaves no trace on PostgreSQL: each statement is a read-only transaction with its own time limit."""

import contextlib
import math
import os
import socket
import time
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import psycopg2
from psycopg2.extensions import Column, parse_dsn
from psycopg2.sql import Composable

from updater.background import in_background
from updater.clock import attempts
from updater.errors import ServiceError, UpdaterError, UsageError

Statement = str | Composable

_CONNECT_TIMEOUT_SECONDS = 10
# A replica cancels a statement, or its whole session, when replaying the primary's changes has waited too long for it.
_CONFLICTS_WITH_RECOVERY = ("40001", "40P01")
# A server, a pooler or a firewall may have dropped a connection that waited while the index was read.
_MAX_IDLE_SECONDS = 1.5
_MAX_ATTEMPTS = 7


class QueryFailed(ServiceError):
    """The server is up, but refuses the query."""


class Advice(NamedTuple):
    """What to do when the query is not allowed, when it is wrong, and when row-level security is meant."""

    denied: str = "Grant this user SELECT on the columns that are compared."
    failed: str = "Check that the query fits this database."
    hidden: str = 'put "rowSecurity": true in dataset.json'


class Connection:
    def __init__(self, url: str, timeout: float, advice: Advice | None = None, *, row_security: bool = False) -> None:
        self._url, self._timeout, self.advice = url, timeout, advice or Advice()
        self._connection, self._used_at = self._connect(), time.monotonic()
        self.server_zone: str = self._connection.get_parameter_status("TimeZone") or "UTC"
        # Each holds for one statement, since a session's setting would reach the next client of a pooler.
        self.settings = {
            "statement_timeout": str(max(1, int(timeout * 1000))),
            # Compiling a short statement takes longer than running it.
            "jit": "off",
            # When off, a policy that would hide rows fails the query instead.
            "row_security": "on" if row_security else "off",
            # The rest fix how values are spelt, so that no verdict depends on the server's settings.
            "extra_float_digits": "1",
            "TimeZone": "UTC",
            "DateStyle": "ISO",
            "IntervalStyle": "postgres",
            "bytea_output": "hex",
        }

    def close(self) -> None:
        # Closing waits for a statement that hangs, so its socket goes first.
        if self._connection.closed:
            return
        with contextlib.suppress(OSError, psycopg2.Error):
            if self._connection.info.transaction_status == psycopg2.extensions.TRANSACTION_STATUS_ACTIVE:
                with socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate:
                    duplicate.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def rows(self, statement: Statement, **values: Any) -> list[tuple[Any, ...]]:
        """A `%` in the statement must be doubled only if there are `values`."""
        return self.execute(statement, **values)[1]

    def execute(self, statement: Statement, **values: Any) -> tuple[list[Column], list[tuple[Any, ...]]]:
        # Counted, not timed: a replica waits a while before it cancels each attempt.
        for attempt in islice(attempts(math.inf), _MAX_ATTEMPTS):
            if attempt > 1 or time.monotonic() - self._used_at > _MAX_IDLE_SECONDS:
                self.close()
                self._connection, self._used_at = self._connect(), time.monotonic()
            try:
                # The driver neither heeds signals nor gives up on a silent server, so it gets a thread of its own.
                return in_background(partial(self._fetch, statement, values)).result(self._timeout + 1)
            except TimeoutError:
                self.close()
                raise ServiceError(f"PostgreSQL gave no answer in {self._timeout:g} s; check the server.") from None
            except psycopg2.Error as error:
                failure = self._explain(error)
                if not _conflicts_with_recovery(error):
                    break
        raise failure

    def _fetch(self, statement: Statement, values: dict[str, Any]) -> tuple[list[Column], list[tuple[Any, ...]]]:
        with self._connection.cursor() as cursor:
            text = statement if isinstance(statement, str) else statement.as_string(cursor)
            settings = "".join(f"SET LOCAL {name} = '{value}'; " for name, value in self.settings.items())
            # Statements that are sent together form one transaction.
            cursor.execute(f"SET TRANSACTION READ ONLY; {settings}{text}", values or None)
            self._used_at = time.monotonic()
            return list(cursor.description or ()), cursor.fetchall()

    def _connect(self) -> "psycopg2.extensions.connection":
        try:
            given = parse_dsn(self._url)
        except psycopg2.Error:
            # The driver's message would quote the URL.
            raise UsageError("DATABASE_URL is not valid; check its options, and percent-encode its password") from None
        options: dict[str, Any] = {
            "connect_timeout": int(max(2, min(self._timeout, _CONNECT_TIMEOUT_SECONDS))),
            "application_name": "gkm-updater",
            **given,
            "client_encoding": "UTF8",
        }
        try:
            connection: psycopg2.extensions.connection = in_background(partial(psycopg2.connect, **options)).result()
        except psycopg2.Error as error:
            raise self._explain(error) from None
        connection.autocommit = True
        return connection

    def _explain(self, error: psycopg2.Error) -> UpdaterError:
        cause = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".?")
        if _conflicts_with_recovery(error):
            return ServiceError(
                f"The PostgreSQL replica cancelled a statement {_MAX_ATTEMPTS} times in a row: {cause}. "
                "Turn hot_standby_feedback on there, or raise max_standby_streaming_delay."
            )
        if error.diag.source_function == "check_enable_rls":
            return UsageError(
                f"Row-level security hides rows from this user, so a comparison would be wrong ({cause}). "
                f"Use a role that has BYPASSRLS. If the rows are meant to be hidden, {self.advice.hidden}."
            )
        if error.pgcode == "42501":
            return QueryFailed(f"PostgreSQL refused the query: {cause}. {self.advice.denied}")
        if error.pgcode == "57014":
            return ServiceError(f"PostgreSQL failed: {cause}. Index the query's key, or raise ES_TIMEOUT_SECONDS.")
        if (error.pgcode or "")[:2] in ("42", "22", "25", "0A", "3F"):
            return QueryFailed(f"The database query failed: {cause}. {self.advice.failed}")
        return ServiceError(f"PostgreSQL failed: {cause}. Check that it is running, and DATABASE_URL.")


def _conflicts_with_recovery(error: psycopg2.Error) -> bool:
    # A session that is ended gives no code.
    return error.pgcode in _CONFLICTS_WITH_RECOVERY or "conflict with recovery" in str(error)
