"""GKM as it is now: asked through its API if that can answer, or else read from a fresh export."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from updater.compare.mirror import Documents
from updater.compare.sides import Sides
from updater.errors import ExportRefused, ServiceError
from updater.exports.fetching import fetch_export
from updater.exports.records import Records, Rejection
from updater.geokrety.api import GkmApi, RouteGone
from updater.load.validation import falls_short
from updater.manifest.history import LOAD, MONITOR
from updater.progress import Progress
from updater.search.reading import Hit
from updater.settings import Settings
from updater.values.keys import Key, TextSet
from updater.values.parsing import encode_json, parse_json
from updater.words import counted

log = logging.getLogger("updater.monitor")


@dataclass(frozen=True)
class GkmMirror:
    settings: Settings
    sides: Sides
    api: GkmApi | None
    # Exports that a load refused will never be live, so they heal nothing.
    refused_hashes: Collection[str]
    progress: Progress

    def look_up(self, keys: Sequence[Key]) -> Iterator[Documents]:
        """Raises only when nothing at all could be looked up."""
        found: Documents = {}
        failure: ServiceError | ExportRefused | None = None
        asked: Collection[Key] = ()
        if self.api and (ids := [int(key) for key in keys if key.isdecimal() and str(int(key)) == key]):
            asked, failure = self._ask(self.api, ids, found)
            if failure:
                failure.step = MONITOR
        if for_export := [key for key in keys if key not in asked]:
            try:
                found |= self._read_export(for_export)
            except (ServiceError, ExportRefused) as error:
                failure, error.step = error, LOAD
        if failure and not found:
            raise failure
        if failure:
            log.warning("%d of %d cases were not looked at. %s", len(keys) - len(found), len(keys), failure)
        yield found

    def _ask(self, api: GkmApi, ids: list[int], found: Documents) -> tuple[Collection[Key], ServiceError | None]:
        """Adds to `found`. Returns the keys that are not left to the export, and the last failure."""
        asked, failure = set(map(str, ids)), None
        try:
            for some, documents in api.look_up(ids):
                if isinstance(documents, ServiceError):
                    failure = documents
                    continue
                # The old API names no owners, so it cannot say whether an owner's name is right.
                is_blind = self._needs_owners and not any("ownerName" in each for each in documents.values())
                for number in some:
                    if is_blind and "ownerId" in documents.get(number, ()):
                        asked.discard(str(number))
                    else:
                        found[str(number)] = _as_hits(str(number), documents.get(number))
                self.progress.advance(len(some))
        except RouteGone as gone:
            log.info("GKM's API does not answer for the mirror (%s); reading the export instead", gone)
            return set(found), failure
        except ServiceError as error:
            failure = error
        return asked, failure

    @property
    def _needs_owners(self) -> bool:
        return any(column.name == "ownerName" for column in self.sides.rules.columns)

    def _read_export(self, keys: list[Key]) -> Documents:
        live = self.sides.live
        assert live is not None, "GeoKrety are always loaded"
        with fetch_export(self.settings, live.meta, self.progress) as download:
            if download is None or download.sha256 in (live.meta.export_hash, *self.refused_hashes):
                return {key: hits for batch in self.sides.mirror.look_up(keys) for key, hits in batch.items()}
            found: Documents = {key: [] for key in keys}
            everyone, count, has_owners = TextSet(), 0, False
            with download.open() as stream:
                for record in Records(self.sides.profile.dataset, stream):
                    if not isinstance(record, Rejection):
                        _, key, document = record
                        count += everyone.add_new(key)
                        has_owners |= "ownerName" in document
                        if key in found:
                            found[key] = _as_hits(key, document)
        # Half an export would make every `extra` case look healed.
        live_count = self.sides.mirror.fields.count
        if count == 0 or falls_short(count, live_count, self.settings.change_threshold):
            raise ExportRefused(
                f"The export gives {counted(count, 'record')}, down from {live_count}, so no case was judged by it. "
                "If the drop is right, accept it with `updater load --accept-drop`."
            )
        # A field that is gone from every record would equal each NULL in the database.
        if self._needs_owners and not has_owners:
            raise ExportRefused("The export no longer has owner names; run `updater run` to start from it afresh.")
        return found


def _as_hits(key: Key, document: dict[str, Any] | None) -> list[Hit]:
    """A transform may return a date or a tuple, which the index would hold as JSON."""
    if document is None:
        return []
    return [Hit(key, parse_json(encode_json(document)))]
