"""Reads what rolls and the monitor keep in Redis. The scripts beside this file write it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from redis import Redis

from updater.clock import DAY, Clock
from updater.reconcile.cases import Case
from updater.reconcile.fencing import Fence
from updater.reconcile.results import CauseCount, Completion, FinishedRoll

OK_PREFIX, KO_PREFIX = "gkm_sync_ok_", "gkm_sync_ko_"
_CASES, _STUCK, _RUNNING = "updater:cases", "updater:stuck", "updater:running-roll"
_PAGE_SIZE = 1000


class SyncState:
    def __init__(self, redis: Redis) -> None:
        self.redis: Any = redis

    def fence(self, clock: Clock, check_lease: Callable[[], None]) -> Fence:
        latest, running = self.redis.pipeline().get("rollId").hget(_RUNNING, "id").execute()
        return Fence(self.redis, clock, check_lease, latest or "", running or "")

    def last_end(self) -> int | None:
        """When the last roll ended, also while another is under way."""
        ended, former = self.redis.pipeline().get("rollEndDate").hget(_RUNNING, "former_end").execute()
        text = former if ended == "-1" else ended
        return int(text) if text and text.isdecimal() else None

    def next_roll_due(self, min_days: float) -> float | None:
        """None when nothing holds a roll back."""
        ended = self.last_end()
        return ended + min_days * DAY if ended is not None and min_days else None

    def last_roll(self) -> FinishedRoll | None:
        stored = self.redis.get("updater:last-roll")
        return msgspec.json.decode(stored, type=FinishedRoll) if stored else None

    def completion(self) -> Completion | None:
        stored = self.redis.get("updater:completion")
        return msgspec.json.decode(stored, type=Completion) if stored else None

    def counts(self) -> dict[str, int]:
        """Of `ok` and `ko` keys and of `stuck` cases, with no scan."""
        ok, ko, stuck = self.redis.pipeline().get("updater:ok-count").zcard(_CASES).zcard(_STUCK).execute()
        return {"ok": int(ok or 0), "ko": ko, "stuck": stuck}

    def accepted_count(self) -> int:
        """Of the open cases, those whose differences are all accepted."""
        return int(self.redis.zcard("updater:accepted"))

    def causes(self) -> list[CauseCount]:
        return []

    def stuck_since(self, moment: float) -> int:
        return int(self.redis.zcount(_STUCK, moment, "+inf"))

    def last_ok(self, geokret_id: int) -> int | None:
        stored = self.redis.get(f"{OK_PREFIX}{geokret_id}")
        return int(stored) if stored else None

    def case(self, geokret_id: int) -> Case | None:
        return next(iter(self._read([geokret_id])), None)

    def case_page(self, offset: int, limit: int) -> list[Case]:
        return (
            self._read([int(each) for each in self.redis.zrange(_CASES, offset, offset + limit - 1)]) if limit else []
        )

    def case_id_pages(self) -> Iterator[list[int]]:
        """In order of id, and right while cases open and close."""
        after = "-inf"
        while page := self.redis.zrangebyscore(_CASES, after, "+inf", start=0, num=_PAGE_SIZE):
            yield [int(each) for each in page]
            after = f"({page[-1]}"

    def cases(self) -> Iterator[Case]:
        for ids in self.case_id_pages():
            yield from self._read(ids)

    def _read(self, ids: Sequence[int]) -> list[Case]:
        pipeline = self.redis.pipeline(transaction=False)
        for geokret_id in ids:
            pipeline.hgetall(f"{KO_PREFIX}{geokret_id}")
        return [Case.from_hash(each, stored) for each, stored in zip(ids, pipeline.execute(), strict=True) if stored]
