"""What cells mean, and which columns become inputs."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from widelimit.tables.stored import schema_from_json, schema_to_json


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
        (["12k", "15k", "900"], [12_000, 15_000, 900]),
        (["900", "12K", "1.5M", "2bn"], [900, 12_000, 1.5e6, 2e9]),
        (["$1.5m", "$900K", "$75"], [1.5e6, 9e5, 75]),
        (["$1.2 million", "$3 billion", "$900"], [1.2e6, 3e9, 900]),
        (["$1.5MM", "$2MM", "$750M"], [1.5e6, 2e6, 7.5e8]),
        (["1,5 Mio. €", "2 Mrd. €", "3 k€", "4 M€"], [1.5e6, 2e9, 3e3, 4e6]),
        (["£950 pcm", "£1,200 pcm"], [950, 1200]),
        (["2,5 €/km", "3 €/km"], [2.5, 3]),
        (["Rs.500", "Rs. 1,750.50", "-Rs.20"], [500, 1750.5, -20]),
        (["1 day", "1,200 days", "750 days"], [1, 1200, 750]),
        (["5ms", "2m"], [0.005, 120]),
        (["1.2m", "900k"], [1.2e6, 9e5]),
        (["MX$5", "MX$7", "MX$2M"], [5, 7, 2e6]),
        (["Y", "no", "Yes", "N"], [1, 0, 1, 0]),
        (["TRUE", "0", "1", "FALSE"], [1, 0, 1, 0]),
        (["01/13/70", "01/13/24"], [12, 19735]),
        (["300 K", "295K"], [300, 295]),
        ([" $ -   ", " $ 1,234.00 ", " $ (5.00)"], [0, 1234, -5]),
        (["kr 5,-", "kr 6,50"], [5, 6.5]),
        (["12 Kg", "15 kg", "\u200e17 KG"], [12, 15, 17]),
        (["1/13/1970 6:00\u202fAM", "0000-00-00", "12/31/9999", "1/14/1970"], [12.25, np.nan, np.nan, 13]),
        (["0001-01-01", "1970-01-02", "9999-12-31"], [np.nan, 1, np.nan]),
        (["1/1/0001 12:00:00 AM", "1/13/1970 12:00:00 AM"], [np.nan, 12]),
        (["$1,234", "($5,678)"], [1234, -5678]),
        (["3h", "5h"], [3, 5]),
        (["1 year", "2 years", "10 years"], [1, 2, 10]),
        (["850 sq ft", "1,200.5 sq ft"], [850, 1200.5]),
        (["1,200", "950", "12,500"], [1200, 950, 12500]),
        (["TRUE", "false", "", "Yes"], [1, 0, np.nan, 1]),
        (["1 days 09:31:00", "0 days 00:00:01.5", "-1 days +23:00:00"], [120660, 1.5, -3600]),
        (["1 day, 9:31:00", "2 days, 0:00:00", "0:01:00"], [120660, 172800, 60]),
        (["33:31", "2:05", "-0:30"], [120660, 7500, -1800]),
        (["33:31:00", "102:00:05"], [120660, 367205]),
        (["59:31", "1:02:03"], [3571, 3723]),
        (["1:23.5", "75:10.25"], [83.5, 4510.25]),
        (["3h 35m", "45m", "2h", "1d 2h", "1h30", "2 hrs 5 mins"], [12900, 2700, 7200, 93600, 5400, 7500]),
        (["PT1H30M", "P1DT2S", "PT0.5S", "PT1.5H", "1,5h"], [5400, 86402, 0.5, 5400, 5400]),
        (["21.00.00", "06.00.00", "00.00.00"], [0.875, 0.25, 0]),
        (["21.45.00", "06.45.00"], [21.75 / 24, 6.75 / 24]),
        (["9:00 PM", "12:00am", "12:00 p.m.", "6am", "06:00:00", "18:00"], [0.875, 0, 0.5, 0.25, 0.25, 0.75]),
        (["1970-01-02 21:00:00 UTC", "1970-01-02T06:00:00.000Z"], [1.875, 1.25]),
        (["01/13/1970 09:00PM", "01/02/1970 12:00AM"], [12.875, 1]),
        (["19700102T000000", "19700102T180000Z", "19700103T0600+0600"], [1, 1.75, 2]),
        (["19700102", "19700201"], [1, 31]),
        (["Feb-70", "Jan-71"], [31, 365]),
        (["02/1970", "1/1971"], [31, 365]),
        (["1970-02", "1971-01"], [31, 365]),
        (["1970Q2", "Q1 1971", "1970-Q3"], [90, 365, 181]),
        (["Fri, 02 Jan 1970 06:00:00 GMT", "Saturday, January 3rd, 1970", "04jan1970"], [1.25, 2, 3]),
        (["Sept. 1, 1970", "1970年1月2日", "2/Jan/1970:06:00:00 -0600"], [243, 1, 1.5]),
        (["13/01/1970 18.00.00", "14/01/1970 6:00"], [12.75, 13.25]),
        (["1970-01-02 06:00+06:00", "1970-01-02 06:00", "1970-01-02 00:00-06"], [1, 1.25, 1.25]),
        (["70-01-13", "70-02-01"], [12, 31]),
        (["31/01/24", "15/02/24"], [19753, 19768]),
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
        (["24-03-01", "24-03-02", "24-03-15"], "line 2.*--dates day-first or year-first"),
        (["24/03/01", "24/03/02", "24/04/15"], "line 2.*year-first"),
        ([f"24-Jun-{day:02}" for day in range(1, 31)], "a day or a year"),
        ([f"{year:02}-06-01" for year in range(5, 25)], "line 2.*year-first"),
        ([f"Jun-{day:02}" for day in range(1, 31)], "a day or a year"),
        (["2024-01-01 09:00 CET", "2024-01-02 09:00 CET"], "line 2.*not a date"),
        ([f"{year}/06/01" for year in (15, 19, 13, 22)], "line 2.*year-first"),
        (["01/13/72", "02/14/55"], "line 3.*two centuries"),
        (["01/13/88", "02/14/45"], "line 3.*two centuries"),
        (["1", "2", "#DIV/0!"] * 9, "line 4.*#DIV/0!"),
        (["5 MW", "6 MW", "7 MW", "8 mW"], "line 5.*unit"),
        (["12K", "15K", "900"], "line 4.*lacks the 'K'"),
        (["1.2m", "900000", "1.5m"], "line 3.*lacks the 'm'"),
        (["33:31", "0:45:10", "102:00"], "line 2.*hours or minutes"),
        (["2 s", "1,500 ms", "750 ms"], "line 3.*decimals or thousands"),
        (["1:30", "2:45", "late"], "line 4.*not a time"),
        ([*(f"{i} kg" for i in range(30)), *(f"{i} lb" for i in range(20))], "line 32.*unit, 'kg'"),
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


def test_one_late_cell_settles_the_decimal_mark(read):
    assert read(column(["1.234"] * 200 + ["1.234.567"], separator=",")).values[0, 0] == 1234


def test_the_separator_alone_does_not_overrule_training(read):
    data = read(column(["1.234,5", "2,5"], separator=","))
    with pytest.raises(ValueError, match="--decimal"):
        data.later(column(["1.234"], separator=","))
    assert data.later("x,other\n1.234,0.5\n")[0, 0] == 1.234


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
        ("InvoiceNo", [*range(500, 540)], None),
        ("ticket", [*range(9000, 9070), *(f"PC {i}" for i in range(30))], "number"),
        ("blank", [""] * 40, None),
        ("once", [""] * 39 + [12.34], None),
        ("x", range(40), "number"),
        ("year", range(1980, 2020), "number"),
        ("Reynolds number", range(100, 4100, 100), "number"),
        ("humid", range(40), "number"),
        ("NO", [*range(5, 300, 7), 12], "number"),
        ("No", range(40), None),
        ("dose", ["0,0", "1,0"] * 5, "number"),
        ("index", np.linspace(1.3, 1.7, 40), "number"),
        ("constant", [1] * 40, "number"),
        ("store_id", [1, 2, 3, 4] * 10, "category"),
        ("class", ["1st", "2nd", "3rd", "1st"] * 10, "category"),
        ("type", ["1Fam"] * 33 + ["2fmCon", "Duplex", "Twnhs", "TwnhsE"] + ["Duplex"] * 3, "category"),
        ("type", ["1Fam"] * 39 + ["Duplex"], "category"),
        ("seat", [f"{i % 15}{'ABC'[i % 3]}" for i in range(60)], "category"),
        ("children", ["0", "1", "2", "3+"] * 10, "category"),
        ("season", ["2010-11", "2011-12", "2012-13"] * 10, "category"),
        ("disk", ["128 GB", "256 GB", "512 GB"] * 20 + ["1 TB"] * 5, "category"),
        ("race", ["800m", "1500m", "5k", "10k"] * 10, "category"),
        ("shift", ["2024-01-31 09:00-17:00", "2024-02-01 09:00-17:00"] * 10, "category"),
        ("smoker", ["Y", "N"] * 10, "boolean"),
        ("opens", ["09:00", "10:30"] * 10, "time"),
        ("took", ["09:00", "30:30"] * 10, "duration"),
        ("day", pd.date_range("2024-01-01", periods=40).date, "date"),
    ],
)
def test_kinds(read, name, cells, kind):
    data = read(column(cells, name))
    assert {c.name: c.kind for c in data.schema.inputs}.get(name) == kind
    assert len(data.left_out) == (kind is None)


def test_the_user_has_the_last_word(read):
    text = column(["01", "1.0", "2", "3", "2", "3"], "ID")
    assert read(text, roles={"category": ["id"]}).values[:, 0].tolist() == [0, 0, 1, 2, 1, 2]
    assert read(text, roles={"number": ["id"]}).values[:, 0].tolist() == [1, 1, 2, 3, 2, 3]
    assert [c.name for c in read(text, roles={"ignore": ["other"], "number": ["id"]}).left_out] == ["other"]
    with pytest.raises(ValueError, match="both --target and --ignore"):
        read(text, roles={"ignore": ["y"]})
    with pytest.raises(ValueError, match="Did you mean 'other'"):
        read(text, roles={"ignore": ["othre"]})


def test_case_counts_only_where_it_must(read):
    for cells, levels in [
        (["Aa", "AA", "aa"] * 2, 3),
        (["A", "a", "B", "b"] * 2, 4),
        (["M", "F"] * 9 + ["m"], 2),
        (["AaBb", "aaBB", "AABB"] * 2, 3),
        (["Red", "red", "BLUE", "Blue"] * 2, 2),
    ]:
        assert len(np.unique(read(column(cells)).values[:, 0])) == levels
    assert read("t,T\n1,5\n2,6\n", target="T").target.tolist() == [5, 6]


def test_rows_without_target_or_weight(read):
    data = read("x,n,y\n1,2,1\n2,,\n3,0,3\n4,1,NA\n5,1,5\n", roles={"weight": "n"})
    assert (data.values.tolist(), data.weights.tolist(), data.rows_without_target) == ([[1], [5]], [2, 1], 2)
    assert data.file.lines(np.arange(2)).tolist() == [2, 6]
    with pytest.raises(ValueError, match="line 3, column 'n': '-1' is not a weight"):
        read("x,n,y\n1,2,1\n2,-1,2\n", roles={"weight": "n"})


def test_encoding_of_inputs(read):
    data = read("a,b,y\n" + "1,u,0\n2,v,1\n9,,0\n,u,1\n" * 5)
    schema = schema_from_json(json.loads(json.dumps(schema_to_json(data.schema))))
    assert schema == data.schema
    # a, whether a is missing, and b as empty, u or v
    usual = schema.inputs[0].median
    expected = [[1, 0, 0, 1, 0], [2, 0, 0, 0, 1], [9, 0, 1, 0, 0], [usual, 1, 0, 1, 0]]
    assert 1 < usual < 9
    assert schema.encode(data.values[:4]).tolist() == expected


def test_dates_bring_the_cycles_that_they_cover(read):
    def cycles(step):
        return read(column(pd.date_range("2020-01-01", periods=200, freq=step))).schema.inputs[0].cycles

    assert (cycles("h"), cycles("D"), cycles("7D")) == ([1], [7], [365.2425])


def test_rare_levels_share_an_input(read):
    cells = [f"c{i}" for i in range(1200)] * 2 + [f"c{i}" for i in range(200, 1200)] + ["once"]
    data = read(column(cells))
    inputs = data.schema.encode(data.values)[:, :-1]
    assert inputs.shape[1] == 1001
    assert (inputs.sum(axis=1) == 1).all()
    assert inputs[:, -1].tolist() == [cell == "once" or int(cell[1:]) < 200 for cell in cells]
    np.testing.assert_array_equal(data.later(column(cells))[:-1], data.values[:-1])
    wide = read("a,b,c,d,e,f,y\n" + "".join(f"c{i % 900}," * 6 + "1\n" for i in range(2700)))
    assert 4900 < wide.schema.width <= 5006


@pytest.mark.parametrize(
    ("training", "later", "values"),
    [
        (["13-01-1970", "14-01-1970"], ["01-02-1970"], [31]),
        (["1/13/1970", "1/14/1970"], ["01/02/1970"], [1]),
        (["1/13/1970", "1/14/1970"], ["13/02/1970", "01/02/1970"], [43, 31]),
        (["1/13/1970", "1/14/1970"], ["01.02.1970"], [31]),
        (["1.234,5", "2,5"], ["1,234"], [1.234]),
        (["1,234.5", "2.5"], ["1,234"], [1234]),
        (["0.25", "0.5"], ["25%", "110 %"], [0.25, 1.1]),
        (["59:31", "1:02:03"], ["45:00"], [2700]),
        (["900", "12K", "1.5M"], ["2.5M"], [2.5e6]),
        (["$5", "$7"], ["$2k", "9"], [2000, 9]),
        (["1970-01-02 06:00+06:00", "1970-01-03 06:00+06:00"], ["1970-01-02T12:00Z"], [1.5]),
        (["1970-01-02 06:00Z", "1970-01-03 06:00+00:00"], ["1970-01-02 12:00"], [1.5]),
        (["1970-01-02", "1971-01-02"] * 5, ["13-Jan-70"], [12]),
        (["33:31", "45:10"], ["40:00:00"], [144_000]),
        (["09:00:10", "18:00:20"], ["12:00"], [0.5]),
        (["09:00", "18:00"], ["00:11:15", "12:00:00"], [2**-7, 0.5]),
        (["300 K", "295 K"], ["310"], [310]),
        (["true", "false"], ["1", "no", "maybe"], [1, 0, np.nan]),
    ],
)
def test_training_settles_what_later_rows_leave_open(read, training, later, values):
    np.testing.assert_array_equal(read(column(training)).later(column(later))[:, 0], values)


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        (["2024-01-02", "2024-01-03"], ["24/04/15"], "year-first"),
        (["25", "50"], ["25%"], "not a plain number"),
        (["1.5", "2.5"], ["1,234"], "--decimal"),
        (["290", "300"], ["295K"], "not a plain number"),
        (["1970-01-02", "1970-01-03"], ["01/02/1970"], "--dates"),
        (["1970-01-02", "1970-01-03"], ["45000"], "not a date.*serial number"),
        (["45000", "45010"], ["2023-03-20"], "not a number.*serial numbers"),
        (["30:00:00", "0:33:31"], ["33:31"], "hours or minutes"),
        (["33:31", "45:10"], ["59:10", "1:02:03"], "line 3.*were minutes"),
        (["3:31", "5:07"], ["0:04:10"], "were minutes"),
        (["0:03:31", "0:05:07"], ["4:10"], "hours or minutes"),
        (["0:41:31", "1:05:07"], ["45:10"], "hours or minutes"),
        (["5", "7"], ["$5 mil"], "not a plain number"),
        (["12K", "15K"], ["12000"], "lacks the 'K'"),
        (["1955-01-13", "1960-02-14"], ["13-Jan-55"], "two centuries"),
        (["13-Jan-55", "14-Feb-68"], ["13-Jan-70"], "two centuries"),
        (["2024-01-13 10:00+05:00", "2024-01-14 10:00+05:00"], ["2024-01-15 10:00"], "has no time zone"),
        (["13-01-2024 10:00", "14-01-2024 10:00"], ["20240115T1000-0500"], "has a time zone"),
    ],
)
def test_later_rows_are_not_guessed(read, training, later, message):
    with pytest.raises(ValueError, match=message):
        read(column(training)).later(column(later))


def test_year_first(read):
    data = read(column(["24-03-01", "24-03-15"]), dates="year-first")
    assert data.values[:, 0].tolist() == [19783, 19797]
    assert data.later(column(["24-04-02"]))[0, 0] == 19815


def with_target(values):
    return "x,y\n" + "".join(f"{row % 7},{value}\n" for row, value in enumerate(values))


REAL = np.random.default_rng(0).uniform(0.1, 5, 200).round(1)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-200] * 60 + [*REAL], -200),
        ([-9999, *REAL - 3], -9999),
        ([-200] * 9 + [*REAL * 400 + 300], -200),
        ([999.9, *REAL], 999.9),
        ([-999.25, *REAL], -999.25),
        ([float(np.float32(-999.9)), *REAL], -999.9000244),
        ([float(np.finfo(np.float32).min), *REAL], -3.402823466e38),
        ([65535, 65535, *REAL], 65535),
        ([-6999, -6999, *REAL], -6999),
        ([1e20, *REAL], 1e20),
    ],
)
def test_a_code_for_no_reading(read, values, code):
    with pytest.raises(ValueError, match=f"line 2.*--missing {re.escape(str(code))} .*--missing none"):
        read(with_target(values))
    data = read(with_target(values), missing=(str(code),))
    assert (len(data.target), data.rows_without_target) == (200, len(values) - 200)
    assert len(read(with_target(values), missing=("none",)).target) == len(values)


@pytest.mark.parametrize(
    "values",
    [
        [0] * 100 + [*REAL + 100],
        np.minimum(REAL * 30, 99).round(),
        np.maximum(REAL * -50, -200),
        [-1, 0, 1] * 20,
        [-1, -1, *range(40)],
        [99, 199, 299, 399, 999] * 9,
        [*range(40), 99],
        np.logspace(10, 20, 11),
    ],
)
def test_zeros_and_caps_are_real(read, values):
    assert len(read(with_target(values)).target) == len(values)


@pytest.mark.parametrize("codes", [(99, 98), (-9, -8), (-9999, -8888)])
def test_codes_do_not_hide_each_other(read, codes):
    text = with_target([*codes, 1, 2, 3, 4, 5] * 9)
    for at, code in enumerate(codes):
        with pytest.raises(ValueError, match=f"--missing {code} "):
            read(text, missing=tuple(map(str, codes[:at])))
    assert len(read(text, missing=tuple(map(str, codes))).target) == 45


def test_missing_words_and_codes_are_remembered(read):
    text = "a,b,y\n-9,-9,1\n2,unknown,2\n3,4,3\n"
    data = read(text, missing=("a=-9", "Unknown"))
    np.testing.assert_array_equal(data.values, [[np.nan, -9], [2, np.nan], [3, 4]])
    np.testing.assert_array_equal(data.later(text.replace("-9,", "-9.0,", 1)), data.values)
    with pytest.raises(ValueError, match="no column 'c'"):
        read(text, missing=("c=1",))


def test_targets_of_other_kinds(read):
    for cells, options, labels in [
        (["Good", "bad", "good ", "Good", "None"], {}, ["Good", "bad", "Good", "Good", "None"]),
        (["-", "+", "++", ""], {}, ["-", "+", "++"]),
        (["NA", "EU", "APAC"], {}, ["NA", "EU", "APAC"]),
        (["NA", "EU", "APAC"], {"missing": ("NA",)}, ["EU", "APAC"]),
        (["yes", "NA", "no"], {}, ["yes", "no"]),
        (["yes", "NA", "no"], {"missing": ("none",)}, ["yes", "NA", "no"]),
        (["NA", 1, 2, 3], {"roles": {"category": ["y"]}}, ["NA", "1", "2", "3"]),
        ([0, 1, "NA", 1], {}, ["0", "1", "1"]),
        ([0, 1, 1], {"roles": {"number": ["y"]}}, [0, 1, 1]),
    ]:
        assert read(with_target(cells), **options).target.tolist() == labels
    assert read(with_target([1, 2, 1.0]), roles={"category": ["y"]}).target.tolist() == ["1", "2", "1"]
    assert read(with_target(["0:01:30", "1h"])).target.tolist() == [90, 3600]
    with pytest.raises(ValueError, match=r"line 4.*'lost' is not a number"):
        read(with_target([1, 2, "lost"] * 9))
    with pytest.raises(ValueError, match="cannot be a target"):
        read(with_target(["2024-01-01", "2024-01-02"]))


def test_groups_and_times(read):
    data = read(
        "who,day,x,y\nA1,1970-01-03,1,1\nB2,1970-01-02,2,2\n,1970-01-05,3,4\nA1,1970-01-09,1,3\n",
        roles={"group": "who", "time": "day"},
    )
    assert (data.groups.tolist(), data.times.tolist()) == ([0, 1, 2, 0], [2, 1, 4, 8])
