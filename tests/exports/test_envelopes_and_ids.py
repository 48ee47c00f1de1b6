import io
import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import updater
from tests.support.reading import dataset, read, refusal
from updater.errors import ExportRefused
from updater.exports import json_records
from updater.exports.json_records import read_json_records
from updater.exports.records import Records

texts = st.text(alphabet='{}[],:"\\ é', max_size=4)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
RECORDS = [{"id": 1, "items": [{"id": 9}]}, {"id": 2}]


def inside(text, chunk_size):
    with patch.object(json_records, "_CHUNK_SIZE", chunk_size):
        return list(read_json_records(io.BytesIO(text.encode()), dataset(records_at="result.items")))


@settings(max_examples=80, database=None)
@given(values, values, st.sampled_from([None, 1]), st.sampled_from([4, 11, 65536]), st.data())
def test_envelope_is_read_whatever_surrounds_it_and_refused_if_cut_or_damaged(before, after, indent, chunk_size, data):
    whole = json.dumps(
        {"items": before, "result": {"a": after, "items": RECORDS, "b": before}, "z": after}, indent=indent
    )
    at = data.draw(st.integers(1, len(whole) - 1))
    damaged = whole[:at] + data.draw(st.sampled_from(["", *'{}[],:"'])) + whole[at + 1 :]

    assert inside(whole, chunk_size) == RECORDS
    with pytest.raises(ExportRefused, match="cut short"):
        inside(whole[:at], chunk_size)
    try:
        json.loads(damaged)
    except ValueError:
        with pytest.raises(ExportRefused):
            inside(damaged, chunk_size)


def test_envelopes_in_a_row_are_pages_and_a_key_may_hold_the_dot():
    assert inside('{"result": {"items": [{"id": 1}]}}\n{"result.items": [{"id": 2}]}\n', 64) == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 65536])
def test_brackets_and_escapes_in_texts_hide_no_next_page(chunk_size):
    texts = ["]", "[", '"]', "\\", '\\"]]']
    envelope = {"": {}, "[": '\\"[', "result": {"items": [{"id": text} for text in texts]}}
    assert inside(json.dumps(envelope), chunk_size) == envelope["result"]["items"]
    with pytest.raises(ExportRefused, match="its 'next' says"):
        inside(json.dumps(envelope | {"next": "]"}), chunk_size)


def test_memory_grows_neither_with_the_records_nor_with_an_array_beside_them():
    array = b"[%b]" % b",".join([b'{"id": 1, "text": "%b"}' % (b"x" * 500)] * 10_000)
    stream = io.BytesIO(b'{"included": %b, "data": %b}' % (array, array))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_json_records(stream, dataset(records_at="data"))) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("records", [RECORDS, [{"sku": 1}]])
def test_refusal_of_an_envelope_gives_the_line_to_add(indent, records):
    export = json.dumps({"tags": ["a"], "result": {"items": records}, "links": [{"rel": "next"}]}, indent=indent)
    assert '"recordsAt": "result.items"' in refusal(dataset(), export)


@pytest.mark.parametrize(
    ("records_at", "export", "words"),
    [
        ("data", '{"items": [{"id": 1}]}', "It has arrays at 'items'"),
        ("data", '{"data": null, "error": "denied"}', "denied"),
        ("data", '{"data": []}', "empty array at 'data'"),
        ("data", '{"data": [{"id": 1}], "data": [{"id": 2}]}', "several arrays"),
        ("data", '{"data": [{"id": 1}]} oops', "invalid JSON"),
        ("data", '{"links": [1, x], "data": [{"id": 1}]}', "invalid JSON"),
        ("data", '[{"id": 1}]', "Remove recordsAt"),
        ("data", '{"a":' * 200, "levels deep"),
        (None, "id,label\n1,Lamp\n", '"format": "csv"'),
        (None, '{"index": {"_id": "1"}}\n{"id": 1}\n', "bulk format"),
        (None, '{"_index": "a", "_id": "1", "_source": {"id": 1}}\n' * 2, "elasticdump"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal_names_the_form(records_at, export, words):
    assert words in refusal(dataset(records_at=records_at), export)


def test_ways_out_for_dumps_of_an_engine_work():
    hits = dataset(id_keys=["_id"], transform=lambda record: record["_source"])
    pairs = dataset(transform=lambda record: updater.SKIP if "index" in record else record)
    records = Records(pairs, io.BytesIO(b'{"index": {}}\n{"id": 1}\n'))

    assert read(hits, '{"_id": "a", "_source": {"n": 1}}') == ({"a": {"n": 1}}, [])
    assert list(records) == [(2, "1", {"id": 1})]


@pytest.mark.parametrize(
    ("keys", "record", "expected"),
    [
        (["id"], '{"id": 3E+1}', "30"),
        (["id"], '{"id": 1.50}', "1.5"),
        (["id"], '{"id": -0.0}', "0"),
        (["id"], '{"id": 1e-7}', "0.0000001"),
        (["id"], '{"id": 123456789012345678901234567890123.0}', "123456789012345678901234567890123"),
        (["id"], '{"id": "3E+1"}', "3E+1"),
        (["id"], '{"id": {"$numberLong": "7"}}', "7"),
        (["_id.$oid"], '{"_id": {"$oid": "ab"}}', "ab"),
        (["a.b"], '{"a": {"b": 1}}', "1"),
        (["a.b"], '{"a": {"b": 1}, "a.b": 2}', "2"),
        (["a.b.c"], '{"a": {"b.c": 3}}', "3"),
        (["shop", "item.sku"], '{"shop": 4.0, "item": {"sku": "x"}}', "4:x"),
        (["shop", "sku"], '{"shop": 4}', None),
        (["id"], '{"id": 1e999999999}', None),
        (["id"], '{"id": true}', None),
        (["id"], '{"id": {"a": 1}}', None),
    ],
)
def test_id(keys, record, expected):
    documents, rejections = read(dataset(id_keys=keys), f"[{record}]")
    assert (list(documents), len(rejections)) == (([expected], 0) if expected else ([], 1))


def test_underscore_id_never_stays_in_a_document():
    assert read(dataset(), '[{"_id": "x", "id": 1}]')[0] == {"1": {"id": 1}}


def test_pages_on_lines_of_their_own_are_refused_with_the_line_to_add():
    pages = '{"data": [{"id": 1}], "next": 2}\n{"data": [{"id": 2}]}\n'
    assert 'add "recordsAt": "data" to dataset.json' in refusal(dataset(), pages)
    assert list(read(dataset(records_at="data"), pages)[0]) == ["1", "2"]
