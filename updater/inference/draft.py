"""Turns what was found into a dataset.json and a query.sql, with a comment on each guess."""

import json
from collections.abc import Iterator
from itertools import count

from updater.causes.evidence import drift_allowance
from updater.database.catalogue import Source
from updater.database.sampling import MAX_NAME_BYTES, Selected, describe_condition, write_query
from updater.inference.fields import Match, Support
from updater.inference.ids import Filter, IdFormat
from updater.inference.steps import Inference
from updater.search.engine import Json
from updater.values.paths import plain_name

# `compare` knows the time of change by this name.
_TIME_OF_CHANGE = "updated_at"


def draft(found: Inference, *, row_security: bool) -> dict[str, str]:
    """The text of each file, by its name."""
    # In the order of the table's own key, whose index then serves `compare`.
    key = next((each for each in found.table.keys if {*each} == {*found.id_format.key}), found.id_format.key)
    selected = [
        Selected(column.name, "" if at else describe_ids(found), Source((), column)) for at, column in enumerate(key)
    ]
    paths = {plain_name(path) for path in (*found.unchecked, *(match.path for match in found.matches))}
    # A field may have the name of the key, and hold something else.
    options: dict[str, Json] = {column.name: {"ignore": True} for column in key if plain_name(column.name) in paths}
    for match in found.matches:
        name = _name_for(match, {each.name for each in selected}, paths)
        selected.append(Selected(name, _describe_match(match), match.source, match.labels, match.members))
        options[name] = {} if plain_name(name) == plain_name(match.path) else {"field": match.path}
        options[name] |= {} if match.is_ordered else {"order": False}
    if found.time_of_change and plain_name(_TIME_OF_CHANGE) not in {plain_name(each.name) for each in selected}:
        timed = sum(each is not None for each in found.categories[found.time_of_change][: found.row_count])
        comment = f"The time of change, by its name: {timed:,} of {found.row_count:,} rows have it. It is not compared."
        selected.append(Selected(_TIME_OF_CHANGE, comment, found.time_of_change))
        options[_TIME_OF_CHANGE] = {"ignore": True} if plain_name(_TIME_OF_CHANGE) in paths else {}
    description = {
        "format": "none",
        "index": found.index,
        "idKey": key[0].name if len(key) == 1 else [column.name for column in key],
        "idFormat": str(found.id_format) if len(key) > 1 or found.id_format != IdFormat(key) else None,
        "filter": found.filter.query if found.filter else None,
        "rowSecurity": row_security,
        "compare": {name: each for name, each in options.items() if each},
    }
    condition, is_rule = (found.split.condition, found.split.is_rule) if found.split else (None, False)
    query = write_query(found.table, list(_heading(found)), selected, condition, describe_rows(found), is_rule=is_rule)
    given = {name: value for name, value in description.items() if value}
    return {"query.sql": query, "dataset.json": json.dumps(given, indent=2) + "\n"}


def describe_ids(found: Inference) -> str:
    share = f"{len(found.with_rows):,} of {found.document_count:,}"
    return f"An id is {found.id_format}: {share} sampled documents have a row."


def describe_filter(shared: Filter) -> str:
    return (
        f"The index is shared, so dataset.json filters it by {shared.field}. That keeps {shared.kept:,} sampled "
        f"documents of this table, and leaves out {shared.left_out:,} others."
    )


def describe_rows(found: Inference) -> str:
    split = found.split
    if split and split.is_rule:
        return (
            f"Rows are indexed where {describe_condition(split.condition)}: {split.kept - split.kept_absent:,} of "
            f"{split.kept:,} such rows have a document, and {split.excluded - split.excluded_absent:,} of the "
            f"{split.excluded:,} others."
        )
    counted = f"{found.row_count - found.absent_count:,} of {found.row_count:,} sampled rows have a document."
    if split:
        return (
            f"Every row is expected: {counted} The others go with a value of {split.condition.source}, but are few "
            "enough to be drift. If the application leaves them out on purpose, uncomment the WHERE in query.sql."
        )
    if found.absent_count > drift_allowance(found.row_count):
        return f"Only {counted} No one column explains that. If the application leaves rows out, add a WHERE."
    return f"Every row is expected: {counted}"


def _heading(found: Inference) -> Iterator[str]:
    yield f"Written by `updater init` from a sample of {found.table.name} and {found.index}. Edit it freely."
    if found.filter:
        yield describe_filter(found.filter)
    if unexplained := [path for path, match in found.unchecked.items() if not match]:
        yield f"Not checked, since no column gives them: {', '.join(unexplained)}."
    for path, match in found.unchecked.items():
        if match and match.rival:
            yield f"Not checked: {path} is like both {match.source} and {match.rival}. Select the right one."
        elif match:
            yield (
                f"Not checked: {path} equals {match.source} in only {_share(match)}. It is computed, or badly drifted. "
                "If it should be equal, select it."
            )


def _describe_match(match: Match) -> str:
    if match.labels:
        return f"Labels, by the values: {_share(match)} agree. A number that is not listed here counts as a difference."
    how = "the values alone" if match.support == Support.VALUES else "name"
    if not match.tally.hits:
        return f"By name alone: it is empty in all {match.tally.total:,} sampled records."
    comment = f"By {how}: {'at best ' if match.members else ''}{_share(match)} agree."
    for step in (each for each in match.source.route if not each.is_indexed):
        comment += (
            f" Create an index on {step.table.name} ({step.columns[0].name}), or each row has to scan that table."
        )
    return comment


def _share(match: Match) -> str:
    return f"{match.tally.total - match.tally.misses:,} of {match.tally.total:,}"


def _name_for(match: Match, taken: set[str], paths: set[str]) -> str:
    """Names the column like the field, so that `compare` pairs them. Where SQL cannot, the name is `field_N`."""
    column = match.source.column.name
    own = [column] if plain_name(column) == plain_name(match.path) and not match.members else []
    usable = (name for name in (*own, match.path) if name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES)
    spare = (name for name in (f"field_{number}" for number in count(1)) if plain_name(name) not in paths)
    return next(name for names in (usable, spare) for name in names if name not in taken)
