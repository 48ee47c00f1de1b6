"""Finds a dataset's folder and reads what it says: id key, format, mapping and transform."""

import hashlib
import json
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from pydantic import Field

from updater import Skip
from updater.errors import UsageError
from updater.exports.description import Description, parse_description, unknown_keys
from updater.files import shipped_folder
from updater.values.paths import leaves

Transform = Callable[[dict[str, Any]], dict[str, Any] | Skip]

_FILES = ("dataset.json", "mapping.json", "transform.py")
# Objects that may stand at the root of a mapping, beside those whose name starts with an underscore.
_ROOT_OBJECTS = ("properties", "runtime", "derived", "composite", "context_aware_grouping")


class Dataset(Description):
    """What dataset.json says, with what the folder's other files add."""

    name: str = "compare"
    folder: Path = Path()
    settings: dict[str, Any] = Field(default_factory=dict)
    """Index settings by dotted key, without the `index.` prefix."""
    mappings: dict[str, Any] = Field(default_factory=dict)
    """Without a type level. Empty means that the types are worked out from the export."""
    transform: Transform | None = None
    fresh_transform: Callable[[], Transform] | None = None
    definition_hash: str = ""
    """Changes with any of the three files, so that an unchanged export is loaded again."""
    query: Path | None = None
    """The folder's query.sql."""
    takes_flags: bool = False
    """Whether the export is described by --set, as for `compare --export`, and not by dataset.json."""

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def with_fresh_transform(self) -> Self:
        """For a further pass over the export. A transform may keep state, such as the ids that it has seen."""
        return self.replace(transform=self.fresh_transform()) if self.fresh_transform else self

    def advice(self, key: str, *values: str) -> str:
        """How to set a key to one of these values, in a form that can be pasted."""
        shown = [json.dumps(value, ensure_ascii=not value.isprintable()) for value in values]
        if not self.takes_flags:
            return "add " + " or ".join(f'"{key}": {each}' for each in shown) + " to dataset.json"
        texts = [value if value.isprintable() else each for value, each in zip(values, shown, strict=True)]
        return "add " + " or ".join(f"--set {shlex.quote(f'{key}={each}')}" for each in texts) + " to the command"


def find_dataset(name: str, mappings_dir: Path | None) -> Dataset:
    """The operator's dataset of that name, else the shipped one. Raises UsageError with all of its mistakes."""
    folders = _subfolders(shipped_folder("mappings"))
    if mappings_dir is not None:
        try:
            folders |= _subfolders(mappings_dir)
        except OSError as error:
            raise UsageError(
                f"MAPPINGS_DIR is {mappings_dir}: {error.strerror}. Name the folder that holds your datasets' folders."
            ) from error
    if name not in folders:
        raise UsageError(
            f"ES_INDEX is {name!r}, which is not a dataset. Choose one of {', '.join(sorted(folders))}, "
            "or add a folder of that name under MAPPINGS_DIR."
        )
    return read_dataset(folders[name])


def read_dataset(folder: Path | None, overrides: Sequence[str] = ()) -> Dataset:
    """`overrides` are the texts of --set, and win over dataset.json. Raises UsageError with all mistakes."""
    if folder is None:
        return Dataset.model_construct(**dict(parse_description({"format": "none"}, overrides)))
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name one that holds a dataset.json.")
    contents = {file: _read_if_present(folder / file) for file in _FILES}
    problems: list[str] = []

    def parsed(file: str, parse: Callable[[bytes], Any], absent: Any) -> Any:
        content = contents[file]
        try:
            return absent if content is None else parse(content)
        except UsageError as error:
            place = f"{folder / file} with --set" if overrides and file == "dataset.json" else folder / file
            problems.extend(f"{place}: {problem}" for problem in error.problems)
            return absent

    if contents["dataset.json"] is None:
        problems.append(f'{folder} has no dataset.json. Add one, such as {{"idKey": "id"}}.')
    required = {"idKey": None}  # None fails that key's check, so a folder must name its key.
    keys = parsed("dataset.json", lambda text: parse_description(required | _parse_object(text), overrides), None)
    settings, mappings = parsed("mapping.json", _parse_mapping, ({}, {}))
    if keys:
        mappings = parsed("mapping.json", lambda _: _without_type_level(mappings, keys.type), {})
    transform = parsed("transform.py", lambda source: _import_transform(source, folder / "transform.py"), None)
    if problems:
        raise UsageError(*problems)
    source = contents["transform.py"]
    digests = b"".join(hashlib.sha256(content or b"").digest() for content in contents.values())
    return Dataset.model_construct(
        name=Path(os.path.abspath(folder)).name,  # noqa: PTH100 - resolve() would follow a link to another name
        folder=folder,
        settings=settings,
        mappings=mappings,
        transform=transform,
        definition_hash=hashlib.sha256(digests).hexdigest(),
        query=folder / "query.sql" if (folder / "query.sql").exists() else None,
        fresh_transform=partial(_import_transform, source, folder / "transform.py") if source else None,
        **dict(keys),
    )


def _subfolders(parent: Path) -> dict[str, Path]:
    return {path.name: path for path in parent.iterdir() if path.is_dir() and not path.name.startswith((".", "_"))}


def _read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Make it a file that this user can read.") from error


def _parse_object(content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise UsageError(f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"byte {error.start} is not valid text. Save the file as UTF-8.") from error
    if not isinstance(value, dict):
        raise UsageError("expected a JSON object, {...}.")
    return value


def _parse_mapping(content: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    body = _parse_object(content)
    sections = ("settings", "mappings")
    problems = unknown_keys(body, *sections)
    problems += [f"{key} must be an object, {{...}}." for key in sections if not isinstance(body.get(key, {}), dict)]
    if problems:
        raise UsageError(*problems)
    settings: dict[str, Any] = {}
    for spelling, value in leaves(body.get("settings", {})):
        key = spelling.removeprefix("index.")
        if value != {} and settings.setdefault(key, value) != value:
            raise UsageError(f"the setting {key} is given twice, as {settings[key]!r} and {value!r}. Keep one.")
    return settings, body.get("mappings", {})


def _without_type_level(mappings: dict[str, Any], type_name: str | None) -> dict[str, Any]:
    """Elasticsearch 6 and older wrapped a mapping in the name of its type; current engines refuse that."""
    levels = [
        key
        for key, value in mappings.items()
        if isinstance(value, dict)
        and key not in _ROOT_OBJECTS
        and (not key.startswith("_") or key in (type_name, "_doc", "_default_"))
    ]
    if not levels:
        return mappings
    if len(mappings) > 1:
        raise UsageError(
            f"mappings holds {', '.join(map(repr, mappings))}. Expected fields under 'properties', "
            "or a single type level that 'type' in dataset.json names."
        )
    if levels[0] != type_name:
        raise UsageError(
            f"mappings holds {levels[0]!r} where 'properties' is expected. "
            f'If that is a type level, put "type": "{levels[0]}" in dataset.json.'
        )
    unwrapped: dict[str, Any] = mappings[levels[0]]
    return unwrapped


def _import_transform(source: bytes, path: Path) -> Transform:
    # Run from the bytes that were hashed: a cached .pyc could be stale, and the folder is often read-only.
    module = ModuleType(f"updater_transform_{path.parent.name}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise UsageError(f"cannot be imported{place}: {type(error).__name__}: {error}. Fix or remove it.") from error
    transform: Transform | None = getattr(module, "transform", None)
    if not callable(transform):
        raise UsageError("defines no transform. Add `def transform(record: dict) -> dict`, or remove the file.")
    return transform
