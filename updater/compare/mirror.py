"""The side that is compared with the database: an index, an export, or a service that can be asked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from updater.search.engine import Json
from updater.search.reading import Hit
from updater.values.keys import Key
from updater.values.paths import mapped_fields, parents

Result = TypeVar("Result")
# Keys with their documents: none, one, or one from each index that has the key.
Documents = dict[Key, list[Hit]]


class Shape(NamedTuple):
    """The fields that a scan needs, the type as which it reads each document, and how it reads a fraction."""

    paths: Sequence[str]
    type: Any
    float_hook: Callable[[str], Any]


class Lookup(Protocol):
    def look_up(self, keys: Sequence[Key]) -> Iterator[Documents]:
        """What it holds now, in batches that are bounded in bytes. A key whose look-up failed is left out."""


class Mirror(Lookup, Protocol):
    fields: "Fields"
    # Whether another program writes it while it is compared.
    is_moving: bool

    def scan(self, shape: Shape, consume: Callable[[Iterator[list[Hit]]], Result]) -> Result:
        """Passes every document to `consume`, which may be called anew."""


@dataclass(kw_only=True)
class Fields:
    """What is known of a mirror's documents before they are all read."""

    name: str
    count: int
    sample: Sequence[Hit]
    # The dotted paths of the fields that are known so far, and a slow way to learn all of them.
    known: set[str]
    complete: Callable[[], set[str]]
    # Whether any document has a value at a path.
    is_filled: Callable[[str], bool] = lambda path: True
    # By concrete index. A file has one with no name.
    mappings: Mapping[str, Json] = field(default_factory=lambda: {"": {}})
    # The indices whose `_source` is rebuilt from what they have indexed.
    synthetic: Collection[str] = ()
    # A CSV writes NULL and empty text alike.
    from_csv: bool = False
    # Records that could not be read, and so are compared with nothing.
    unreadable: int = 0
    # Ids that a file repeats with different values.
    duplicates: int = 0
    # Sentences for the report.
    notes: tuple[str, ...] = ()

    def mappings_of(self, path: str) -> dict[str, Json | None]:
        """One field's mapping in each index."""
        return {index: dict(mapped_fields(mapping)).get(path) for index, mapping in self.mappings.items()}

    def unchecked(self, compared: Iterable[str]) -> tuple[str, ...]:
        """The outermost fields that are neither compared, nor inside or around a field that is."""
        compared = set(compared)
        around = {parent for path in compared for parent in parents(path)}
        loose = {path for path in self.known - around - compared if compared.isdisjoint(parents(path))}
        return tuple(sorted(path for path in loose if loose.isdisjoint(parents(path))))
