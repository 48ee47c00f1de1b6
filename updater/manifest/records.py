"""A manifest record, a query for records, and the JSON Lines file that holds a dump of them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from updater.clock import from_iso
from updater.errors import UsageError
from updater.files import replacing

FORMAT_VERSION = 1

State = Literal["NEW", "PROCESSING", "PROCESSED", "FAILED", "SKIPPED"]
ENDED: tuple[State, ...] = ("PROCESSED", "FAILED", "SKIPPED")
# Python reads more spellings of a time than the engine does, and the engine takes 20261225 for milliseconds.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-](0\d|1[0-7]):[0-5]\d)?", re.ASCII)

_MAX_LINE_LENGTH = 2**20
_GIVE_A_DUMP = "give a file that `manifest dump` wrote"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """`id` names the data (`<alias>:<hash>`), and `app` what worked on it (`updater-load-0.2.0`)."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
    app: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    state: State
    timestamp: str
    version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    attempt: Annotated[int, msgspec.Meta(ge=1, lt=2**53)] = 1
    # `job` is the app without its version, so that a release finds the records of earlier ones.
    alias: str = ""
    job: str = ""
    # Repeats `data.outcome`, since `data` is free-form and so cannot be searched.
    outcome: str = ""
    data: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if not _TIMESTAMP.fullmatch(self.timestamp):
            raise ValueError(f"`timestamp` is {self.timestamp[:40]!r}; expected the form 2026-01-31T07:00:00.000Z")
        from_iso(self.timestamp)

    @property
    def time(self) -> float:
        return from_iso(self.timestamp)

    @property
    def export_hash(self) -> str:
        return self.id.rpartition(":")[2]

    @property
    def key(self) -> str:
        """The same for all claims of one attempt, and for all of its endings, so that only one of each is stored."""
        step = "ENDED" if self.state in ENDED else self.state
        return hashlib.sha256(msgspec.json.encode([self.id, self.app, self.attempt, step])).hexdigest()

    @property
    def digest(self) -> str:
        """Of the whole content."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


@dataclass(frozen=True)
class Query:
    """Matches the records that have every value given. `app` may leave out the version."""

    id: str | None = None
    app: str | None = None
    state: State | None = None
    alias: str | None = None
    job: str | None = None
    outcome: str | None = None

    def exact_values(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None and name != "app"}

    def matches(self, record: Record) -> bool:
        of_app = self.app is None or record.app == self.app or record.app.startswith(f"{self.app}-")
        return of_app and all(getattr(record, name) == value for name, value in self.exact_values().items())


def write_dump(path: Path, records: Iterable[Record]) -> int:
    """Replaces the file, and returns the number of records."""
    count = 0
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file; give the path of the dump to write")
        with replacing(path.resolve()) as file:
            for record in records:
                file.write(msgspec.json.encode(record) + b"\n")
                count += 1
            if not count and path.exists() and path.stat().st_size:
                hint = "Check ENVIRONMENT, or give another path."
                raise UsageError(f"The manifest is empty, so {path} is left as it is. {hint}")
    except OSError as error:
        raise UsageError(f"{path} cannot be written ({error.strerror}); choose another path") from None
    return count


def read_dump(path: Path) -> Iterator[Record]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = enumerate(iter(partial(file.readline, _MAX_LINE_LENGTH), ""), 1)
            yield from (_decode(line, f"Line {number} of {path}") for number, line in lines if line.strip())
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; {_GIVE_A_DUMP}") from None


def _decode(line: str, place: str) -> Record:
    if len(line) == _MAX_LINE_LENGTH:
        raise UsageError(f"{place} reaches the limit of {_MAX_LINE_LENGTH:,} characters; {_GIVE_A_DUMP}")
    try:
        return msgspec.json.decode(line, type=Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{place} is not a manifest record of version {FORMAT_VERSION} ({error}); "
            "a dump has one JSON object a line. Mend or remove that line, or use the release that wrote it"
        ) from None
