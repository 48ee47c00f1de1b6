"""Counts what was read, sent and rejected, and works out from that what the index holds."""

import logging
import operator
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from itertools import compress

from updater.exports.records import Rejection
from updater.load.hashes import NO_HASH, RecordHashes

log = logging.getLogger(__name__)

_BLAMED_FIELD = re.compile(r"failed to parse field \[(.+?)\] of type")
_NAMED_REJECTIONS = 10
_KEPT_REJECTIONS = 1000
_LONGEST_KEPT_REASON = 200
# Even at six characters of JSON for each, the manifest record stays under the limit of a line in a dump.
_KEPT_CONTROL_CHARACTERS = 50_000


class Tally:
    def __init__(self) -> None:
        # Of every record that was sent to the engine, in the export's order, until `settle`.
        self.hashes = RecordHashes()
        self._positions = array("q")
        self._refused_positions = array("q")
        self.unusable = 0
        self.refused_by_engine = 0
        # Usable records that a patched load had no need to send, and the duplicates that they account for.
        self.unsent = 0
        self.unsent_duplicates = 0
        self.first_rejections: list[Rejection] = []
        self.reasons_by_id: dict[str, str] = {}
        # The fields for which the engine refused records; None stands for a refusal that names none.
        self.refused_fields: set[str | None] = set()
        self._control_characters = 0
        self._settled_repeats: int | None = None

    def add_sent(
        self, positions: Iterable[int], ids: list[str], raw_hashes: Iterable[int], document_hashes: Iterable[int]
    ) -> None:
        self._positions.extend(positions)
        self.hashes.extend(ids, raw_hashes, document_hashes)

    def add_id(self, document_id: str) -> None:
        self.add_sent([self.read + 1], [document_id], [NO_HASH], [NO_HASH])

    def add_unusable(self, rejection: Rejection) -> None:
        self.unusable += 1
        self._name(rejection)

    def add_refused_by_engine(self, rejection: Rejection) -> None:
        self.refused_by_engine += 1
        self._refused_positions.append(rejection.position)
        field = _BLAMED_FIELD.search(rejection.reason)
        self.refused_fields.add(field[1] if field else None)
        self._name(rejection)

    @property
    def sent(self) -> int:
        return len(self._positions)

    @property
    def read(self) -> int:
        """Without the records that the transform left out."""
        return self.sent + self.unsent + self.unusable

    @property
    def rejected(self) -> int:
        return self.unusable + self.refused_by_engine

    @property
    def last_position(self) -> int:
        return self._positions[-1] if self._positions else 0

    def count_duplicates(self) -> int:
        repeats = len(self.hashes.by_id.repeated) if self._settled_repeats is None else self._settled_repeats
        return repeats + self.unsent_duplicates

    def settle(self, overruled: Iterable[int] = ()) -> "array[int]":
        """Leaves in `hashes` the sent records that the index holds, and returns the document hashes of the rest.

        It holds the last record of each id that the engine took. `overruled` are positions that cannot be that one.
        """
        lost = bytearray(self.sent)
        for position in (*self._refused_positions, *overruled):
            lost[bisect_left(self._positions, position)] = 1
        # An earlier record stands in for a last one that was refused, so ids with a repeat are settled one by one.
        by_id, id_hashes = self.hashes.by_id, self.hashes.id_hashes
        has_stand_in = bytearray(self.sent)
        for row in reversed(by_id.repeated):
            last = by_id.find(id_hashes[row])
            if not lost[last] or has_stand_in[last]:
                lost[row] = 1
            elif not lost[row]:
                has_stand_in[last] = 1
        self._settled_repeats = len(by_id.repeated)
        if 1 not in lost:
            return array("Q")
        not_held = array("Q", compress(self.hashes.document_hashes, lost))
        self.hashes.keep_only(bytes(map(operator.not_, lost)))
        return not_held

    def describe_rejections(self) -> str:
        more = self.rejected - len(self.first_rejections)
        rest = f"; and {more} more, which LOG_LEVEL=debug names" if more else ""
        return "; ".join(map(str, sorted(self.first_rejections))) + rest

    def _name(self, rejection: Rejection) -> None:
        log.debug("Rejected %s", rejection)
        if len(self.first_rejections) < _NAMED_REJECTIONS:
            self.first_rejections.append(rejection)
        if rejection.id and len(self.reasons_by_id) < _KEPT_REJECTIONS:
            self._keep_reason(rejection.id[:512], rejection.reason[:_LONGEST_KEPT_REASON])

    def _keep_reason(self, record_id: str, reason: str) -> None:
        record_id, reason = (text.encode(errors="replace").decode() for text in (record_id, reason))
        self._control_characters += sum(each < " " or each in '"\\' for each in record_id + reason)
        if self._control_characters <= _KEPT_CONTROL_CHARACTERS:
            self.reasons_by_id[record_id] = reason
