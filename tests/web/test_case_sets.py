import random

import pytest
from redis import Redis

from updater.reconcile import case_sets
from updater.reconcile.case_sets import CaseSet, Remainder
from updater.reconcile.state import SyncState


@pytest.mark.parametrize("share", [0, 0.5, 0.97, 1])
def test_the_unaccepted_are_counted_and_paged_as_a_list_of_them_would_be(redis_url, monkeypatch, share):
    monkeypatch.setattr(case_sets, "_IDS_AT_ONCE", 7)
    chance = random.Random(share)
    keys = sorted(chance.sample(range(1000), 300))
    accepted = {key for key in keys if chance.random() < share}
    rest = [key for key in keys if key not in accepted]
    with Redis.from_url(redis_url, decode_responses=True) as redis:
        for name, members in (("whole", keys), ("part", accepted)):
            if members:
                redis.zadd(name, {key: key for key in members})
        remainder = Remainder(CaseSet(SyncState(redis), "whole"), CaseSet(SyncState(redis), "part"))

        assert remainder.count() == len(rest)
        for offset in (0, len(rest) // 2, max(0, len(rest) - 2), len(rest) + 1):
            assert remainder.keys(offset, 10) == rest[offset : offset + 10]
        for key in chance.sample(keys, 5):
            assert remainder.count_before(key) == sum(each < key for each in rest)
            assert remainder.count_before(key, inclusive=True) == sum(each <= key for each in rest)
