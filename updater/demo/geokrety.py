"""Invent users, GeoKrety and moves, as lines for PostgreSQL's COPY and records of the basic export."""

import html
import random
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import product
from typing import NamedTuple

from updater.causes.cause import PRESENCE
from updater.demo.drift import Fault, Planted, id_at, ownerless_gkids, stalled_change_time

ADJECTIVES = ("Red", "Brave", "Tiny", "Wandering", "Sleepy", "Golden", "Żółty", "Śpiący", "Fröhlicher", "Malý", "Vieux")
NOUNS = ("Boot", "Mole", "Compass", "Hedgehog", "Lantern", "Duck", "Krecik", "Żubr", "Bär", "Ježek", "Éléphant", "Coin")
UNUSUAL_NAMES = (
    *("Крот-путешественник", "Їжачок", "Τυφλοπόντικας", "もぐらの旅", "小鼹鼠", "두더지", "الخلد", "חפרפרת", "Kret 🐾"),
    *("Tom & Jerry", "Zoé's key", 'The "Mole"', "½ penny", "10 ₽", "<script>alert(1)</script>", "=SUM(A1:A9)"),
)
HANDLES = ("mole_keeper", "trailfox", "geo_anna", "wanderer", "kret", "cachehound", "Łukasz", "Jürgen", "nordlys")
UNUSUAL_HANDLES = ("Следопыт", "たびびと", "Zoé", "Max&Moritz", "O'Trail", "<b>bold</b>", "=cell")

# What COPY is told of each kind of line.
USERS = "geokrety.gk_users (id, username, email, password, updated_on_datetime)"
MOVES = "geokrety.gk_moves (id, geokret, move_type, lat, lon, waypoint)"
GEOKRETY = """geokrety.gk_geokrety
    (id, gkid, name, owner, distance, created_on_datetime, updated_on_datetime, type, missing, last_position,
     tracking_code)"""

NULL = r"\N"
FIRST_DAY = date(2007, 10, 26)
DAYS = 6000
MINUTES_PER_DAY = 24 * 60
# Internal and public ids differ, so that a query which mixes them up fails the tests.
ID_OFFSET = 1000
CREATED_TOGETHER = 3
ROWS_WITHOUT_GKID = 3
# Dropped, seen and dipped have coordinates; grabbed has none; None was never moved.
GRABBED = 1
LAST_MOVES = (0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 3, 5, 5, 5, GRABBED, None)
TYPES = (0, 0, 0, 0, 1, 2, 3, 4)

GEOKRETY_FAULTS = (
    Fault("The mirror's crawler stopped", "stalled", "distanceTraveledKm", 0.26),
    Fault("A user was renamed", "same-change", "ownerName", 0.21),
    Fault("The mirror cuts long names", "truncated", "name", 0.15),
    Fault("The mirror escapes some names twice", "escaped", "name", 0.12),
    Fault("An import lost a batch", "id-range", PRESENCE, 0.1, "missing"),
    Fault("A spammer's deleted GeoKrety stayed", "id-range", PRESENCE, 0.09, "extra"),
    Fault("Stray edits", "other", "distanceTraveledKm", 0.07),
    Fault("Moved a moment ago", "other", "distanceTraveledKm", 0.05, "pending"),
)
_RENAMED_USER, _OLD_HANDLE, _NEW_HANDLE = 1, "KretFan", "KretFanNew"
_MAX_NAME_LENGTH = 24


class Name(NamedTuple):
    """As the database stores it, and as the export spells it."""

    stored: str
    exported: str


def _spellings(common: Sequence[str], unusual: Sequence[str], chance: random.Random) -> list[Name]:
    names = [Name(text, html.escape(text)) for text in (*common, *unusual)]
    # The site has stored names both plain and HTML-escaped.
    names += [Name(html.escape(text).replace("é", "&eacute;"), html.escape(text)) for text in unusual]
    chance.shuffle(names)
    return names


@dataclass(slots=True)
class _Values:
    """What a fault can change in a GeoKret: its row's values, and its record's as XML."""

    name: str
    owner: int
    distance: int
    updated: str
    exported_name: str
    exported_owner: str
    exported_distance: int

    def make_stale(self, fields: Sequence[str]) -> None:
        self.exported_name += " (old name)" if "name" in fields else ""
        self.exported_owner += "_old" if "ownerName" in fields else ""
        if "distanceTraveledKm" in fields:
            self.exported_distance = self.distance * 2 // 3 if self.distance else 12

    def plant(self, fault: Fault, rank: int, km: int) -> None:
        match fault.kind:
            case "stalled":
                self.distance, self.updated = self.distance + km, str(stalled_change_time(rank))
            case "same-change":
                self.owner, self.exported_owner = _RENAMED_USER, _OLD_HANDLE
            case "truncated":
                self.name += " on the way around the world"
                self.exported_name = html.escape(html.unescape(self.name)[:_MAX_NAME_LENGTH])
            case "escaped":
                self.name += " & friends"
                self.exported_name = html.escape(html.escape(html.unescape(self.name)))
            case "other":
                self.exported_distance += km


@dataclass
class Batch:
    geokrety: list[str] = field(default_factory=list)
    moves: list[str] = field(default_factory=list)
    records: list[str] = field(default_factory=list)


class GeokretyGenerator:
    """The same seed gives the same GeoKrety, whatever drift is planted in their records."""

    def __init__(self, planted: Planted, seed: int) -> None:
        self.user_count = planted.size // 3 + 1
        self._planted = planted
        self._faults = planted.faults_by_id()
        self._ownerless = ownerless_gkids(planted.size, seed)
        self._chance = chance = random.Random(seed)
        # Picking from ready-made parts is what makes a million records take seconds.
        self._names = _spellings([" ".join(each) for each in product(ADJECTIVES, NOUNS)], UNUSUAL_NAMES, chance)
        self._handles = _spellings(HANDLES * 8, UNUSUAL_HANDLES, chance)
        self._days = [str(FIRST_DAY + timedelta(days)) for days in range(DAYS)]
        self._times = [f"{minute // 60:02}:{minute % 60:02}+00" for minute in range(MINUTES_PER_DAY)]
        self._places = [_place(chance) for _ in range(4096)]
        self._code_halves = ["".join(chance.choices(string.ascii_uppercase + "23456789", k=3)) for _ in range(4096)]

    def users(self, positions: range) -> list[str]:
        return [
            f"{user}\t{self._user_name(user).stored}\tuser{user}@example.invalid\tsecret-hash-{user}"
            f"\t{self._days[user % DAYS]} 12:00+00\n"
            for user in range(positions.start + 1, positions.stop + 1)
        ]

    def geokrety(self, positions: range) -> Batch:
        """Call with consecutive ranges: each GeoKret takes the next random number."""
        batch = Batch()
        for position in positions:
            self._add(batch, position, id_at(position))
        return batch

    def strays(self) -> Batch:
        """Rows with no public id, and records of GeoKrety that were deleted."""
        batch = Batch()
        first_id = id_at(self._planted.size) + ID_OFFSET
        long_ago = f"{self._days[DAYS // 2]} 12:00+00"
        for row_id in range(first_id, first_id + ROWS_WITHOUT_GKID):
            batch.geokrety.append(f"{row_id}\t{NULL}\tDraft\t1\t0\t{long_ago}\t{long_ago}\t0\tf\t{NULL}\tDRAFT2\n")
        owner = f'ownername="{self._user_name(1).exported}" owner_id="1"'
        for gkid in sorted(self._planted.extra):
            name = self._names[gkid % len(self._names)].exported
            batch.records.append(f'<geokret id="{gkid}" dist="0" {owner} type="0" nr="LOST42">{name}</geokret>')
        return batch

    def _add(self, batch: Batch, position: int, gkid: int) -> None:
        planted = self._planted
        # Separate runs of bits decide separate things.
        bits = self._chance.getrandbits(60)
        row_id = gkid + ID_OFFSET
        stored_name, name = self._names[bits % len(self._names)]
        number = f" {bits % 997}" if bits >> 8 & 3 else ""
        owner = (bits >> 10) % self.user_count + 1
        kind = TYPES[bits >> 34 & 7]
        move_type = LAST_MOVES[bits >> 37 & 15]
        distance = 0 if move_type is None else (bits >> 41 & 16383) >> (bits >> 55 & 7)
        is_lost = bits % 43 == 0
        code = self._code_halves[bits >> 5 & 4095] + self._code_halves[bits >> 29 & 4095]
        day, minute = divmod(
            (position - position % CREATED_TOGETHER) * DAYS * MINUTES_PER_DAY // planted.size, MINUTES_PER_DAY
        )
        last_day = self._days[day + bits % (DAYS - day)]
        updated = NULL if move_type is None else f"{last_day} 23:59+00"

        move_id = position * 7 + 1
        whereabouts = ""
        if move_type == GRABBED:
            batch.moves.append(f"{move_id}\t{row_id}\t{move_type}\t{NULL}\t{NULL}\t{NULL}\n")
            whereabouts = f' date="{last_day}" last_log_id="{move_id}"'
        elif move_type is not None:
            stored_place, place = self._places[bits >> 22 & 4095]
            batch.moves.append(f"{move_id}\t{row_id}\t{move_type}\t{stored_place}\n")
            whereabouts = (
                f' date="{last_day}" {place} state="{move_type}" last_pos_id="{move_id}" last_log_id="{move_id}"'
            )

        owner_name = self._user_name(owner).exported
        values = _Values(stored_name + number, owner, distance, updated, name + number, owner_name, distance)
        if gkid in planted.different or gkid in planted.pending:
            self._drift(gkid, values)
        has_owner = gkid not in self._ownerless
        batch.geokrety.append(
            f"{row_id}\t{gkid}\t{values.name}\t{values.owner if has_owner else NULL}\t{values.distance}"
            f"\t{self._days[day]} {self._times[minute]}\t{values.updated}\t{kind}\t{'t' if is_lost else 'f'}"
            f"\t{NULL if move_type is None else move_id}\t{code}\n"
        )
        if gkid in planted.missing:
            return
        ownership = f' ownername="{values.exported_owner}" owner_id="{values.owner}"' if has_owner else ""
        lost = ' missing="1"' if is_lost else ""
        batch.records.append(
            f'<geokret id="{gkid}" dist="{values.exported_distance}"{ownership} type="{kind}"{lost}{whereabouts}'
            f' nr="{code}">{values.exported_name}</geokret>'
        )

    def _drift(self, gkid: int, values: _Values) -> None:
        if gkid in self._planted.pending:
            values.make_stale(["distanceTraveledKm"])
            values.updated = "now"
        elif gkid in self._faults:
            values.plant(*self._faults[gkid], km=random.Random(gkid).randint(3, 900))
        else:
            values.make_stale(self._planted.different[gkid])

    def _user_name(self, user: int) -> Name:
        if user == _RENAMED_USER and self._faults:
            return Name(_NEW_HANDLE, _NEW_HANDLE)
        stored, exported = self._handles[user % len(self._handles)]
        return Name(f"{stored}{user}", f"{exported}{user}")


def _place(chance: random.Random) -> tuple[str, str]:
    lat, lon = f"{chance.uniform(36, 65):.5f}", f"{chance.uniform(-9, 30):.5f}"
    waypoint = f"{chance.choice(('OP', 'OC', 'GC'))}{chance.getrandbits(16):04X}"
    return f"{lat}\t{lon}\t{waypoint}", f'lat="{lat}" lon="{lon}" waypoint="{waypoint}"'
