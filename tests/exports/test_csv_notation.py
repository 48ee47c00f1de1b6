"""A file has one way of writing numbers and one of writing dates."""

import csv
import io
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest

import updater
from tests.support.reading import dataset, read, refusal
from updater.errors import ExportRefused
from updater.exports import csv_rows

INPUTS = Path(__file__).parents[1] / "cases" / "inputs"


def table(types=None, **fields):
    return dataset("csv", types=types, **fields)


def values(export, name, types=None, **fields):
    documents, rejections = read(table(types, **fields), export)
    assert not rejections
    return [document.get(name) for document in documents.values()]


def one_column(*cells):
    return "id\tx\n" + "".join(f"{at}\t{cell}\n" for at, cell in enumerate(cells))


@pytest.mark.parametrize("types", [None, {"price": "float", "qty": "long"}, {"qty": "long"}])
def test_decimal_comma_in_one_column_makes_a_point_in_another_group_thousands(types):
    export = (INPUTS / "german-with-commas.csv").read_bytes()
    assert values(export, "price", types) == [Decimal("1.98"), Decimal("3.96")]
    assert values(export, "qty", types) == [37, 2109]


@pytest.mark.parametrize("other", ['"2,227.50"', "$2.50", "0.5%"])
def test_any_cell_shows_that_a_comma_groups_thousands(other):
    assert values(f'id,qty,other\n1,"1,036",\n2,5,{other}\n', "qty", {"qty": "integer"}) == [1036, 5]


@pytest.mark.parametrize("types", [None, {"x": "float"}, {"x": "long"}])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_point_before_three_digits_with_nothing_else_to_go_by_is_refused(types, delimiter):
    export = one_column("999", "12.500").replace("\t", delimiter)
    said = refusal(table(types), export)
    assert "'12.500' in line 3, column 'x'" in said
    assert '"decimalMark": "." or "decimalMark": ","' in said
    assert values(export, "x", types, decimal_mark=",") == [999, 12500]


@pytest.mark.parametrize("batch_size", [1, 65536])
def test_only_the_first_timestamp_of_a_column_shows_that_copy_wrote_the_file(batch_size):
    copied, typed = "1,2.109,2024-01-31 10:00:00+00\n", "2,5,2024-01-31 10:00\n"
    with patch.object(csv_rows, "_BATCH_SIZE", batch_size):
        assert values(f"id,x,at\n{copied}{typed}", "x") == [Decimal("2.109"), 5]
        assert "decimalMark" in refusal(table(), f"id,x,at\n{typed}{copied}")


def test_number_may_start_with_its_point():
    rates = values((INPUTS / "leading-point.csv").read_bytes(), "rate")
    assert rates == [Decimal("0.05"), Decimal("0.25"), Decimal("0.125")]


@pytest.mark.parametrize(
    "export",
    [
        "id;price;day\n1;1.485,50;31.01.2024\n2;2;01.02.2024 10:30\n",
        'id,price,day\n1,"1\u202f485,50",31/01/24\n2,2,01/02/24 10:30\n',
        'id,price,day\n1,"1,485.50",1/31/2024\n2,2,2/1/2024 10:30 AM\n',
        "id;price;day\n1;1'485.50;31. Januar 2024\n2;2;1 févr. 2024 10:30\n",
        "id;price;day\n1;1485,50;2024. 01. 31.\n2;2,-;2024. 02. 01. 10:30\n",
        "id;price;day\n1;1485,50;31.1.2024.\n2;2,\u2013;1.2.2024 10.30\n",
        "id;price;day\n1;1485.50;31/01/2024\n2;2.--;01/02/2024 10:30 a. m.\n",
    ],
)
def test_unmapped_sheet_gives_the_documents_of_the_clean_file(export):
    assert read(table(), export) == read(table(), "id,price,day\n1,1485.50,2024-01-31\n2,2,2024-02-01T10:30:00\n")


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("float", ["495,00 €", "-1.485,00\u00a0€", "€ 5", "7"], [495, -1485, 5, 7]),
        ("float", ["$1,200.50", "-$5", "$-6", "($7.00)"], [Decimal("1200.5"), -5, -6, -7]),
        ("float", ["12,50 zł", "1,23 zł"], [Decimal("12.5"), Decimal("1.23")]),
        ("float", ["1 %", "12,5%", "0,5"], [Decimal("0.01"), Decimal("0.125"), Decimal("0.5")]),
        ("float", ["5,-", "1.200,- €", "-7,-", "8,00-"], [5, 1200, -7, -8]),
        ("boolean", ["SANT", "EPÄTOSI", "ЛОЖЬ"], [True, False, False]),
        ("date", ["2024-01-31 1:05 p.m."], ["2024-01-31T13:05:00"]),
        ("long", ["12,34,567", "1,000"], [1234567, 1000]),
        ("boolean", ["FALSCH", "FAUX", "FAŁSZ", "WAHR", "VRAI", "Y", "0"], [False] * 3 + [True] * 3 + [False]),
        ("date", ["Jan 1 2000", "Saturday, January 1, 2000", "1 sty 2000", "01-Jan-00"], ["2000-01-01"] * 4),
        ("date", ["2024-02", "1706659200000"], ["2024-02", "1706659200000"]),
        ("object", ['{"a": [1]}'], [{"a": [1]}]),
    ],
)
def test_mapped_cell_is_read_as_a_sheet_shows_it(kind, cells, expected):
    assert values(one_column(*cells), "x", {"x": kind}) == expected


@pytest.mark.parametrize("cell", ["(0.25)", "0.25-", "\uff0d\uff10\uff0e\uff12\uff15"])
@pytest.mark.parametrize("types", [None, {"x": "float"}])
def test_negative_number_is_read_as_accountants_and_wide_keyboards_write_it(cell, types):
    assert values(one_column("5", cell), "x", types) == [5, Decimal("-0.25")]


def test_row_of_units_below_the_header_is_rejected_and_decides_no_type():
    documents, [rejection] = read(table(), "id,weight\n,kg\n1,2.5\n")
    assert documents == {"1": {"id": 1, "weight": Decimal("2.5")}}
    assert "line 2 has no usable 'id'" in rejection


def test_column_that_mixes_currencies_is_refused():
    said = refusal(table({"x": "float"}), one_column("5 €", "6 €", "$7"))
    assert "'5 €' in line 2, column 'x' and '$7' in line 4" in said


def test_year_of_two_digits_is_up_to_ten_years_ahead_or_from_1970():
    last = datetime.now(UTC).year + 10
    cells = one_column("31/01/30", f"31/01/{last % 100}", "31/01/70", "31/01/99")
    assert values(cells, "x", {"x": "date"}) == ["2030-01-31", f"{last}-01-31", "1970-01-31", "1999-01-31"]
    for year in (last % 100 + 1, 69):
        for types in (None, {"x": "date"}):
            said = refusal(table(types), one_column(f"31/01/{year}"))
            assert "line 2, column 'x'" in said
            assert "four digits" in said


def test_short_year_between_hyphens_may_come_first():
    assert values(one_column("23-1-11", "23-2-7"), "x") == ["2023-01-11", "2023-02-07"]
    assert '"dateOrder": "ymd"' in refusal(table({"x": "date"}), one_column("23-01-11"))


def test_date_in_one_column_shows_the_order_of_another():
    assert values("id,a,b\n1,01/02/2024,\n2,,31/01/2024\n", "a") == ["2024-02-01", None]
    assert "dateOrder" in refusal(table(), "id,a\n1,01/02/2024\n")
    assert "dateOrder" in refusal(table(), "id,a,b\n1,01/31/2024,31/01/2024\n")


def test_column_with_the_other_mark_stays_text_only_while_no_number_depends_on_it():
    assert values('id,price,sizes\n1,2.5,"4,6"\n', "sizes") == ["4,6"]
    assert values("id;price;version\n1;2,5;1.2\n", "version", {"price": "float"}) == ["1.2"]
    assert "decimalMark" in refusal(table(), 'id,price,sizes,qty\n1,2.5,"4,6",2.109\n')


@pytest.mark.parametrize("batch_size", [1, 65536])
@pytest.mark.parametrize(
    ("cells", "key", "live", "field"),
    [
        (["01/31/2024", "01/02/2024"], "dateOrder", "dmy", "date_order"),
        (["2.5", "2.109"], "decimalMark", ",", "decimal_mark"),
    ],
)
def test_reading_that_differs_from_the_live_one_is_refused_if_it_changes_a_value(cells, key, live, field, batch_size):
    with patch.object(csv_rows, "_BATCH_SIZE", batch_size):
        said = refusal(table(), one_column(*cells), {key: live})
    assert "differs from the live index" in said
    assert f'"{key}": "{live}"' in said
    assert read(table(), one_column(cells[0]), {key: live})[0]
    assert len(read(table(**{field: {"dmy": "mdy", ",": "."}[live]}), one_column(*cells), {key: live})[0]) == 2


@pytest.mark.parametrize(
    ("kind", "cell", "noun"),
    [
        ("float", "n/a", "a number"),
        ("float", "ABC123", "a number"),
        ("long", "5%", "a whole number"),
        ("boolean", "perhaps", "true or false"),
        ("date", "30/02/2024", "a date"),
        ("object", "{oops", "JSON"),
    ],
)
def test_unreadable_cell_is_named_with_its_line_its_column_and_ways_out_that_work(kind, cell, noun):
    export = one_column("", cell)

    documents, [rejection] = read(table({"x": kind}), export)

    assert list(documents) == ["0"]
    assert f"(id '1'): '{cell}' in line 3, column 'x' is not {noun}. Correct or empty the cell" in rejection
    assert read(table({"x": kind}, transform=dict), export) == (documents, [rejection])
    assert values(export, "x", {"x": kind}, transform=lambda record: record | {"x": None}) == [None, None]
    assert read(table({"x": kind}, transform=lambda record: updater.SKIP), export) == ({}, [])
    assert values(export, "x", {"x": "keyword"}) == [None, cell]
    assert values(export, "x", {"x": {"type": kind, "ignore_malformed": True}}) == [None, cell]


def random_table(chance):
    """Few rows and awkward values, so that often nothing shows the file's notation."""
    makers = {
        "long": lambda: chance.choice([1, -1]) * chance.randrange(10 ** chance.randint(1, 7)),
        "double": lambda: Decimal(chance.randrange(10 ** chance.randint(1, 7))).scaleb(-chance.randint(0, 4)),
        "date": lambda: date(1971, 1, 1) + timedelta(chance.randrange(22_000)),
        "boolean": lambda: chance.random() < 0.5,
        "keyword": lambda: (
            "x" + "".join(chance.choices(["a", "é", " ", *',;\t|"\\', "\n", "\r\n", "\ufeff"], k=3)) + "x"
        ),
    }
    types = {f"c{at}": chance.choice(list(makers)) for at in range(chance.randint(1, 4))}
    rows = [
        {"id": number} | {name: makers[kind]() for name, kind in types.items() if chance.random() < 0.9}
        for number in range(1, chance.randint(2, 6))
    ]
    return types, rows


def in_random_dialect(chance, types, rows):
    """The file, and the keys of dataset.json that describe it."""
    mark, group = chance.choice([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\u00a0")])
    layout = chance.choice(
        [
            "%Y-%m-%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%m/%d/%y",
            "%d.%m.%y",
            "%d-%b-%y",
            "%y-%m-%d",
            "%d-%m-%y",
            "%b %d %Y",
        ]
    )
    words = chance.choice([("false", "true"), ("FALSCH", "WAHR"), ("FAUX", "VRAI"), ("f", "t")])
    keys = {
        "decimal_mark": mark,
        "date_order": {"%m": "mdy", "%y": "ymd"}.get(layout[:2], "dmy"),
        "quoting": chance.choice(["quotes", "quotes", "mysql"]),
        "encoding": chance.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]),
    }

    def cell(value):
        if isinstance(value, bool):
            return words[value]
        if isinstance(value, int | Decimal):
            return f"{Decimal(value):,f}".translate({ord(","): group, ord("."): mark})
        return value.strftime(layout) if isinstance(value, date) else value

    text = io.StringIO()
    options = {"escapechar": "\\", "doublequote": False} if keys["quoting"] == "mysql" else {}
    quoting = csv.QUOTE_ALL if options or chance.random() < 0.2 else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=chance.choice(",;\t|"), quoting=quoting, **options)
    writer.writerows(chance.choice([[], [["Stock list"], []]]))
    writer.writerows([["id", *types], *([cell(row.get(name, "")) for name in ("id", *types)] for row in rows)])
    return text.getvalue().encode(keys["encoding"]), keys


def test_random_table_in_a_random_dialect_is_read_exactly_or_refused_with_the_key_that_reads_it():
    names = {"decimalMark": "decimal_mark", "dateOrder": "date_order", "quoting": "quoting", "encoding": "encoding"}
    read_at_once = 0
    for seed in range(400):
        chance = random.Random(seed)
        types, rows = random_table(chance)
        export, keys = in_random_dialect(chance, types, rows)
        mapped = {name: kind for name, kind in types.items() if chance.random() < 0.5}
        # Nothing in a file tells MySQL's doubled backslash from two backslashes.
        given = {"quoting": "mysql"} if keys["quoting"] == "mysql" else {}
        while True:
            try:
                result = read(table(mapped, **given), export)
                break
            except ExportRefused as error:
                advised = [field for key, field in names.items() if f'"{key}"' in str(error) and field not in given]
                assert advised, (seed, str(error))  # noqa: PT017
                given[advised[0]] = keys[advised[0]]
        as_json = [{name: str(each) if isinstance(each, date) else each for name, each in row.items()} for row in rows]
        assert result == ({str(row["id"]): row for row in as_json}, []), (seed, export)
        read_at_once += not given.keys() - {"quoting", "encoding"}
    assert 200 < read_at_once < 400
