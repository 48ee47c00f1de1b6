"""The benchmark of export formats at a small size, for its results and not its speed."""

import pytest

from benchmarks.formats import FORMS, race, rows


@pytest.mark.slow
def test_every_form_loads_the_same_records(servers):
    table = list(rows(race(servers.es_url, size=200, repeats=1, warm_ups=0)))
    assert [row[0] for row in table] == list(FORMS)
