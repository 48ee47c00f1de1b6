"""Fetches and reads an export as a load does, with no server."""

import io
from contextlib import contextmanager
from unittest import mock

import pytest

from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.fetching import fetch_export, source_hash
from updater.exports.inference import complete_mappings
from updater.exports.records import Records, Rejection
from updater.progress import Progress
from updater.search.aliases import IndexMeta
from updater.settings import Settings


@contextmanager
def fetch(source, known=None, progress=None, **settings):
    """`known` are the validators of an earlier download. Attempts follow each other with no pause."""
    timeouts = {"es_timeout_seconds": 20, "export_timeout_seconds": 30}
    chosen = Settings.model_construct(export_source=str(source), **timeouts | settings)
    meta = known and IndexMeta(source_hash=source_hash(chosen), **known._asdict())
    with (
        mock.patch("updater.exports.fetching._FIRST_PAUSE_SECONDS", 0),
        fetch_export(chosen, meta, progress or Progress()) as download,
    ):
        yield download


def dataset(export_format="json", id_keys=("id",), types=None, transform=None, **fields):
    """`types` gives each mapped field's type, or its whole mapping."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in (types or {}).items()}
    mappings = {"properties": properties} if properties else {}
    return Dataset(name="items").replace(
        id_keys=tuple(id_keys), format=export_format, mappings=mappings, transform=transform, **fields
    )


def read(described, export, live_reading=None):
    """The documents by id, and the rejections as text."""
    content = export.encode() if isinstance(export, str) else export
    mappings = complete_mappings(described, lambda: io.BytesIO(content), {"reading": live_reading or {}})
    records = list(Records(described, io.BytesIO(content), mappings))
    documents = {record[1]: record[2] for record in records if not isinstance(record, Rejection)}
    return documents, [str(record) for record in records if isinstance(record, Rejection)]


def refusal(described, export, live_reading=None):
    with pytest.raises(ExportRefused) as refused:
        read(described, export, live_reading)
    return str(refused.value)
