"""All that sets GeoKrety apart from any other table."""

from pathlib import Path
from typing import Any

from updater.clock import MINUTE
from updater.compare.profile import OwnRule, Profile
from updater.database.connection import Advice
from updater.database.query import Source, read_sql
from updater.exports.datasets import Dataset
from updater.files import shipped_folder
from updater.geokrety.record import MAX_ID, gk_code, parse_id
from updater.geokrety.text import normalise, normalise_all_stored, normalise_stored
from updater.settings import Settings
from updater.settings.parsers import COMPARABLE_FIELDS
from updater.values.equality import Rule
from updater.values.keys import Key, as_integer
from updater.words import Words

# How each field is read from the column of that name.
_EXPRESSIONS = {
    "name": "{}::text",
    "ownerName": "{}::text",
    "distanceTraveledKm": "{}::bigint",
    "ownerId": "NULLIF({}::bigint, 0)",
    "type": "{}::bigint",
    "missing": "COALESCE({}::int <> 0, false)",
    "state": "{}::bigint",
    "lastPositionId": "NULLIF({}::bigint, 0)",
}
_FIELD_LABELS = {
    "ownerName": "owner",
    "distanceTraveledKm": "distance",
    "ownerId": "owner id",
    "missing": "missing flag",
    "state": "last move",
    "lastPositionId": "last position",
}


def geokrety_profile(settings: Settings, dataset: Dataset) -> Profile:
    fields = settings.gkm_compare_fields
    source = Source(
        select=_read_select(settings, dataset.folder),
        keys=("id",),
        expressions={"id": "{}", **{name: _EXPRESSIONS[name] for name in fields}},
        # A row with no id has no public identity, and is left out.
        where=f"id BETWEEN 0 AND {MAX_ID}",
        lacking_message="DB_QUERY gives no column for {lacking} (it gives {given}). "
        "Add it to your SQL file, or take it out of GKM_COMPARE_FIELDS.",
        # Renaming a user does not touch the rows of their GeoKrety, and excuses only the owner's name.
        own_times={"ownerName": "ownerUpdatedAt"},
        lag_seconds=settings.gkm_lag_minutes * MINUTE,
        newest_first=True,
        row_security=dataset.row_security,
        advice=Advice("Grant what mappings/geokrety/role.sql grants.", "Check that DB_QUERY fits this database."),
    )
    return Profile(
        dataset=dataset,
        index=settings.alias,
        source=source,
        words=Words("GeoKret", "GeoKrety", "GKM"),
        is_loaded=True,
        own_rules=dict.fromkeys(("name", "ownerName"), OwnRule(Rule(_is_same_name), normalise_all_stored)),
        comparable_fields=(*COMPARABLE_FIELDS, "id"),
        compared_fields=fields,
        # Some of GKM's formats have no owner names, and each has other attributes beside the compared ones.
        optional_fields=("ownerName",),
        guarded_fields=tuple(name for name in fields if name != "ownerName"),
        has_stable_ids=True,
        is_public=True,
        mirror_side="gkm",
        mirror_in_logs="the export",
        field_labels=_FIELD_LABELS,
        label=_label,
        parse_key=lambda text: str(parse_id(text)),
        id_fields=_id_fields,
        log_key=lambda key: key if _as_id(key) is None else int(key),
        counter_prefix="gkm",
        redis_prefix="updater:",
        redis_names={"roll_id": "rollId", "roll_end": "rollEndDate", "ok": "gkm_sync_ok_", "ko": "gkm_sync_ko_"},
    )


def _is_same_name(database: str | None, mirror: Any) -> bool:
    # A mirror that copied the stored text without decoding it has lost nothing.
    return mirror in (normalise_stored(database), normalise(database))


def _as_id(key: Key) -> int | None:
    """Another program may have put a document with any `_id` into the index."""
    number = as_integer(key)
    return number if number is not None and 0 <= number <= MAX_ID else None


def _label(key: Key) -> str:
    number = _as_id(key)
    return key if number is None else gk_code(number)


def _id_fields(key: Key) -> dict[str, Any]:
    number = _as_id(key)
    return {"recordId": key} if number is None else {"recordId": key, "geokretyId": number, "gkCode": gk_code(number)}


def _read_select(settings: Settings, folder: Path) -> str:
    """The dataset's own SQL comes before the shipped files, and its `query.sql` stands for `current`."""
    wanted = settings.db_query
    if wanted not in ("current", "current-with-moves", "legacy"):
        return read_sql(Path(wanted), "DB_QUERY")
    names = [wanted]
    if wanted == "current":
        needs_moves = {"state", "lastPositionId"} & set(settings.gkm_compare_fields)
        names = ["query", *(["current-with-moves"] if needs_moves else []), "current"]
    paths = (each / f"{name}.sql" for each in (folder, shipped_folder("mappings") / "geokrety") for name in names)
    return read_sql(next(path for path in paths if path.exists()), "DB_QUERY")
