"""The check of requests must itself tell right from wrong. test_requests.py applies it to the commands."""

import json
import re

import pytest

from tests.shipping.specification import VERSIONS, Violation, specification
from tests.support.proxy import Request


def request(line, body=None):
    """A body given as text is a bulk request's."""
    media_type = "application/x-ndjson" if isinstance(body, str) else "application/json"
    text = "" if body is None else body if isinstance(body, str) else json.dumps(body)
    return Request(*line.split(), {"content-type": media_type}, text.encode())


def mapping(**field):
    return {"mappings": {"dynamic": False, "properties": {"place": {"properties": {"name": field}}}}}


def aggregation(**kind):
    return {"aggs": {"days": {"terms": {"field": "day"}, "aggs": {"inner": kind}}}}


def query(**clause):
    return {"query": {"bool": {"filter": [clause]}}}


RIGHT = [
    ("search", "POST /a,b/_search?scroll=1m&size=5&expand_wildcards=open,hidden", query(term={"id": 1})),
    ("search", "POST /a/_search", query(terms={"id": [1, 2]}) | {"sort": ["_doc", {"id": "desc"}]}),
    ("search", "POST /a/_search", aggregation(max={"field": "id"})),
    ("scroll", "POST /_search/scroll", {"scroll_id": "a", "scroll": "1m"}),
    ("get", "GET /a/_doc/b%2Fc", None),
    ("indices.create", "PUT /a", mapping(type="keyword", ignore_above=256) | {"settings": {"refresh_interval": "-1"}}),
    ("indices.put_settings", "PUT /a/_settings", {"index.blocks.write": None, "index.max_result_window": "5"}),
    ("indices.create", "PUT /a", {"settings": {"analysis.tokenizer.own.type": "pattern"}}),
    ("bulk", "POST /a/_bulk?require_alias=true", '{"delete":{"_id":"1"}}\n{"index":{"version":2}}\n{"delete":1}\n'),
]

WRONG = [
    ("no such API", "POST /a/_search/point_in_time?keep_alive=1m", None),
    ("no such API", "PUT /_plugins/_ism/policies/a", {}),
    ("no such API", "DELETE /a/_refresh", None),
    ("no such API", "GET /_serch", None),
    ("?cluster_manager_timeout: not a parameter", "DELETE /a?cluster_manager_timeout=1s", None),
    ("?refresh: 'True' is not one of", "PUT /a/_doc/1?refresh=True", {}),
    ("?size: expected int", "POST /a/_search?size=many", {}),
    ("body: required", "POST /_aliases", None),
    ("body: indices.refresh takes none", "POST /a/_refresh", {}),
    ("content-type: expected", "POST /a/_search", "{}\n"),
    ("remove.must_exists: unknown key", "POST /_aliases", {"actions": [{"remove": {"must_exists": True}}]}),
    ("remove.must_exist: expected bool", "POST /_aliases", {"actions": [{"remove": {"must_exist": "yes"}}]}),
    ("name.type: 'flat_object' is not a Property", "PUT /a", mapping(type="flat_object")),
    ("name.analyzer: unknown key", "PUT /a", mapping(type="long", analyzer="simple")),
    ("index.knn: unknown key", "PUT /a", {"settings": {"index": {"knn": True}}}),
    ("index.blocks.writes: unknown key", "PUT /a/_clone/b", {"settings": {"index.blocks.writes": None}}),
    ("max_result_window: expected int", "PUT /a/_settings", {"max_result_window": 1.5}),
    ("filter[0].neural: unknown key", "POST /a/_search", query(neural={})),
    ("filter[0].term: expected exactly one key", "POST /a/_search", query(term={"a": 1, "b": 2})),
    ("filter[0].exists.field: required", "POST /a/_search", query(exists={})),
    ("range.id.after: unknown key", "POST /a/_search", query(range={"id": {"after": 1}})),
    ("date_histogram.every: unknown key", "POST /a/_search", aggregation(date_histogram={"every": "1d"})),
    ("inner: expected exactly one AggregationContainer", "POST /a/_search", aggregation(min={}, max={})),
    ("line 3.index._type: unknown key", "POST /a/_bulk", '{"index":{}}\n{}\n{"index":{"_type":"a"}}\n{}\n'),
    ("line 2.name: unknown key", "POST /a/_bulk", '{"delete":{"_id":"1"}}\n{"name":"a"}\n'),
    ("line 2: expected dict", "POST /a/_bulk", '{"create":{}}\n'),
    ("the last line has no newline", "POST /a/_bulk", '{"index":{}}\n{}'),
]


@pytest.mark.parametrize("version", VERSIONS)
def test_right_requests_pass_and_are_named(version):
    assert [specification(version).check(request(*sent)) for _, *sent in RIGHT] == [api for api, *_ in RIGHT]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wrong_method_path_parameter_or_body_fails_with_its_place(version):
    for problem, *sent in WRONG:
        with pytest.raises(Violation, match=re.escape(problem)):
            specification(version).check(request(*sent))


def test_each_version_is_checked_against_its_own_specification():
    removed_in_9 = request("POST /a/_unfreeze")
    assert specification(VERSIONS[0]).check(removed_in_9) == "indices.unfreeze"
    with pytest.raises(Violation, match="no such API"):
        specification(VERSIONS[1]).check(removed_in_9)
