"""The keys of dataset.json, and their checks."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from updater.errors import UsageError
from updater.values.types import CompareOptions
from updater.words import Words

ID_PART = re.compile(r"\{([^{}]+)\}")
"""A column in an `idFormat`."""

_Text = Annotated[str, Field(min_length=1)]
_Quoting = Literal["quotes", "backslashes", "mysql", "none"]
# The formats that each key applies to. Other keys apply to all.
_FORMATS_OF_KEY = {
    **dict.fromkeys(("delimiter", "quoting", "decimalMark", "dateOrder"), ("csv",)),
    "encoding": ("csv", "json"),
    "recordsAt": ("json",),
    "index": ("none",),
}


def _key(expected: str, default: Any = None, **rules: Any) -> Any:
    return Field(default, description=expected, **rules)


class Description(BaseModel):
    """A field's description completes the message "...; expected". For a CSV, None leaves the choice to the file."""

    model_config = ConfigDict(
        alias_generator=to_camel, strict=True, extra="forbid", frozen=True, arbitrary_types_allowed=True
    )

    id_keys: tuple[str, ...] = Field(default=(), alias="idKey")
    """The dotted paths of the id's parts."""
    id_separator: _Text = _key('the text between the parts of an id, such as ":"', ":")
    id_format: _Text | None = _key('a text with the columns of idKey in braces, such as "shop.artist.{id}"')
    format: Literal["json", "csv", "gkm-xml", "none"] = _key(
        "json (also for JSON Lines), csv (also TSV), gkm-xml or none", "json"
    )
    type: str | None = _key("the name of the type level in mapping.json")
    records_at: _Text | None = _key('the dotted path of the array of records, such as "data"')
    encoding: str = _key('the name of an encoding, such as "cp1252" or "utf-16"', "utf-8")
    delimiter: str | None = _key(r'one character, such as ";" or "\t"', pattern=r'^[^"\r\n\x00]$')
    quoting: _Quoting | None = _key("'quotes', 'backslashes', 'mysql' or 'none'")
    decimal_mark: Literal[".", ","] | None = _key("'.' or ','")
    date_order: Literal["dmy", "mdy", "ymd"] | None = _key("'dmy', 'mdy' or 'ymd'")
    index: _Text | None = _key("the name of the application's index or alias")
    filter: dict[str, Any] | None = _key('an engine query, such as {"term": {"type": "track"}}', min_length=1)
    row_security: bool = _key("true or false", default=False)
    compare: dict[str, CompareOptions] = {}
    words: Words = Words()

    @property
    def id_key(self) -> str:
        """The first of `id_keys`, or "" if there is none."""
        return self.id_keys[0] if self.id_keys else ""

    def join_id(self, parts: Sequence[str]) -> str:
        if self.id_format:
            return ID_PART.sub(lambda column: parts[self.id_keys.index(column[1])], self.id_format)
        return self.id_separator.join(parts)

    @field_validator("id_keys", mode="plain")
    @classmethod
    def _id_keys(cls, value: Any) -> tuple[str, ...]:
        keys = value if isinstance(value, list | tuple) else [value]
        if not keys or not all(isinstance(key, str) and key for key in keys) or len(set(keys)) < len(keys):
            raise ValueError('must name the field that identifies a record, such as "id", or several: ["shop", "sku"].')
        return tuple(keys)

    @field_validator("encoding")
    @classmethod
    def _encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(f"is {name!r}; expected {cls.model_fields['encoding'].description}.") from None
        return name

    @field_validator("compare", mode="plain")
    @classmethod
    def _compare(cls, value: Any) -> dict[str, CompareOptions]:
        if not isinstance(value, dict):
            raise ValueError('must give options by column, such as {"price": {"tolerance": 0.01}}.')
        columns, problems = {}, []
        for column, given in value.items():
            try:
                options = columns[column] = msgspec.convert(given, CompareOptions)
            except msgspec.ValidationError as error:
                problems.append(
                    f"of {column!r}: {error}. The options are tolerance (a number), field (a dotted path), "
                    "and order, ignoreCase and ignore (true or false)."
                )
                continue
            if not 0 <= options.tolerance < float("inf"):
                problems.append(f"of {column!r}: tolerance is {options.tolerance}; expected 0 or more.")
            if options.field == "":
                problems.append(f'of {column!r}: field is empty; expected a dotted path, such as "address.city".')
        if problems:
            raise ValueError(*problems)
        return columns

    @field_validator("words", mode="plain")
    @classmethod
    def _words(cls, value: Any) -> Words:
        if not (
            isinstance(value, dict)
            and set(value) <= {"one", "many", "mirror"}
            and ("one" in value) == ("many" in value)
            and all(isinstance(word, str) and word.strip() and word.isprintable() for word in value.values())
        ):
            raise ValueError(
                'must give "one" and "many", or "mirror", or all three, each as a line of text: '
                '{"one": "product", "many": "products", "mirror": "the shop\'s index"}.'
            )
        return Words(**value)


_EXPECTED = {field.alias or name: field.description for name, field in Description.model_fields.items()}


def parse_description(written: Mapping[str, Any], overrides: Sequence[str]) -> Description:
    """`overrides` win. Raises UsageError with all mistakes."""
    problems: list[str] = []
    given = dict(written)
    for override in overrides:
        path, equals, text = override.partition("=")
        if equals and all(path.split(".")):
            given = _merged(given, _parse_override(path, text))
        else:
            problems.append(f"--set is {override!r}; expected KEY=VALUE, such as compare.tags.order=false.")
    try:
        description = Description.model_validate(given)
    except ValidationError as invalid:
        for mistake in invalid.errors():
            key = str(mistake["loc"][0])
            if key not in _EXPECTED:
                problems += unknown_keys([key], *_EXPECTED)
            elif mistake["type"] == "value_error":
                problems += [f"{key} {problem}" for problem in mistake["ctx"]["error"].args]
            else:
                problems.append(f"{key} is {given[key]!r}; expected {_EXPECTED[key]}.")
    export_format = given.get("format", "json")
    # `compare --export` gives a file to a dataset that has none, so --set may describe one.
    problems += _keys_of_other_formats(written if export_format == "none" else given, export_format)
    problems += _id_format_mistakes(given.get("idFormat"), given.get("idKey"))
    if problems:
        raise UsageError(*problems)
    if description.id_format and not description.id_keys:
        return description.model_copy(update={"id_keys": tuple(ID_PART.findall(description.id_format))})
    return description


def unknown_keys(given: Collection[str], *known: str) -> list[str]:
    return [f"unknown key {key!r}; the keys are {', '.join(known)}." for key in given if key not in known]


def _parse_override(path: str, text: str) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(text.encode(errors="replace"))
    except msgspec.DecodeError:
        value = text
    for key in reversed(path.split(".")):
        value = {key: value}
    return dict(value)


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        # Two queries side by side in one object are no query, so a filter is replaced whole.
        is_nested = key != "filter" and isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if is_nested else value
    return merged


def _keys_of_other_formats(keys: Collection[str], export_format: object) -> list[str]:
    return [
        f'{key} does not apply to the format {export_format}. Remove it, or set "format": "{formats[0]}".'
        for key, formats in _FORMATS_OF_KEY.items()
        if key in keys and export_format in ("json", "csv", "gkm-xml", "none") and export_format not in formats
    ]


def _id_format_mistakes(id_format: object, id_key: Any) -> list[str]:
    if not id_format or not isinstance(id_format, str):
        return []
    named = ID_PART.findall(id_format)
    given = id_key if isinstance(id_key, list | tuple) else [id_key]
    keys = list(map(str, given)) if id_key else list(dict.fromkeys(named)) or ["id"]
    if sorted(named) == sorted(keys) and not set("{}") & set(ID_PART.sub("", id_format)):
        return []
    example = "shop." + "|".join(f"{{{key}}}" for key in keys)
    return [f'idFormat is {id_format!r}; expected each column of idKey once in braces, such as "{example}".']
