"""Who else writes the tables that a query reads, and whether those tables are the latest word."""

from psycopg2.sql import SQL

from updater.clock import attempts
from updater.database.query import subquery
from updater.database.table import Table
from updater.errors import ServiceError

_MAX_WAIT_SECONDS = 20
# Planning a query locks every table that it reads, also those behind views and its partitions.
_TABLES = """
SELECT FROM {} LIMIT 0;
SELECT DISTINCT c.oid, CASE
    WHEN pg_catalog.pg_is_in_recovery() THEN 'a replica'
    WHEN c.oid IN (SELECT srrelid FROM pg_catalog.pg_subscription_rel) THEN 'a logical replica of ' || c.relname
    WHEN c.relkind = 'm' THEN 'the materialized view ' || c.relname
END
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid() AND c.relkind IN ('r', 'p', 'm', 'f')
  AND c.relnamespace <> 'pg_catalog'::regnamespace
"""
_OPEN_TRANSACTIONS = """
SELECT virtualtransaction, pid FROM pg_catalog.pg_locks
WHERE relation = ANY(%(tables)s::oid[]) AND mode = 'RowExclusiveLock'
  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
"""


class Writers:
    def __init__(self, table: Table, timeout: float) -> None:
        self._connection, self._timeout = table.connection, min(timeout, _MAX_WAIT_SECONDS)
        tables = table.connection.rows(SQL(_TABLES).format(subquery(table.query.select)))
        self._tables = [oid for oid, _ in tables]
        # What the query reads in place of the primary's own tables, in words.
        self.copy: str | None = next((copy for _, copy in tables if copy), None)

    def wait(self) -> None:
        """Returns once the transactions that are writing now have ended. Later ones are not waited for."""
        writing = self._open_transactions()
        for attempt in attempts(self._timeout, 0.01, 0.5):
            if attempt > 1:
                writing &= self._open_transactions()
            if not writing:
                return
        raise ServiceError(
            f"A transaction (PostgreSQL's process {writing.pop()[1]}) has been writing to the query's tables for "
            f"{self._timeout:g} s, so the index may be ahead of the rows. Run again once it has ended."
        )

    def _open_transactions(self) -> set[tuple[object, ...]]:
        return set(self._connection.rows(_OPEN_TRANSACTIONS, tables=self._tables))
