import csv
import io
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reading import dataset, read, refusal
from updater.exports import csv_rows
from updater.exports.records import Records

INPUTS = Path(__file__).parents[1] / "cases" / "inputs"
TYPES = {"id": "keyword", "label": "text", "unitPrice": "float"}
CLEAN = {"007": {"id": "007", "label": "Désk, oak", "unitPrice": Decimal("1200.75")}, "B2": {"id": "B2", "label": "NA"}}


def table(types=None, **fields):
    return dataset("csv", types=types, **fields)


def column(cells, kind=None, delimiter=";", **fields):
    """The values that one column's cells become."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "x"), *enumerate(cells)])
    documents, rejections = read(table(kind and {"x": kind}, **fields), text.getvalue())
    assert not rejections
    return [document.get("x") for document in documents.values()]


@pytest.mark.parametrize(
    "export",
    [
        'id,label,unitPrice\n007,"Désk, oak",1200.75\nB2,NA,',
        "id|label|unitPrice\r007|Désk, oak|1200.75\rB2|NA|\r",
        "id\tlabel\tunitPrice\n007\tDésk, oak\t1200.75\nB2\tNA\t\\N\n",
        "\ufeffsep=;\r\n ID ;LABEL;Unit Price;;\r\n007;Désk, oak;1.200,75;;\r\n;;;;\r\n\r\nB2;NA; ;;\r\n",
        'Id\n# By: me, today\n\n"id","label","unit_price"\n"007","Désk, oak","1,200.75"\n"B2","NA",""\n',
        'Shop,By,On\nNorth,me,Monday\n\nID,Label,Unit Price\n007,"Désk, oak",1200.75\nB2,NA,\n',
        'id, label, unitPrice\n007, "Désk, oak", 1200.75\nB2, NA, \n',
        'id,label,unitPrice\n007,"Désk, oak",1200.75,\nid,label,unitPrice\nB2,NA\n',
    ],
)
def test_file_as_it_is_really_saved_gives_the_documents_of_a_clean_one(export):
    assert read(table(TYPES), export) == (CLEAN, [])


@pytest.mark.parametrize(("encoding", "advice"), [("cp1252", "in line 3"), ("utf-16", '"encoding": "utf-16"')])
def test_other_encoding_is_refused_until_it_is_named(encoding, advice):
    export = "id\tlabel\tunitPrice\r\nB2\tNA\t\r\n007\tDésk, oak\t1200,75\r\n".encode(encoding)
    assert advice in refusal(table(TYPES), export)
    assert read(table(TYPES, encoding=encoding), export) == (CLEAN, [])


@settings(max_examples=60, database=None)
@given(
    st.lists(st.lists(st.text(',;\t|"\r\n aé🐢\u2028', max_size=5), min_size=2, max_size=2), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([3, 16, 65536]),
)
def test_any_text_survives_any_delimiter_and_chunk_size(rows, delimiter, chunk_size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["id", "a", "b"], *([at, *row] for at, row in enumerate(rows))])
    with patch.object(csv_rows, "_BATCH_SIZE", chunk_size):
        documents, _ = read(table(dict.fromkeys(("id", "a", "b"), "text"), quoting="quotes"), text.getvalue())
    assert [[document.get(name, "") for name in "ab"] for document in documents.values()] == rows


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5", "", "-5.75", "1e-05"], [5, None, Decimal("-5.75"), Decimal("0.00001")]),
        (["2.5", "1.25E7"], [Decimal("2.5"), 12_500_000]),
        (["t", "f", "TRUE", "False"], [True, False, True, False]),
        (["2024-01-31", "2024-01-31 10:00:00.5+00"], ["2024-01-31", "2024-01-31T10:00:00.5+00:00"]),
    ],
)
def test_unmapped_column_is_typed_when_it_is_plain_throughout(cells, values):
    assert column(cells) == values


@pytest.mark.parametrize(
    "odd",
    [
        "007",
        "555 123 456",
        "192.168.100.200",
        "5 €",
        "5.",
        "NA",
        "null",
        "+33",
        "12E3",
        "1\n2",
        "12345678901234567890",
        "true",
        "2024-01-31",
    ],
)
def test_one_odd_cell_keeps_a_whole_unmapped_column_as_text(odd):
    with patch.object(csv_rows, "_BATCH_SIZE", 8):
        assert column(["5", "6", "7", odd]) == ["5", "6", "7", odd]


def test_unmapped_text_is_not_mistaken_for_booleans_or_dates():
    for cells in (["F", "T"], ["yes", "no"], ["1.2.10"], ["20-41-12"], ["2024-01-31 10:00:00", "2024-02-30 10:00:00"]):
        assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,234", "2,5"], {}, ["1.234", "2.5"]),
        (["1.234", "1.000.000"], {}, ["1234", "1000000"]),
        (["1,234", "0.125"], {}, ["1234", "0.125"]),
        (["1.234"], {"decimal_mark": ","}, ["1234"]),
        (["1\u00a0234,5", "\u22122", "+3", "007", ",5", "1,5E+03"], {}, ["1234.5", "-2", "3", "7", "0.5", "1500"]),
    ],
)
@pytest.mark.parametrize("chunk_size", [4, 65536])
def test_decimal_mark_is_learned_from_the_whole_column(cells, options, values, chunk_size):
    with patch.object(csv_rows, "_BATCH_SIZE", chunk_size):
        assert column(cells, "double", **options) == list(map(Decimal, values))


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["01/02/2024", "31/01/2024"], {}, ["2024-02-01", "2024-01-31"]),
        (["1/2/24 1:05 PM", "1/31/30 12:00 AM"], {}, ["2024-01-02T13:05:00", "2030-01-31T00:00:00"]),
        (["01.02.2024"], {"date_order": "dmy"}, ["2024-02-01"]),
        (["24/02/01"], {"date_order": "ymd"}, ["2024-02-01"]),
        (["45322", "45322,5", "20240131"], {}, ["2024-01-31", "2024-01-31T12:00:00", "2024-01-31"]),
        (["2024/1/2", "2-Jan-24", "3/3/2024"], {}, ["2024-01-02", "2024-01-02", "2024-03-03"]),
        (["2024-01-02 03:04:05+01", ""], {}, ["2024-01-02T03:04:05+01:00", None]),
        (["2024-01-02 03:04:05+0530", "2024-01-02 03:04"], {}, ["2024-01-02T03:04:05+05:30", "2024-01-02T03:04:00"]),
    ],
)
def test_dates_become_iso(cells, options, values):
    assert column(cells, "date", **options) == values


@pytest.mark.parametrize(
    ("kind", "cells", "words"),
    [
        ("float", ["5", "1,234"], ["'1,234' in line 3", '"decimalMark": "." or "decimalMark": ","']),
        ("float", ["1.234"], ["'1.234' in line 2", "decimalMark"]),
        ("float", ["2.5", "2,5"], ["'2.5' in line 2", "'2,5' in line 3", "decimalMark"]),
        ("date", ["01/02/2024"], ["'01/02/2024' in line 2", '"dateOrder": "dmy" or "dateOrder": "mdy"']),
        ("date", ["31/01/2024", "01/31/2024"], ["line 2", "line 3", "dateOrder"]),
    ],
)
def test_ambiguous_column_names_the_line_and_the_key(kind, cells, words):
    said = refusal(table({"x": kind}), "id;x\n" + "".join(f"{at};{cell}\n" for at, cell in enumerate(cells)))
    assert [word for word in words if word not in said] == []


def test_date_format_of_the_mapping_gets_the_cells_as_they_are():
    for own in ("dd/MM/yyyy", "strict_date_optional_time||dd/MM/yyyy"):
        assert column(["01/02/2024"], {"type": "date", "format": own}) == ["01/02/2024"]


def test_rows_that_are_no_records_are_rejected_by_line_and_decide_no_type():
    export = 'id,label,n\n1,"two\nlines",5\n2,Desk, oak,6\n,no id,7\n3,Lamp,8\nTotal,,26\n'

    documents, rejections = read(table(), export)

    assert documents == {"1": {"id": 1, "label": "two\nlines", "n": 5}, "3": {"id": 3, "label": "Lamp", "n": 8}}
    assert rejections[0].startswith("record 2 (id '2'): line 4 has too many cells: 4, under a header of 3")
    assert "no usable 'id'" in rejections[1]
    assert "line 7 looks like a row of totals" in rejections[2]


def test_footer_is_no_record():
    documents, [rejection] = read(table(), "id|a|b\n1|2|3\n(1 row)\n")
    assert (list(documents), "line 3 has no '|'" in rejection) == (["1"], True)


def test_space_after_the_delimiter_is_dropped_only_where_it_is_layout():
    assert read(table(), 'id, a, b\n1,"x, y", z\n')[0]["1"] == {"id": 1, "a": "x, y", "b": "z"}
    assert read(table(), "id,a\n1, x\n2, y\n")[0]["1"] == {"id": 1, "a": " x"}


def test_backslashes_between_tabs_are_escapes_only_in_the_text_format_of_copy():
    def labels(*cells, **fields):
        export = "id\tlabel\n" + "".join(f"{at}\t{cell}\n" for at, cell in enumerate(cells))
        return [document.get("label") for document in read(table(**fields), export)[0].values()]

    assert labels(r'"a\tb\\N', r"\N") == ['"a\tb\\N', None]
    assert labels(r"C:\new") == [r"C:\new"]
    assert labels(r"a\nb", quoting="backslashes") == ["a\nb"]
    assert labels('"Al" Bo', quoting="none") == ['"Al" Bo']
    assert r"has \n in line 3" in refusal(table(), "id\tlabel\n1\ta\n2\ta\\nb\n")


@pytest.mark.parametrize(
    ("export", "words"),
    [
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"id,label\r\n,\r\n", "a header and no rows"),
        (b"1,Lamp\n2,Desk\n", "COPY needs HEADER"),
        (b"<html>Sign in", "not CSV"),
        (b'[{"id": 1}]', "not CSV"),
        (b"id,a, a\n1,2,3\n", "two columns named 'a'"),
        (b"id,a,b\n1,2,3\n4,5", "cut short: line 3 has 2 of 3 cells"),
        (b'id,a\n1,x\n2,"y\n3,z\n', "cut short: a quote in the row at line 3"),
        (b"id,a\n1,\xc3", "not UTF-8 text in line 2"),
        (b'id,a\n1,"x" y\n', '"quoting": "none"'),
        ("id,a\n1,2\n".encode("utf-16-le"), "format and encoding"),
        (b"id," + b",".join(b"c%d" % at for at in range(csv_rows.MAX_COLUMNS)), "16,384 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal_names_its_cause(export, words):
    assert words in refusal(table(), export)


@pytest.mark.parametrize("block_size", [1, 12, 1000])
@pytest.mark.parametrize(("label", "line"), [("Oak\ndesk", 4), ("Oak\n\nwide\ndesk", 6), ("Oak\n", 4)])
def test_line_break_without_quotes_makes_no_second_record(label, line, block_size):
    with patch.object(csv_rows, "_BATCH_SIZE", block_size):
        said = refusal(table(), f"id,label,stock\n1,Lamp,5\n2,{label},7\n3,Chair,9\n")
    assert f"the rest of a row in line {line}" in said


@pytest.mark.parametrize("ids", [("1", "2"), ("A", "B")])
def test_rows_that_leave_off_their_empty_cells_are_not_taken_for_one(ids):
    documents, rejections = read(table(), "id,label,stock\n{},Lamp\n{},Desk\n".format(*ids))
    assert ([each["label"] for each in documents.values()], rejections) == (["Lamp", "Desk"], [])


def test_transform_may_make_the_id_and_gets_typed_cells():
    described = table(transform=lambda row: {"id": row["a"] + row["b"], **row})
    assert read(described, "Sums;;\n;a;b\n0;1;2\n1;3;4\n")[0]["7"] == {"id": 7, "column1": 1, "a": 3, "b": 4}


def test_columns_are_known_even_if_they_are_empty_throughout():
    assert Records(table(TYPES), io.BytesIO(b"ID,unit_price\n1,\n")).columns == ("id", "unitPrice")


def test_ids_that_differ_only_as_text_stay_apart():
    assert list(read(table(), "id\n1.1\n1.10\n")[0]) == ["1.1", "1.10"]
    assert list(read(table(), "id\n1.0\n2.0\n")[0]) == ["1", "2"]


@pytest.mark.parametrize("code", ["ID", "id"])
def test_value_that_spells_the_name_of_the_id_does_not_make_its_row_the_header(code):
    export = f"code,name,seats\nHI,Hawaii,2\n{code},Idaho,2\nIL,Illinois,17\n"
    documents, rejections = read(table(transform=lambda record: record | {"id": record["code"]}), export)
    assert (list(documents), rejections) == (["HI", code, "IL"], [])


def test_wrong_id_key_is_refused_though_a_value_spells_it():
    assert "no header that names 'id'" in refusal(table(), "code,name,seats\nHI,Hawaii,2\nID,Idaho,2\nIL,Illinois,17\n")


@pytest.mark.parametrize("second_header", ['\ufeff"id","x"', "ID,X"])
def test_joined_files_may_each_have_their_header(second_header):
    export = f'\ufeff"id","x"\r\n1,5\r\n{second_header}\r\n2,6\r\n'
    assert read(table(), export) == ({"1": {"id": 1, "x": 5}, "2": {"id": 2, "x": 6}}, [])


def test_point_before_three_digits_is_ambiguous_in_a_column_of_whole_numbers():
    assert "'1.234' in line 2" in refusal(table({"x": "long"}), "id\tx\n1\t1.234\n")
    assert column(["1.234", "999"], "long", "\t", decimal_mark=",") == [1234, 999]
    assert column(["5.000", "1234.000"], "long", ",") == [5, 1234]


def test_part_of_an_id_is_never_taken_for_a_boolean():
    assert list(read(table(id_keys=("id", "sex")), "id,sex\n1,f\n2,f\n")[0]) == ["1:f", "2:f"]


def test_stray_quotes_between_tabs_lose_no_row():
    export = (INPUTS / "stray-quotes.tsv").read_bytes()
    said = refusal(table(), export)
    assert "line 3" in said
    assert '"quoting": "none"' in said
    titles = [document["title"] for document in read(table(quoting="none"), export)[0].values()]
    assert titles == ["Plain", '"Winter songs', "Second", 'Remix 12"', "Last"]


@pytest.mark.parametrize("rows", ['1,"Winter,1991\n2,Remix 12",1993\n', '1,"Winter,12"\n2,Plain,5\n'])
def test_stray_quotes_between_commas_are_refused_unless_another_row_needs_its_quotes(rows):
    assert '"quoting": "none"' in refusal(table(), "id,a,b\n" + rows)
    assert read(table(), f'id,a,b\n{rows}3,"x, y",1\n')[0]["3"]["a"] == "x, y"


def test_quotes_as_mysql_writes_them_are_named_and_read():
    export = (INPUTS / "mysql-quotes.csv").read_bytes()
    assert '"quoting": "mysql"' in refusal(table(), export)
    documents, _ = read(table(quoting="mysql"), export + b'3,\\N\n4,"C:\\\\N\\\nb"\n')
    names = {key: document.get("name") for key, document in documents.items()}
    assert names == {"1": 'The "Blue" Inn', "2": "Plain", "3": None, "4": "C:\\N\nb"}


@pytest.mark.parametrize("batch_size", [1, 65536])
@pytest.mark.parametrize("mark", "\t\n")
def test_tabs_as_mysql_writes_them_are_not_taken_for_those_of_copy(mark, batch_size):
    export = f"id\tlabel\n1\t\\N\n2\tC:\\\\\n3\ta\\{mark}b\n"
    with patch.object(csv_rows, "_BATCH_SIZE", batch_size):
        assert 'in line 4. If MySQL wrote it, add "quoting": "mysql"' in refusal(table(), export)
        documents, _ = read(table(quoting="mysql"), export)
    assert [document.get("label") for document in documents.values()] == [None, "C:\\", f"a{mark}b"]


def test_id_of_spaces_is_named_by_its_line_and_decides_no_type():
    documents, [rejection] = read(table(), "id,weight\n ,kg\n1,2\n")
    assert documents == {"1": {"id": 1, "weight": 2}}
    assert "line 2 has no usable 'id'" in rejection


def test_last_column_with_no_name_is_loaded():
    documents, rejections = read(table(), (INPUTS / "unnamed-columns.csv").read_bytes())
    assert (documents["2"], rejections) == ({"id": 2, "column2": "b", "score": 6, "column4": "y"}, [])


@pytest.mark.parametrize(
    ("rows", "is_loaded"),
    [
        ("avg,mean,3\nmin,least,4\nsum,,9\n", True),
        ("1,a,3\n2,b,4\nsum,,9\n", True),
        ("Shell,oil,3\nBP,oil,4\nTotal,,9\n", True),
        ("Shell,oil,3\nBP,oil,4\nTotal,,7\n", False),
        ('a,x,"1,5 €"\nb,y,"2,25 €"\nSumme,,"3,75 €"\n', False),
        ("1,a,3\n2,b,4\nTotal,,\n", False),
    ],
)
def test_last_row_is_a_total_only_if_the_rows_above_show_it(rows, is_loaded):
    documents, rejections = read(table(), "id,label,n\n" + rows)
    assert (len(documents), len(rejections)) == ((3, 0) if is_loaded else (2, 1))


def test_byte_order_mark_inside_a_cell_is_kept():
    assert read(table(), 'id,x\n1,"a\n\ufeffb"\n')[0]["1"]["x"] == "a\n\ufeffb"
