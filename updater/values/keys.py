"""Records' keys: how columns become a document's id, how ids are ordered, and a compact set of them."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from xxhash import xxh3_64_digest

from updater.values.parsing import as_postgres_time
from updater.values.types import Kind

# A record's id, as in a document's `_id`.
Key = str

_MAX_SPLITS = 200
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_PART_PATTERNS = {
    "uuid": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "decimal": re.compile(r"-?[0-9]+(\.[0-9]+)?|NaN|-?Infinity"),
}


def as_integer(key: Key) -> int | None:
    """The id as a number, or None unless a bigint column would give exactly this text."""
    return number if _INTEGER.fullmatch(key) and -(2**63) <= (number := int(key)) < 2**63 else None


def sort_key(key: Key) -> tuple[float, Key]:
    """Whole numbers sort by value, and other ids as text. Redis orders the sets of cases in the same way."""
    return float(key) if _INTEGER.fullmatch(key) else 0, key


@dataclass(frozen=True)
class KeyFormat:
    """An id is the key's values with `texts` around and between them, so there is one more text than values."""

    kinds: tuple[Kind, ...]
    texts: tuple[str, ...]

    def splits(self, key: Key) -> list[tuple[str, ...]] | None:
        """Each set of values that gives this id: several, if a value holds a separator. None if there are too many."""
        prefix, *separators, suffix = self.texts
        inner = key.removeprefix(prefix).removesuffix(suffix)
        places = [[at for at in range(len(inner) + 1) if inner.startswith(each, at)] for each in separators]
        if math.prod(map(len, places)) > _MAX_SPLITS:
            return None
        found = []
        for cuts in product(*places):
            starts = [0, *(cut + len(separator) for cut, separator in zip(cuts, separators, strict=True))]
            parts = tuple(inner[start:end] for start, end in zip(starts, (*cuts, len(inner)), strict=True))
            if self.join(parts) == key and all(map(_is_value_of, self.kinds, parts)):
                found.append(parts)
        return found

    def id_of(self, parts: Sequence[str]) -> Key:
        """Builds the id from the key's values, as a file spells them."""
        return self.join(list(map(_canonical, self.kinds, parts)))

    def join(self, parts: Sequence[str]) -> Key:
        return "".join(text + part for text, part in zip(self.texts, (*parts, ""), strict=True))


def _is_value_of(kind: Kind, text: str) -> bool:
    if kind == "integer":
        return as_integer(text) is not None
    return kind not in _PART_PATTERNS or bool(_PART_PATTERNS[kind].fullmatch(text))


def _canonical(kind: Kind, text: str) -> str:
    if kind in ("datetime", "instant"):
        with contextlib.suppress(ValueError, OverflowError):
            return as_postgres_time(text) + ("+00:00" if kind == "instant" else "")
    if kind == "boolean":
        return {"t": "true", "f": "false"}.get(text.lower(), text.lower())
    if kind == "uuid":
        return text.lower()
    return text.rstrip(" ") if kind == "padded" else text


class TextSet:
    """Keeps 80 bits of each text's hash: a million take about 15 MB, where a set of them takes over 100."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytes] = {}

    def add_new(self, text: str) -> bool:
        """Adds the text, and returns whether it is new."""
        number, digest = hash(text) & 0xFFFF, xxh3_64_digest(text.encode())
        bucket = self._buckets.get(number, b"")
        if digest in bucket:
            return False
        self._buckets[number] = bucket + digest
        return True

    def update(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.add_new(text)

    def __contains__(self, text: str) -> bool:
        return xxh3_64_digest(text.encode()) in self._buckets.get(hash(text) & 0xFFFF, b"")
