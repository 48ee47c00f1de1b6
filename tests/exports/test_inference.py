import io
import json
from datetime import date
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reading import dataset, read
from updater.exports import inference
from updater.exports.datasets import find_dataset
from updater.exports.inference import complete_mappings

LEFT_TO_THE_ENGINE = None


def completed(export, described=None, chunk_size=65536):
    with patch.object(inference, "_BATCH_BYTES", -1 if chunk_size < 100 else chunk_size):
        return complete_mappings(described or dataset(), lambda: io.BytesIO(export.encode()))


def lines(values):
    return "".join(f'{{"id": 1, "x": {value}}}\n' for value in values.split("; "))


@pytest.mark.parametrize("chunk_size", [20, 65536])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("5; null; [6, [9223372036854775807]]; []", LEFT_TO_THE_ENGINE),
        ("5.75; 12345.67; 1e-7; 2.50000000", LEFT_TO_THE_ENGINE),
        ("true; false", LEFT_TO_THE_ENGINE),
        ('"a"; ""; "5"; "true"; "2024"', LEFT_TO_THE_ENGINE),
        ('"2024-01-31"; "2024-02"; "2024-01-31T10:00:00.5+0100"; "2024-01-31T10:00:00UTC"', LEFT_TO_THE_ENGINE),
        ('"2024/01/31"; "2024/01/31 10:00:00"', LEFT_TO_THE_ENGINE),
        ("5; 5; 5.75", "float"),
        ("-1.500000e+06; 5.750000e+00", "float"),
        ("5.75; 5.75; 5", "float"),
        ('5; ""; "5.75"', "float"),
        ('"5"; 5.75', "float"),
        ('5; "6"; ""', "long"),
        ("1.5; 1.5; 51.5073512", "double"),
        ("1.5; 1; 1; 16777217", "double"),
        ("1.5; 1.5; 1e39", "double"),
        ("1.5; 1.5; 1e-50", "double"),
        ("1.5; 1.5; 1e400", "text"),
        ("1; 1; 9223372036854775808", "text"),
        ('"5"; 6', "text"),
        ('5; "007"', "text"),
        ("5; 5; true", "text"),
        ('true; "false"', "boolean"),
        ('"2024-01-31"; "2024-01-31"; "soon"', "text"),
        ('"soon"; "soon"; "2024-01-31"', "text"),
        ('"2024-01-31"; "2024-01-31"; ""', "text"),
        ('"2024-01-31"; "2024-01-31"; "2024-02-30"', "text"),
        ('"2024-01-31"; "2024-01-31 10:00:00"', "text"),
        ('"2024-01-31\\n2024-01-31"; "2024-01-31"', "text"),
        ('"1234-56"', "text"),
        ('"2024-01-31"; "2024/01/31"', "date"),
        ('{"a": 1}; {"a": 1}; "none"', "object"),
    ],
)
def test_field_is_mapped_only_where_the_engine_could_guess_wrong(values, expected, chunk_size):
    assert completed(lines(values), chunk_size=chunk_size).get("properties", {}).get("x", {}).get("type") == expected


scalars = st.sampled_from([None, True, 5, 2**30, 2**70, 5.75, 51.5073512, "", "a", "2024-01-31", "2024/01/31"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "a.b", '"']), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=100, database=None)
@given(st.lists(values, min_size=1, max_size=4), st.sampled_from([10, 40]))
def test_types_depend_neither_on_order_nor_on_form_nor_on_batches(xs, chunk_size):
    records = [{"id": 1, "x": x} for x in xs for _ in range(4)]
    expected = completed(json.dumps(records), dataset(transform=dict))

    assert completed(json.dumps(records[::-1]), chunk_size=chunk_size) == expected
    assert completed("\n".join(map(json.dumps, records)), chunk_size=chunk_size) == expected


def test_dotted_keys_and_objects_are_one_field():
    export = '[{"id": 1, "a.b": 5}, {"id": 2, "a": [{"b": 5.75, "c": 1}]}]'
    assert completed(export)["properties"] == {"a": {"properties": {"b": {"type": "float"}}}}


def test_change_of_a_type_that_is_left_to_the_engine_shows_too():
    assert completed(lines("5")) == completed(lines("6; 7")) != completed(lines("5.5"))


def test_dataset_with_a_mapping_is_not_read():
    described = dataset(types={"id": "long"})
    assert complete_mappings(described, open_stream=None) is described.mappings


def test_columns_that_a_mapping_lacks_are_added_unless_it_has_its_own_rule():
    described, export = dataset("csv", types={"id": "keyword"}), "id,x\n1,5\n2,5.75\n"
    closed = described.replace(mappings=described.mappings | {"dynamic": False})

    assert completed(export, described)["properties"] == {"id": {"type": "keyword"}, "x": {"type": "float"}}
    assert completed(export, closed)["properties"] == {"id": {"type": "keyword"}}


def test_types_are_those_after_the_transform():
    described = dataset(transform=lambda record: {"id": 1, "x": (record["x"] / 3, 1), "on": date(2024, 1, 31)})
    assert completed(lines('1; "bad"'), described)["properties"] == {"x": {"type": "double"}}


def test_transform_that_keeps_state_starts_afresh_for_the_load(tmp_path):
    (tmp_path / "items").mkdir()
    (tmp_path / "items/dataset.json").write_text('{"idKey": "id"}')
    (tmp_path / "items/transform.py").write_text(
        "import itertools\nnumbers = itertools.count(1)\ntransform = lambda record: {'id': next(numbers)}"
    )
    assert list(read(find_dataset("items", tmp_path), "[{}, {}]")[0]) == ["1", "2"]


def test_mapping_with_no_fields_counts_as_none():
    described = dataset().replace(mappings={"properties": {}})
    assert completed(lines("5; 5.75"), described)["properties"] == {"x": {"type": "float"}}


@pytest.mark.parametrize(("rule", "added"), [({}, {"width": {"type": "float"}}), ({"dynamic": False}, {})])
def test_column_is_added_inside_a_mapped_object_unless_that_has_its_own_rule(rule, added):
    unit = {"unit": {"type": "keyword"}}
    described = dataset("csv", types={"id": "long", "size": {"properties": unit} | rule})
    mappings = completed("id,size.unit,size.width\n1,cm,5\n2,cm,5.75\n", described)
    assert mappings["properties"]["size"] == {"properties": unit | added} | rule
