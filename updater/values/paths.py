"""Finds a field in a document by its dotted path, or by a name that is spelt a little differently."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any


def value_at(document: Any, path: str, default: Any = None) -> Any:
    """Reads a path as the engine does: through dotted names, and into each object of a list.

    At each level, a key with that very name wins. A `default` tells an absent field from a null.
    """
    if isinstance(document, list):
        found = [value for item in document if (value := value_at(item, path)) is not None]
        return found if found or default is None else default
    if not isinstance(document, dict):
        return default
    if path in document:
        return document[path]
    dot = len(path)
    while (dot := path.rfind(".", 0, dot)) > 0:
        value = value_at(document.get(path[:dot]), path[dot + 1 :], default)
        if value is not default:
            return value
    return default


def field_paths(document: Mapping[str, Any], prefix: str = "") -> set[str]:
    """The dotted path of each field, and of each object that holds fields."""
    paths = {prefix + name for name in document}
    for name, value in document.items():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                paths |= field_paths(inner, f"{prefix}{name}.")
    return paths


def mapped_fields(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each field and object of a mapping by its dotted path, but no alias. The engine need not have checked it yet."""
    properties = mapping.get("properties")
    for name, definition in properties.items() if isinstance(properties, dict) else ():
        if isinstance(definition, dict) and definition.get("type") != "alias":
            yield prefix + name, definition
            yield from mapped_fields(definition, f"{prefix}{name}.")


def leaves(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value by its dotted path. An array is one value, and so is an empty object."""
    for name, value in document.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def parents(path: str) -> list[str]:
    return [path[:at] for at, character in enumerate(path) if character == "."]


def plain_name(name: str) -> str:
    return name.lower().replace("_", "")


def spellings_of(wanted: str, names: Collection[str]) -> list[str]:
    """That very name first, and then those that differ from it only in case and underscores."""
    found = (name for name in names if plain_name(name) == plain_name(wanted))
    return sorted(found, key=lambda name: (name != wanted, name))


def find_name(wanted: str, names: Collection[str]) -> str | None:
    return next(iter(spellings_of(wanted, names)), None)


def nearest_names(wanted: str, names: Iterable[str]) -> list[str]:
    by_plain_name = {plain_name(name): name for name in sorted(names)}
    return [by_plain_name[each] for each in get_close_matches(plain_name(wanted), by_plain_name, cutoff=0.5)]


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)))


def stem(word: str) -> str:
    """The same for an English noun and its plural."""
    return re.sub(r"(?<=..)(ies|y|[es]+)$", "", word.lower())


def stems(*names: str) -> set[str]:
    return {stem(word) for name in names for word in words(name)}
