"""The files of `kibana/`, as typed values. The comments in each file explain its keys."""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec

from updater.kibana.subject import Only, Subject, default_subject
from updater.resources import shipped_folder

Entry = TypeVar("Entry")


class _Strict(msgspec.Struct, forbid_unknown_fields=True):
    pass


class DataView(_Strict):
    name: str
    indices: str
    time: str | None = None
    identifiers: tuple[str, ...] = ()
    nanoseconds: tuple[str, ...] = ()


class Search(_Strict):
    title: str
    description: str
    query: str
    columns: tuple[str, ...]
    only: Only | None = None


class Metric(_Strict):
    type: Literal["count", "max", "last"]
    label: str
    field: str | None = None


class Bucket(_Strict):
    type: Literal["time", "terms"]
    label: str
    field: str = "@timestamp"
    by: str | None = None
    order: Literal["asc", "desc"] = "desc"
    size: int = 20
    role: Literal["axis", "series", "chart"] = "axis"


class Visualization(_Strict):
    title: str
    description: str
    kind: Literal["metric", "table", "line", "bars"]
    query: str
    metrics: tuple[Metric, ...]
    buckets: tuple[Bucket, ...]
    axis: str | None = None
    only: Only | None = None
    stacked: bool = True
    with_values: bool = False


class Row(_Strict):
    height: int
    panels: dict[str, int]


class Dashboard(_Strict):
    title: str
    description: str
    rows: tuple[Row, ...]
    only: Only | None = None


def read_source(name: str, kind: type[Entry], alias: str, subject: Subject | None = None) -> dict[str, Entry]:
    """The entries that apply to the subject, in its words."""
    subject = subject or default_subject()
    written = msgspec.toml.decode((shipped_folder("kibana") / f"{name}.toml").read_bytes())
    entries = _filled(written, subject.placeholders | {"alias": alias})
    return {key: msgspec.convert(entry, kind) for key, entry in entries.items() if subject.has(entry.get("only"))}


def _filled(value: Any, placeholders: Mapping[str, str]) -> Any:
    """After parsing and in one pass, so that quotes and braces in a dataset's words stay text."""
    if isinstance(value, str):
        return re.sub(r"\{(\w+)\}", lambda match: placeholders.get(match[1], match[0]), value)
    if isinstance(value, dict):
        return {_filled(key, placeholders): _filled(inner, placeholders) for key, inner in value.items()}
    return [_filled(inner, placeholders) for inner in value] if isinstance(value, list) else value
