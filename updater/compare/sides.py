"""Opens the two sides of a comparison, and reads both for a few records."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from updater.background import read_ahead
from updater.clock import HOUR
from updater.compare.index_mirror import IndexMirror
from updater.compare.mirror import Lookup, Mirror
from updater.compare.profile import Profile
from updater.compare.rules import RecordDiff, Rules, build_rules
from updater.database.connection import Connection
from updater.database.query import Query, describe
from updater.database.table import Table
from updater.progress import Progress
from updater.search.aliases import Index, read_alias
from updater.search.engine import Engine
from updater.settings import Settings
from updater.values.keys import Key

LOOKUP_BATCH_SIZE = 2000

_TIME_OUTSIDE_UTC = re.compile(r"T[\d:.]+[-+](?!00:00)\d\d:\d\d")


@dataclass(frozen=True)
class Sides:
    profile: Profile
    table: Table
    mirror: Mirror
    rules: Rules
    # The index that a load built, for a dataset that has loads.
    live: Index | None
    # A row that changed after this Unix time is too recent to judge.
    cutoff: float
    recheck_seconds: float
    # Whether two sides that share no id are a mistake in the set-up.
    needs_common_id: bool = False


@contextlib.contextmanager
def open_query(profile: Profile, settings: Settings, timeout: float) -> Iterator[tuple[Connection, Query]]:
    source = profile.source
    connection = Connection(settings.database_url, timeout, source.advice, row_security=source.row_security)
    with contextlib.closing(connection):
        yield connection, describe(connection, source)


@contextlib.contextmanager
def open_sides(
    profile: Profile,
    settings: Settings,
    engine: Engine | None,
    progress: Progress | None = None,
    *,
    now: float | None = None,
    fresh: bool = False,
) -> Iterator[Sides]:
    """Raises unless the query has rows, and the mirror has a field for each column. An export needs no `engine`.

    With `fresh`, rows are judged for a mirror that is read now, and not for the export that was loaded.
    """
    now = time.time() if now is None else now
    live = read_alias(engine, profile.index).built_live() if engine and profile.is_loaded else None
    timeout = engine.timeout if engine else settings.es_timeout_seconds
    with contextlib.ExitStack() as opened:
        connection, query = opened.enter_context(open_query(profile, settings, timeout))
        mirror: Mirror
        if engine:
            name = live.name if live else profile.index
            mirror = IndexMirror(engine, name, profile.dataset.filter, live.meta if live else None)
        else:
            # Imported here, since comparing with an index needs none of the exports' readers.
            from updater.compare.export_mirror import ExportMirror
            from updater.exports.fetching import fetch_export

            mirror = export = opened.enter_context(contextlib.closing(ExportMirror()))
            source = settings.model_copy(update={"export_source": profile.export})
            with fetch_export(source, None, progress or Progress()) as download:
                assert download is not None, "only a conditional request is answered with no export"
                export.read(download, profile, query, progress or Progress())
        if "instant" in query.key_format.kinds and any(
            _TIME_OUTSIDE_UTC.search(hit.id) for hit in mirror.fields.sample
        ):
            # These ids were made in the server's own zone, so the keys are spelt in it too.
            del connection.settings["TimeZone"]
        Table(connection, query, (), 1).require_rows()
        rules = build_rules(profile, connection, query, mirror.fields)
        # The fetch's age is capped, or a stalled mirror would make every recent change `pending`.
        read_at = max(live.meta.fetched_at, now - settings.export_max_age_hours * HOUR) if live and not fresh else now
        cutoff = read_at - profile.source.lag_seconds
        names = [column.name for column in rules.columns]
        table = Table(connection, query, names, settings.gkm_consistency_batch_size, cutoff if live else None)
        yield Sides(profile, table, mirror, rules, live, cutoff, settings.recheck_seconds)


def recheck(
    sides: Sides, keys: Sequence[Key], mirror: Lookup | None = None, *, with_values: bool = True
) -> Iterator[list[RecordDiff]]:
    """Reads both sides of these records now: the documents first, from `mirror` if given, and then the rows."""
    if not keys:
        return
    for found in mirror.look_up(keys) if mirror else read_ahead(sides.mirror.look_up(keys)):
        for rows in sides.table.look_up(list(found)):
            yield [sides.rules.diff(key, each, found[key], with_values=with_values) for key, each in rows.items()]
