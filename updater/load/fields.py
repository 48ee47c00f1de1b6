"""A document's fields by dotted path, as the engine names them."""

from collections.abc import Iterator

from updater.search.aliases import Index
from updater.search.engine import Json


def leaves(document: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    """An array is one value, whatever it holds."""
    for name, value in document.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def added_fields(*indices: Index) -> set[str]:
    """The fields that a load put into the documents of these indices, and that no export holds."""
    return {"fingerprint"} if any(index.meta.fingerprint_fields for index in indices) else set()
