"""The dataset that the files of `kibana/` are filled in for. Each file explains its keys."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from updater.files import shipped_folder
from updater.words import Words

# Two table columns each, which is as many as a screen holds.
_MAX_COLUMNS = 6


class Subject(msgspec.Struct, forbid_unknown_fields=True):
    """The dataset that a set of saved objects is about: its words, its fields, and which objects apply to it."""

    dataset: str
    words: Words = Words()
    has_rolls: bool = True
    has_loads: bool = True
    # The first is the one that people know a record by.
    id_fields: tuple[str, ...] = ("recordId",)
    mirror_side: str = "mirror"
    # Each compared column's label, by its name in the logs. Empty when they are not known.
    columns: dict[str, str] = {}
    # The default dataset's ids and titles do not name it, and log lines that name no dataset are its own.
    is_default: bool = False
    # Ids that differ from the keys in the source.
    own_keys: dict[str, str] = {}

    def read(self, name: str, alias: str) -> dict[str, dict[str, Any]]:
        """The entries of that file which apply to this dataset, in its words."""
        one, many = self.words.one, self.words.many
        placeholders = {"one": one, "many": many, "One": _capitalised(one), "Many": _capitalised(many)}
        placeholders |= {"mirror": self.words.mirror, "record": self.id_fields[0], "alias": alias}
        entries = _filled(_read_toml(name), placeholders)
        applies = {None: True, "rolls": self.has_rolls, "no-rolls": not self.has_rolls, "loads": self.has_loads}
        return {key: entry for key, entry in entries.items() if applies[entry.pop("only", None)]}

    def own_key(self, key: str) -> str:
        # No key has an underscore, so two datasets never share one.
        return self.own_keys.get(key, key) if self.is_default else f"{key}_{self.dataset}"

    def own_title(self, title: str) -> str:
        return title if self.is_default else f"[{self.dataset}] {title}"

    def own_query(self, query: str) -> str:
        lines = f"dataset: {msgspec.json.encode(self.dataset).decode()}"
        return f"({query}) and ({lines} or not dataset: *)" if self.is_default else f"({query}) and {lines}"

    @property
    def value_metrics(self) -> list[dict[str, str]]:
        """The last values of the first columns, each in the database and then in the mirror."""
        return [
            {"type": "last", "field": f"{side}.{name}", "label": f"{label} in {place}"}
            for name, label in list(self.columns.items())[:_MAX_COLUMNS]
            for side, place in (("database", "database"), (self.mirror_side, self.words.mirror))
        ]

    def search_columns(self, written: Iterable[str]) -> list[str]:
        lists = {
            "{ids}": list(self.id_fields),
            "{values}": self._values("database", self.mirror_side),
            # Only the default dataset is public, so only its missing and extra records are logged with values.
            "{database values}": self._values("database") if self.is_default else [],
            "{mirror values}": self._values(self.mirror_side) if self.is_default else [],
        }
        return [column for each in written for column in lists.get(each, [each])]

    def _values(self, *sides: str) -> list[str]:
        if 0 < len(self.columns) <= _MAX_COLUMNS:
            return [f"{side}.{name}" for name in self.columns for side in sides]
        # Discover lists all of an object's fields in one cell.
        return list(sides)


def shipped_subjects() -> dict[str, Subject]:
    return msgspec.convert(_read_toml("subjects"), dict[str, Subject])


def _read_toml(name: str) -> Any:
    return msgspec.toml.decode((shipped_folder("kibana") / f"{name}.toml").read_bytes())


def _capitalised(word: str) -> str:
    return word[:1].upper() + word[1:]


def _filled(value: Any, placeholders: Mapping[str, str]) -> Any:
    """After parsing and in one pass, so that quotes and braces in a dataset's words stay text."""
    if isinstance(value, str):
        return re.sub(r"\{(\w+)\}", lambda match: placeholders.get(match[1], match[0]), value)
    if isinstance(value, dict):
        return {_filled(key, placeholders): _filled(inner, placeholders) for key, inner in value.items()}
    return [_filled(inner, placeholders) for inner in value] if isinstance(value, list) else value
