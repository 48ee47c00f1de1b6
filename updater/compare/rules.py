"""Judges one record: its rows against its documents, a column at a time. Every verdict comes from here."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import msgspec
from xxhash import xxh3_64_hexdigest

from updater.causes.cause import PRESENCE, Cause
from updater.causes.clues import MAPPING, Symptom, dropped_by_engine, examine
from updater.compare.mirror import Fields
from updater.compare.profile import OwnRule, Profile
from updater.database.connection import Connection
from updater.database.query import Query, is_row_time, require_column
from updater.database.table import WHOLE_ROW, Row, always_null
from updater.errors import UsageError
from updater.search.reading import Hit
from updater.values.equality import Rule, rule_for
from updater.values.keys import Key
from updater.values.paths import nearest_names, spellings_of, value_at
from updater.values.showing import MAX_SHOWN, shown, shown_pair
from updater.values.types import ColumnType, CompareOptions
from updater.words import listed

# A record is `gone` when neither side has it, and `too-large` when one side's is over the limit.
Verdict = Literal["sync", "different", "missing", "extra", "pending", "too-large", "gone"]
UNSYNC_VERDICTS = ("different", "missing", "extra")
# By field, as text for people. None tells NULL from the empty text on the other side.
Shown = dict[str, str | None]

_MAX_COLUMNS_NAMED = 5


class RecordDiff(msgspec.Struct, array_like=True, gc=False):
    """How one record's two sides compare. A side that lacks the record has no values."""

    key: Key
    verdict: Verdict
    fields: tuple[str, ...] = ()
    database: Shown = {}
    mirror: Shown = {}
    changed_at: float | None = None
    created_at: float | None = None
    # The row's place in the order in which the table was read.
    position: int | None = None
    # The verdict that a `pending` record would have if its row were older.
    excused: Verdict | None = None
    # How many rows and documents have its key.
    rows: int = 1
    documents: int = 1
    # For each of `wrong_fields`: the patterns that its values fit, a digest of each side's whole value, and its cause.
    clues: dict[str, tuple[str, ...]] = {}
    digests: dict[str, tuple[str, str]] = {}
    causes: dict[str, Cause] = {}
    # By column that differs at one path inside it: that path, and both values there.
    places: dict[str, tuple[str, str | None, str | None]] = {}
    # While it is rechecked: the digests that have stayed the same, with "" for a side that changed.
    steady: dict[str, tuple[str, str]] = {}
    note: str = ""

    @property
    def wrong_fields(self) -> tuple[str, ...]:
        """What is wrong: the differing fields, or the record's presence."""
        return (self.fields or (PRESENCE,)) if self.verdict in UNSYNC_VERDICTS else ()

    @property
    def held(self) -> set[str]:
        """A digest of each wrong value that the mirror holds, with its field."""
        return {xxh3_64_hexdigest(f"{name}\0{theirs}".encode()) for name, (_, theirs) in self.digests.items()}

    @property
    def is_repeated(self) -> bool:
        return self.rows > 1 or self.documents > 1

    def fault_digest(self, field: str) -> str:
        """Of both values of one of `wrong_fields`. Cases and acceptances store it."""
        return "".join(self.digests[field])


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    # After a field is renamed, an index has both spellings, and each document has one.
    paths: Sequence[str]
    # By concrete index, since the indices of an alias may map a field differently.
    rules: Mapping[str, Rule]
    # A document need not repeat its key, and may hold its whole id instead.
    is_key: bool = False
    own_rule: OwnRule | None = None

    def rule(self, index: str) -> Rule:
        return self.rules.get(index) or next(iter(self.rules.values()))

    def value_in(self, document: Any) -> Any:
        for path in self.paths:
            if (value := value_at(document, path)) is not None:
                return value
        return None

    def is_equal(self, row: Row, hit: Hit) -> bool:
        theirs = self.value_in(hit.source)
        if self.is_key and theirs in (None, row.key):
            return True
        ours = row.values[self.name]
        return self.rule(hit.index).equal(ours, theirs) and not (hit.ignored and self._dropped(ours, theirs, hit))

    def symptom(self, ours: Any, theirs: Any, hit: Hit) -> Symptom:
        rule = self.rule(hit.index)
        dropped = hit.ignored and rule.equal(ours, theirs) and self._dropped(ours, theirs, hit)
        return dropped or examine(rule, ours, theirs)

    def _dropped(self, ours: Any, theirs: Any, hit: Hit) -> Symptom | None:
        """The engine lists some of what it did not index. Of those, a sub-field such as `name.keyword` is let off."""
        for path, name in product(self.paths, hit.ignored):
            is_inside = f"{name}.".startswith(f"{path}.")
            if is_inside and (symptom := dropped_by_engine(self.rule(hit.index), name[len(path) :], ours, theirs)):
                return symptom
        return None


class Rules:
    """`fields` are the columns besides the key. `not_compared` are those of them that the mirror does not have."""

    def __init__(self, columns: Sequence[Column], fields: Sequence[str], key_field: str) -> None:
        self.columns, self.fields, self.key_field = columns, tuple(fields), key_field
        self.not_compared = tuple(name for name in fields if all(column.name != name for column in columns))

    def diff(
        self, key: Key, rows: Sequence[Row], hits: Sequence[Hit], *, with_values: bool | None = None
    ) -> RecordDiff:
        """A key that either side repeats is never in sync. By default only a difference has values."""
        if not rows and not hits:
            return RecordDiff(key, "gone", rows=0, documents=0)
        if rows and hits and (any(row.too_large for row in rows) or any(hit.too_large for hit in hits)):
            return RecordDiff(key, "too-large")
        row, hit, differing = self._worst_pair(rows, hits)
        diff = RecordDiff(key, "sync", differing, rows=row.copies if row else 0, documents=len(hits))
        if row is None or hit is None or differing or diff.is_repeated:
            diff.verdict = "extra" if row is None else "missing" if hit is None else "different"
        elif not with_values:
            return diff
        if with_values is not False:
            self._add_values(diff, row, hit)
        if row is not None:
            diff.changed_at, diff.created_at = row.changed_at, row.created_at
            is_recent = row.recent == WHOLE_ROW or differing == (row.recent,)
            if is_recent and row.copies == 1 and (differing or hit is None):
                diff.verdict, diff.excused = "pending", diff.verdict
        return diff

    def _worst_pair(self, rows: Sequence[Row], hits: Sequence[Hit]) -> tuple[Row | None, Hit | None, tuple[str, ...]]:
        worst: tuple[Row | None, Hit | None, tuple[str, ...]] = (next(iter(rows), None), next(iter(hits), None), ())
        for row, hit in product(rows, hits):
            differing = tuple([column.name for column in self.columns if not column.is_equal(row, hit)])
            if len(differing) > len(worst[2]):
                worst = row, hit, differing
        return worst

    def _add_values(self, diff: RecordDiff, row: Row | None, hit: Hit | None) -> None:
        columns = [column for column in self.columns if not column.is_key or column.name in diff.fields]
        ours = {column.name: _as_reported(column, row.values[column.name]) for column in columns} if row else {}
        theirs = {column.name: column.value_in(hit.source) for column in columns} if hit else {}
        if diff.verdict == "different" and not diff.fields:
            diff.fields = (self.key_field,)
            ours[self.key_field] = _with_count(diff.key, diff.rows)
            theirs[self.key_field] = _with_count(diff.key, diff.documents)
        diff.digests = digests_of(diff.verdict, diff.fields, ours, theirs)
        if diff.is_repeated:
            # It gets no clues, and digests of its own, so that nothing accepted of its values covers it.
            diff.note = _describe_repeats(diff.rows, diff.documents)
            diff.digests = {field: (f"{one}+", other) for field, (one, other) in diff.digests.items()}
        diff.database = {name: shown(value) for name, value in ours.items()}
        diff.mirror = {name: shown(value) for name, value in theirs.items()}
        for column in columns:
            if hit and column.name in diff.fields:
                _add_symptom(diff, column, ours[column.name], theirs[column.name], hit)


def _add_symptom(diff: RecordDiff, column: Column, ours: Any, theirs: Any, hit: Hit) -> None:
    path, clues, one, other = column.symptom(ours, theirs, hit)
    if not diff.is_repeated:
        diff.clues[column.name] = clues
        if path:
            diff.places[column.name] = path, one, other
    if clues and clues[0].startswith(MAPPING):
        # The two values alone would look the same.
        one, other = (f"{path[1:]}: {each}" if path else each for each in (one, other))
    elif path or type(ours) is list:
        one, other = shown_pair(ours, theirs)
    diff.database[column.name], diff.mirror[column.name] = (one or "", other or "") if one or other else (one, other)


def digests_of(
    verdict: str, fields: Sequence[str], database: Mapping[str, Any], mirror: Mapping[str, Any]
) -> dict[str, tuple[str, str]]:
    """Cases and acceptances store these, so the recipe must never change."""
    if not fields:
        sides = (_digest("".join(map(_digest, side.values()))) if side else verdict for side in (database, mirror))
        return {PRESENCE: (next(sides), next(sides))}
    return {field: (_digest(database.get(field)), _digest(mirror.get(field))) for field in fields}


def _digest(value: Any) -> str:
    text = shown(value)
    return xxh3_64_hexdigest((text if len(text) < MAX_SHOWN else repr(value)).encode(errors="replace"))


def _as_reported(column: Column, value: Any) -> Any:
    return column.own_rule.spelling([value])[0] if column.own_rule else value


def _with_count(key: Key, count: int) -> str:
    return f"{key} ({count} times)" if count > 1 else key


def _describe_repeats(rows: int, documents: int) -> str:
    sides = [f"the query gives {rows} rows"] * (rows > 1) + [f"the index holds {documents} documents"] * (documents > 1)
    return f"Its key is repeated: {' and '.join(sides)} with it."


def build_rules(profile: Profile, connection: Connection, query: Query, fields: Fields) -> Rules:
    """Pairs each column with its field. Raises UsageError for a column that the mirror lacks."""
    options = {
        require_column(name, [*query.columns, *query.ignored], "`compare` in dataset.json"): each
        for name, each in profile.dataset.compare.items()
    }
    wanted = {
        name: options.get(name, CompareOptions()).field or name for name in query.columns if name not in query.ignored
    }
    lacking: list[str] = []
    if profile.compared_fields:
        lacking = [name for name in profile.optional_fields if name in wanted and not fields.is_filled(name)]
        paths = {name: [path] for name, path in wanted.items() if name not in lacking}
    else:
        paths, lacking = _find_paths(profile, connection, query, fields, wanted)

    from_csv = fields.from_csv or profile.dataset.format == "csv"

    def column(name: str) -> Column:
        own, kind = profile.own_rules.get(name), query.columns[name]
        # Indices that map the field alike share one rule.
        made: dict[str, Rule] = {}
        rules = {}
        for index, mapping in fields.mappings_of(paths[name][0]).items():
            is_synthetic, its_options = index in fields.synthetic, options.get(name, CompareOptions())
            try:
                rule = (
                    own.rule
                    if own
                    else rule_for(kind, its_options, mapping, from_csv=from_csv, is_synthetic=is_synthetic)
                )
            except UsageError as error:
                hint = _hint_to_ignore(profile, name)
                raise UsageError(f"The column {name} cannot be compared with {index}: {error}. {hint}") from None
            rules[index] = made.setdefault(repr((mapping, is_synthetic)), rule)
        return Column(name, kind, paths[name], rules, name in query.keys, own)

    names = [name for name in query.compared if name in paths or name in lacking]
    return Rules([column(name) for name in wanted if name in paths], names, query.source.separator.join(query.keys))


def _find_paths(
    profile: Profile, connection: Connection, query: Query, fields: Fields, wanted: Mapping[str, str]
) -> tuple[dict[str, list[str]], list[str]]:
    """The fields of each column that has any, and the columns that have none but are left out."""
    # The two times serve `pending`, so the mirror need not have them, unless their field is named.
    required = [name for name in query.compared if not (is_row_time(name) and wanted[name] == name)]
    paths = _match(wanted, fields.known)
    if any(name not in paths for name in required):
        paths = _match(wanted, fields.complete())
    shares_any = any(name in paths for name in query.compared)
    if lacking := [name for name in required if name not in paths]:
        # An engine creates no field for a value that is always null.
        paths |= {name: [wanted[name]] for name in always_null(connection, query, lacking)}
        lacking = [name for name in lacking if name not in paths]
    # An empty index lacks no field in particular: every row is missing from it.
    if lacking and fields.sample and not (profile.shared_columns and shares_any):
        unused = set(fields.known).difference(*paths.values())
        nearest = {name: nearest_names(wanted[name], unused) for name in lacking}
        likeliest = sorted(lacking, key=lambda name: not nearest[name])
        named = listed([_with_nearest(name, nearest[name]) for name in likeliest], _MAX_COLUMNS_NAMED, "; ")
        raise UsageError(
            f"{fields.name} has no field for the column{'s' * (len(lacking) > 1)} {named}. "
            + _hint_for_lacking(profile, lacking, shares_any)
        )
    return paths, lacking


def _match(wanted: Mapping[str, str], fields: Collection[str]) -> dict[str, list[str]]:
    """A field that has one column's very name is no other column's."""
    taken = set(wanted.values())
    found = {
        column: [path for path in spellings_of(name, fields) if path == name or path not in taken]
        for column, name in wanted.items()
    }
    return {column: paths for column, paths in found.items() if paths}


def _with_nearest(column: str, nearest: Sequence[str]) -> str:
    """Never with a value: `SELECT *` may hold a password hash."""
    return f"{column} (nearest: {', '.join(nearest)})" if nearest else column


def _hint_to_ignore(profile: Profile, column: str) -> str:
    if profile.is_one_off:
        return f"Leave it out with --ignore {shlex.quote(column)}."
    return f'Leave it out with "compare": {{"{column}": {{"ignore": true}}}} in dataset.json.'


def _hint_for_lacking(profile: Profile, lacking: Sequence[str], shares_any: bool) -> str:
    if not profile.is_one_off:
        return (
            f'Leave it out of query.sql, or add "compare": {{"{lacking[0]}": {{"ignore": true}}}} to dataset.json. '
            'For a field of another name, give that as "field" there.'
        )
    is_short = len(lacking) <= _MAX_COLUMNS_NAMED
    flags = " ".join(f"--ignore {shlex.quote(name)}" for name in lacking) if is_short else "--ignore"
    shared = " or with --shared-columns" if shares_any else ""
    return f"Leave out what it lacks with {flags}{shared}, or rename a column in a --query.{init_hint(profile)}"


def init_hint(profile: Profile) -> str:
    if profile.export:
        return ""
    command = shlex.join(["updater", "init", "--table", profile.source.table or "NAME", "--index", profile.index])
    return f" `{command}` works out how the application builds its documents."
