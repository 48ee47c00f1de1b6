"""The benchmark's contenders at a small size, for their results and not their speed."""

from dataclasses import replace

import pytest

from benchmarks import contenders, extremes
from benchmarks.bed import made_bed
from benchmarks.race import race, ratios


@pytest.mark.slow
def test_every_contender_is_right_and_a_wrong_result_is_noticed(servers, redis_url, database_url):
    with made_bed(replace(servers, redis_url=redis_url, database_url=database_url), 1500) as bed:
        results = race(bed, repeats=1, warm_ups=0, with_elasticdump=False)
        assert len(list(ratios(results))) == 4

        with pytest.raises(SystemExit, match="Wrong result: what our roll logged"):
            contenders.ours_unchanged(replace(bed, planted=replace(bed.planted, different={})))


@pytest.mark.slow
def test_roll_on_wide_rows_delivers_its_logs(world):
    assert extremes.wide_rows(world, rows=600).megabytes
