"""Finds the code that is particular to one dataset, by name, so that no shared module has to import it."""

from pkgutil import resolve_name
from typing import Any

from updater.words import Words

# The dataset that a caller means by naming none.
DEFAULT_DATASET = "geokrety"
_HOOKS = {DEFAULT_DATASET: "updater.geokrety.hooks:GeokretyHooks"}
_HOOKS_OF_ANY_TABLE = "updater.reconcile.table_hooks:TableHooks"
_READERS = {"gkm-xml": "updater.geokrety.xml:GkmXml"}


def hooks_class(dataset: str = DEFAULT_DATASET) -> Any:
    """A subclass of `updater.reconcile.hooks.Hooks`."""
    return resolve_name(_HOOKS.get(dataset, _HOOKS_OF_ANY_TABLE))


def default_words() -> Words:
    words: Words = hooks_class().words
    return words


def reader_for(export_format: str) -> Any:
    """The class that reads a format of one dataset's own. It takes a stream, and yields the records."""
    return resolve_name(_READERS[export_format])
