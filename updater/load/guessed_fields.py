"""Fields whose type the engine guessed from the first value that it saw.

A clone keeps those guesses, where a full load would guess again. These checks tell when the two could differ.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from updater.search.engine import Engine, Json

# The values that are consistent with each guess.
_FITTING: dict[str, tuple[type, ...]] = {
    "long": (int,),
    "float": (int, float, Decimal),
    "boolean": (bool,),
    "text": (str,),
    "date": (str,),
}


class MappedField(NamedTuple):
    type: str
    # The innermost nested object that holds it, if any.
    nested_in: str | None


def mapped_fields(mappings: Json, prefix: str = "", nested_in: str | None = None) -> Iterator[tuple[str, MappedField]]:
    for name, field in mappings.get("properties", {}).items():
        path, kind = prefix + name, field.get("type", "object")
        if kind in ("object", "nested") and str(field.get("enabled")).lower() != "false":
            yield from mapped_fields(field, f"{path}.", path if kind == "nested" else nested_in)
        else:
            yield path, MappedField(kind, nested_in)


def guessed_fields(actual: Json, declared: Json) -> dict[str, MappedField]:
    known = dict(mapped_fields(declared))
    return {path: field for path, field in mapped_fields(actual) if path not in known}


def misfit(value: object, guessed: dict[str, MappedField], path: str = "") -> str | None:
    """A guessed field for which a document has a value of another kind."""
    if isinstance(value, dict):
        found = (misfit(each, guessed, f"{path}.{name}" if path else str(name)) for name, each in value.items())
    elif isinstance(value, list | tuple):
        found = (misfit(each, guessed, path) for each in value)
    else:
        fitting = _FITTING.get(guessed[path].type) if value is not None and path in guessed else None
        return path if fitting and type(value) not in fitting else None
    return next(filter(None, found), None)


def unused_field(engine: Engine, index: str, guessed: dict[str, MappedField]) -> str | None:
    """A guessed field that no document has any more."""
    if not guessed:
        return None
    queries: list[Json] = []
    for path, field in guessed.items():
        exists: Json = {"exists": {"field": path}}
        queries.append({"nested": {"path": field.nested_in, "query": exists}} if field.nested_in else exists)
    reply = engine.search(index, {"size": 0, "aggs": {"fields": {"filters": {"filters": queries}}}})
    counts = zip(guessed, reply["aggregations"]["fields"]["buckets"], strict=True)
    return next((path for path, bucket in counts if not bucket["doc_count"]), None)
