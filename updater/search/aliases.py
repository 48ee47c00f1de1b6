"""What an alias points at, the indices that were built for it, and the atomic move."""

import logging
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from updater.clock import attempts
from updater.errors import ServiceError, UsageError
from updater.search.engine import Engine, EngineError, Json

log = logging.getLogger(__name__)

_STAMP = "%Y%m%d%H%M%S"


class IndexMeta(msgspec.Struct, rename="camel", kw_only=True):
    """What an index says of itself in `_meta`. One that another program built has only the defaults."""

    environment: str = ""
    # Tells this index from one of the same name that a late bulk request created.
    load_id: str = ""
    export_hash: str = ""
    built_for: str = ""
    fingerprint_fields: tuple[str, ...] = ()
    source_hash: str = ""
    etag: str | None = None
    last_modified: str | None = None
    export_dated_at: float | None = None
    first_fetched_at: float = 0
    fetched_at: float = 0
    was_live: bool = False
    rolled_back: bool = False
    refused: bool = False
    # How many seconds before the export that it replaced this one is dated.
    older_by: float = 0
    # A clone inherits all of this until it is given its own, and only the name tells.
    index_name: str = ""
    definition_hash: str = ""
    # The share of the former index's ids that this one has.
    kept_ids_share: float | None = None

    def export_age(self, now: float) -> float:
        """Seconds since the export's own date or since its content was first seen, whichever is longer."""
        return max(0, now - min(self.first_fetched_at, self.export_dated_at or now))


@dataclass(frozen=True)
class Index:
    name: str
    aliases: frozenset[str]
    meta: IndexMeta
    raw_meta: Json
    # By dotted name, such as `index.number_of_shards`, with values as text.
    settings: Json = field(default_factory=dict, compare=False)
    mappings: Json = field(default_factory=dict, compare=False)

    def page_size(self, wanted: int) -> int:
        return min(wanted, int(self.settings.get("index.max_result_window", 10_000)))


@dataclass(frozen=True)
class Family:
    """An alias and its indices, oldest first, as they stood at one moment."""

    alias: str
    indices: tuple[Index, ...]

    @property
    def own(self) -> list[Index]:
        return [index for index in self.indices if re.fullmatch(rf"{re.escape(self.alias)}_[0-9]{{14}}", index.name)]

    @property
    def serving(self) -> list[Index]:
        """What a search of the alias reads: one index, unless there is none yet or somebody added another."""
        return [index for index in self.indices if self.alias in index.aliases or index.name == self.alias]

    @property
    def live(self) -> Index | None:
        return max(self.serving, key=lambda index: (index in self.own, index.name), default=None)

    @property
    def last_live(self) -> Index | None:
        """The live index or, with the alias gone, the newest that was live. It still says whose and how large it is."""
        former = (index for index in reversed(self.own) if index.meta.was_live and not index.meta.rolled_back)
        return self.live or next(former, None)

    def named(self, name: str) -> Index | None:
        return next((index for index in self.indices if index.name == name), None)

    def next_name(self, now: float, after: str = "") -> str:
        """Sorts after every own index and `after`, also for two loads in one second or a clock that was set back."""
        name = f"{self.alias}_{datetime.fromtimestamp(now, UTC):{_STAMP}}"
        newest = max([after, *(index.name for index in self.own)])
        if name > newest:
            return name
        stamp = newest[-14:]
        try:
            return self.next_name(datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC).timestamp() + 1)
        except (ValueError, OverflowError):
            return name

    def built_live(self) -> Index:
        """The one live index, for those that read what a load wrote."""
        if len(self.serving) > 1:
            raise ServiceError(f"The alias {self.alias} is on {len(self.serving)} indices; `updater load` mends that.")
        if self.live is None or not self.live.meta.load_id:
            raise ServiceError(f"No export has been loaded into {self.alias} yet; run `updater load` first.")
        return self.live

    def check_owner(self, environment: str) -> None:
        for index in (*self.serving, self.last_live):
            if index and index.meta.environment not in ("", environment):
                raise UsageError(
                    f"The alias {self.alias} belongs to the environment {index.meta.environment!r}, and this is "
                    f"{environment!r}; nothing was changed. Set ES_ALIAS or ENVIRONMENT, or take it over on purpose "
                    "with `updater run --take-over`."
                )


def read_family(engine: Engine, alias: str) -> Family:
    # No `filter_path`: it would drop an index that has neither aliases nor `_meta`.
    reply = engine.call(
        "GET", f"/{alias},{alias}_*", ignore_unavailable=True, expand_wildcards="open,closed", flat_settings=True
    )
    return Family(alias, tuple(_index(name, reply[name]) for name in sorted(reply)))


def _index(name: str, description: Json) -> Index:
    mappings = description.get("mappings", {})
    raw_meta = mappings.get("_meta", {})
    try:
        meta = msgspec.convert(raw_meta, IndexMeta)
    except msgspec.ValidationError:
        meta = IndexMeta()
    if meta.index_name not in ("", name):
        meta = msgspec.structs.replace(meta, index_name=name, was_live=False, rolled_back=False, refused=False)
    aliases = frozenset(description.get("aliases", {}))
    # A clone lists the settings that it was told to drop, as null.
    settings = {key: value for key, value in description.get("settings", {}).items() if value is not None}
    return Index(name, aliases, meta, raw_meta, settings, mappings)


def update_meta(engine: Engine, index: Index, **changes: object) -> None:
    meta = msgspec.structs.replace(index.meta, **changes)
    if meta != index.meta:
        engine.call("PUT", f"/{index.name}/_mapping", {"_meta": index.raw_meta | msgspec.to_builtins(meta)})


def move_alias(engine: Engine, family: Family, target: str) -> bool:
    """One atomic call, which fails unless the alias still stands as in `family`.

    False if the alias has moved but some node has not confirmed it, and so may still search the former index.
    """
    actions: list[Json] = [
        {"remove_index": {"index": index.name}}
        if index.name == family.alias
        else {"remove": {"index": index.name, "alias": family.alias, "must_exist": True}}
        for index in family.serving
        if index.name != target
    ]
    # The engine refuses a second write index, which guards the very first swap too.
    actions.append({"add": {"index": target, "alias": family.alias, "is_write_index": True}})
    reply: Json = {}
    cause = "the engine took the request, but no node shows it yet"
    for _ in attempts(engine.patience):
        may_help = True
        # Once the request was taken, only a node that lags can be waited for.
        if not reply:
            try:
                reply = engine.impatient(engine.timeout).call("POST", "/_aliases", {"actions": actions})
            except EngineError as error:
                cause, may_help = str(error), error.transient
        # The reply may be lost or wrong either way; only the alias itself says what happened.
        if [index.name for index in read_family(engine, family.alias).serving] == [target]:
            if reply.get("acknowledged") is False:
                log.warning("Not every node has confirmed that %s moved to %s; check the cluster", family.alias, target)
                return False
            return True
        if reply.get("errors"):
            cause, may_help = "it was applied only in part", False
        if not may_help:
            break
    raise ServiceError(f"The alias {family.alias} did not move to {target}; the next run tries again. Cause: {cause}")
