"""What cells mean, and which columns become inputs."""

import json

import numpy as np
import pandas as pd
import pytest

from widelimit.cli.schema import Schema


def column(cells, name="x", separator=";"):
    rows = [(name, "other", "y"), *((f'"{cell}"', row % 2, row % 3) for row, cell in enumerate(cells))]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,000", "12,34,567"], [1234.5, 1000, 1234567]),
        (["1.234,5", "1.000", ",5"], [1234.5, 1000, 0.5]),
        (["1\u00a0234,5", "1\u202f000", "2"], [1234.5, 1000, 2]),
        (["1’234.5", "+3", "1E-3"], [1234.5, 3, 0.001]),
        (["$1,200.50", "-$3", "$-4", "($5)", "$ (6)", "7"], [1200.5, -3, -4, -5, -6, 7]),
        (["3,50 €", "4 €"], [3.5, 4]),
        (["12.5%", "50 %", "0"], [0.125, 0.5, 0]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["(1.5)", "2.5-", "−3"], [-1.5, -2.5, -3]),
        (["007", "010"], [7, 10]),
        (["1", "NA", "n/a", "#N/A", " ", "null", "NaN", "?", "-", "2"], [1, *[np.nan] * 8, 2]),
        (["1970-01-02", "1970-01-03T12:00:00", "1970-01-04 01:00+01:00", ""], [1, 2.5, 3, np.nan]),
        (["13/01/1970", "01/02/1970"], [12, 31]),
        (["1/13/70", "2/1/70 6:00 PM"], [12, 31.75]),
        (["01.02.1970", "02.02.1970"], [31, 32]),
        (["2 Jan 1970", "January 3, 1970", "04-Jan-70", "1970/01/05"], [1, 2, 3, 4]),
    ],
)
def test_values(read, cells, values):
    np.testing.assert_array_equal(read(column(cells)).values[:, 0], values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "two", "3"], "line 3, column 'x': 'two' is not a number"),
        (["1", "2", "inf"], "line 4, column 'x': 'inf'"),
        (["1", "2", "1e999"], "too large"),
        (["1", "2", "3 approx"], "line 4.*not a plain number"),
        (["1", "2", "1,2,3"], "line 4"),
        (["1", "2", "--3"], "line 4"),
        (["1.5", "2.5", "3,5"], "line 4.*decimal mark"),
        (["$1", "$2", "€3"], "line 4.*unit"),
        (["5%", "6%", "7"], "line 4.*percent sign"),
        ([*range(30), *["unknown"] * 40], "line 32.*'unknown'"),
        (["1,234", "5,678"], "line 2.*--decimal"),
        (["1.234", "5.678"], "line 2.*--decimal"),
        (["01/02/2024", "03/04/2024"], "line 2.*--dates"),
        (["13/01/2024", "01/13/2024"], "line 3.*not a date"),
        (["2024-01-01", "2024-02-30", "2024-03-01"], "line 3.*not a date"),
        (["2024-01-01", "soon", "2024-03-01"], "line 3.*'soon'"),
    ],
)
def test_doubtful_cells_are_named(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(column(cells))


def test_what_settles_a_decimal_mark(read):
    def first(*arguments, **settings):
        return read(*arguments, **settings).values[0, 0]

    assert first(column(["1,234", "5,678"]), decimal="point") == 1234
    assert first(column(["1,234", "5,678"]), decimal="comma") == 1.234
    assert first(column(["1.234", "5.678"], separator=",")) == 1.234
    assert first("x;y\n1.234;0,5\n5.678;1,5\n") == 1234
    for text in ('x,y\n1.234,"0,5"\n5.678,"1,5"\n', "x\ty\n1.200\t0.5\n15\t1.5\n"):
        with pytest.raises(ValueError, match="--decimal"):
            read(text)
        assert first(text, decimal="comma") > 1000


def test_the_option_settles_dates(read):
    text = column(["01/02/1970", "02/02/1970"])
    assert [read(text, dates=order).values[0, 0] for order in ("day-first", "month-first")] == [31, 1]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("id", range(40), None),
        ("customerID", range(900, 1300, 10), None),
        ("Order No.", range(40), None),
        ("Unnamed: 0", range(40), None),
        ("", range(40), None),
        ("who", [f"P{i:03}" for i in range(40)], None),
        ("blank", [""] * 40, None),
        ("x", range(40), "number"),
        ("year", range(1980, 2020), "number"),
        ("Reynolds number", range(100, 4100, 100), "number"),
        ("humid", range(40), "number"),
        ("index", np.linspace(1.3, 1.7, 40), "number"),
        ("constant", [1] * 40, "number"),
        ("store_id", [1, 2, 3, 4] * 10, "category"),
        ("class", ["1st", "2nd", "3rd", "1st"] * 10, "category"),
        ("day", pd.date_range("2024-01-01", periods=40).date, "date"),
    ],
)
def test_kinds(read, name, cells, kind):
    data = read(column(cells, name))
    assert {c.name: c.kind for c in data.schema.inputs}.get(name) == kind
    assert len(data.left_out) == (kind is None)


def test_the_user_has_the_last_word(read):
    text = column(["01", "1.0", "2", "3"], "ID")
    assert read(text, roles={"category": ["id"]}).schema.inputs[0].levels == ["1", "2", "3"]
    assert read(text, roles={"number": ["id"]}).values[:, 0].tolist() == [1, 1, 2, 3]
    assert [c.name for c in read(text, roles={"ignore": ["other"], "number": ["id"]}).left_out] == ["other"]
    with pytest.raises(ValueError, match="both --target and --ignore"):
        read(text, roles={"ignore": ["y"]})
    with pytest.raises(ValueError, match="Did you mean 'other'"):
        read(text, roles={"ignore": ["othre"]})


def test_case_counts_only_where_it_must(read):
    assert read(column(["Aa", "AA", "aa"] * 2)).schema.inputs[0].levels == ["AA", "Aa", "aa"]
    assert read(column(["No", "no", "YES", "yes"] * 2)).schema.inputs[0].levels == ["no", "yes"]
    assert read("t,T\n1,5\n2,6\n", target="T").target.tolist() == [5, 6]


def test_rows_without_target_or_weight(read):
    data = read("x,n,y\n1,2,1\n2,,\n3,0,3\n4,1,NA\n5,1,5\n", roles={"weight": "n"})
    assert (data.values.tolist(), data.weights.tolist(), data.rows_without_target) == ([[1], [5]], [2, 1], 2)
    assert data.schema.lines(np.arange(2)).tolist() == [2, 6]
    with pytest.raises(ValueError, match="line 3, column 'n': '-1' is not a weight"):
        read("x,n,y\n1,2,1\n2,-1,2\n", roles={"weight": "n"})


def test_encoding_of_inputs(read):
    data = read("a,b,y\n" + "1,u,0\n2,v,1\n9,,0\n,u,1\n" * 5)
    schema = Schema.from_json(json.loads(json.dumps(data.schema.to_json())), "model")
    assert schema == data.schema
    # a, whether a is missing, and b as empty, u or v
    expected = [[1, 0, 0, 1, 0], [2, 0, 0, 0, 1], [9, 0, 1, 0, 0], [2, 1, 0, 1, 0]]
    assert schema.encode(data.values[:4]).tolist() == expected


def test_dates_bring_the_cycles_that_they_cover(read):
    def cycles(step):
        return read(column(pd.date_range("2020-01-01", periods=200, freq=step))).schema.inputs[0].cycles

    assert (cycles("h"), cycles("D"), cycles("7D")) == ([1], [7], [365.2425])


def test_limits_on_categories(read):
    with pytest.raises(ValueError, match="1,001 categories, and the limit is 1,000"):
        read(column([f"c{i}" for i in range(1001)] * 3))
    with pytest.raises(ValueError, match="5,400 inputs"):
        read("a,b,c,d,e,f,y\n" + "".join(f"c{i % 900}," * 6 + "1\n" for i in range(2700)))
