"""Frames, arrays and sparse matrices, as the estimators are given them."""

import datetime
import io
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from widelimit.tables import targets
from widelimit.tables.frame import as_frame
from widelimit.tables.inference import fit_schema
from widelimit.tables.remarks import giveaways, remarks
from widelimit.tables.stored import schema_to_json
from widelimit.tables.summaries import blurred

NAN, HOUR = np.nan, datetime.timedelta(hours=1)
TYPED = {
    "count": ([1, None, 3, 3], "number", [1, NAN, 3, 3]),
    "price": ([Decimal("1.5"), None, Decimal("2.5"), None], "number", [1.5, NAN, 2.5, NAN]),
    "town": (["Bonn", "Köln", "bonn ", "Köln"], "category", [0, 1, 0, 1]),
    "new": ([True, None, False, True], "boolean", [1, NAN, 0, 1]),
    "day": ([datetime.date(1970, 1, 3), None] * 2, "date", [2, NAN, 2, NAN]),
    "seen": (
        [datetime.datetime(1970, 1, 2, 7, tzinfo=datetime.timezone(HOUR)), None] * 2,
        "date",
        [1.25, NAN] * 2,
    ),
    "at": ([datetime.time(18), None] * 2, "time", [0.75, NAN] * 2),
    "took": ([30 * HOUR, None] * 2, "duration", [108_000, NAN] * 2),
}
TABLE = pa.table({name: cells for name, (cells, _, _) in TYPED.items()})
FRAMES = {
    "arrow": lambda: TABLE,
    "arrow in chunks": lambda: pa.concat_tables([TABLE[:1], TABLE[1:]]),
    "arrow batch": lambda: TABLE.to_batches()[0],
    "pandas": TABLE.to_pandas,
    "pandas objects": lambda: pd.DataFrame(TABLE.to_pydict(), dtype=object),
    "pandas nullable": lambda: TABLE.to_pandas().convert_dtypes().astype({"town": "category"}),
    "pandas on arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.from_arrow(TABLE),
    "polars categories": lambda: pl.from_arrow(TABLE).cast({"town": pl.Categorical}),
    "as text": lambda: pa.table(as_frame(TABLE).written, names=TABLE.column_names),
}


@pytest.mark.parametrize("library", FRAMES)
def test_every_library_gives_the_same_values(library):
    frame = FRAMES[library]()
    schema, values = fit_schema(frame)
    assert [column.kind for column in schema.inputs] == [kind for _, kind, _ in TYPED.values()]
    np.testing.assert_array_equal(values.T, [expected for _, _, expected in TYPED.values()])
    np.testing.assert_array_equal(fit_schema(TABLE)[0].values(frame), values)
    np.testing.assert_array_equal(schema.values(as_frame(frame)[1:].take(np.array([1, 0]))), values[[2, 1]])
    assert schema.values(frame[:0]).shape == (0, len(TYPED))
    assert np.isfinite(schema.encode(values)).all()


def test_pandas_own_types():
    frame = pd.DataFrame(
        {
            "month": pd.period_range("1970-01", periods=4, freq="M"),
            "band": pd.cut([1, 1, 9, 9], [0, 5, 10]),
            "zip": pd.Categorical([10115, 80331] * 2),
            "dummy": pd.arrays.SparseArray([0, 0, 1.5, 0]),
            "mixed": [1, "2.5", None, np.float32(4)],
            "half": np.ones(4, np.float16),
        }
    )
    schema, values = fit_schema(frame)
    assert [column.kind for column in schema.inputs] == ["date", "category", "category", *["number"] * 3]
    expected = [[0, 31, 59, 90], [0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 1.5, 0], [1, 2.5, NAN, 4], [1] * 4]
    np.testing.assert_array_equal(values.T, expected)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.ndarray.tolist, sparse.csr_array, sparse.dok_matrix, pd.DataFrame, np.ma.masked_invalid],
)
def test_arrays_lose_no_column(convert):
    matrix = np.column_stack([np.arange(30), np.zeros(30), np.full(30, NAN), 20240101 + np.arange(30)])
    schema, values = fit_schema(convert(matrix))
    np.testing.assert_array_equal(values, matrix)
    np.testing.assert_array_equal(schema.values(convert(matrix)), matrix)
    assert schema.source.tolist() == [0, 1, 2, 2, 3]


def test_rows_of_mixed_values():
    schema, values = fit_schema([[0.5, "a"], [1.234, "b"], [None, "a"], [2, "b"]])
    np.testing.assert_array_equal(values, [[0.5, 0], [1.234, 1], [NAN, 0], [2, 1]])
    assert schema.values(np.array([["3", "b"]])).tolist() == [[3, 1]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((3, 0)), r"0 feature\(s\)"),
        (np.ones((3, 1)) * 1j, "Complex data"),
        (np.array([[1], [np.inf]]), "row 1, column 'x0': 'inf' is infinite"),
        (pd.DataFrame({"a": ["1", "2", "x"]}), "row 2, column 'a': 'x' is not a number.*category type"),
        (pd.DataFrame({"a": ["01/02/2024", "03/04/2024"]}), "pandas.to_datetime"),
        (pd.DataFrame({"a": [*pd.date_range("2024-01-10", periods=3), "13/01/2024"]}), "row 3.*look swapped"),
        (pd.DataFrame({"a": ["43.113", "8.231"], "b": ["0,5", 2]}), "column 'a'.*decimals or thousands"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns called 'a'"),
        (pd.DataFrame({"id": [1, 2, 3]}), "'id' was left out: it is an identifier"),
    ],
)
def test_faults_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(X)


def test_columns_are_found_by_name_or_else_by_position():
    frame = pd.DataFrame({"id": range(4), "a": [1.5, 2, 3, 4], "b": [5.5, 6, 7, 8]})
    schema, values = fit_schema(frame)
    assert (schema.positions, [it.name for it in schema.left_out]) == ([1, 2], ["id"])
    for same in (
        frame[["b", "a"]].assign(more="x"),
        frame.to_numpy(),
        values,
        frame.rename(columns=str.upper),
    ):
        np.testing.assert_array_equal(schema.values(same), values)
    with pytest.raises(ValueError, match="lacks 'b'"):
        schema.values(frame[["id", "a"]])
    with pytest.raises(ValueError, match="X has 4 features"):
        schema.values(np.ones((1, 4)))


def test_years_are_names_and_small_numbers_are_positions():
    years = pd.DataFrame({2020: [1.5, 2], 2021: [30.5, 40]})
    schema, values = fit_schema(years)
    for same in (years[[2021, 2020]], years.to_numpy(), years.to_dict("list"), years.to_dict("records")):
        np.testing.assert_array_equal(schema.values(same), values)
    assert not fit_schema(years.set_axis([1, 3], axis=1))[0].named


@pytest.mark.parametrize("dtype", [None, object])
def test_local_times_are_not_taken_for_utc(dtype):
    local = pd.DataFrame({"at": pd.date_range("1970-01-02 06:00", periods=3)})
    zoned = local.assign(
        at=local["at"].dt.tz_localize("Asia/Dhaka").astype(dtype or "datetime64[ns, +06:00]")
    )
    schema, values = fit_schema(zoned)
    assert values.ravel().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"row 0, column 'at'.*has no time zone"):
        schema.values(local)
    with pytest.raises(ValueError, match="has a time zone"):
        fit_schema(local)[0].values(zoned)


def test_days_as_categories_match_their_text():
    days = pd.DataFrame({"day": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-01-02"] * 2))})
    assert fit_schema(days)[0].values(pd.DataFrame({"day": ["2024-01-02"]})).tolist() == [[1]]


def test_unknown_inputs_get_stand_ins():
    frame = pd.DataFrame({"size": np.arange(160.0), "town": ["a"] * 120 + ["b"] * 40, "age": [NAN, 1] * 80})
    schema, _ = fit_schema(frame)
    new = pd.DataFrame({"size": [NAN, 5], "town": ["a", "zz"], "age": [1, NAN]})
    values = schema.values(new)
    assert schema.unknown(values).tolist() == [[True, False, False], [False, True, False]]
    assert schema.unknown_inputs(new, values) == ["missing size", "unseen town, missing age"]
    first, second = schema.stand_in(values).reshape(2, 16, 3)
    np.testing.assert_allclose(np.sort(first[:, 0]), 5 + 10 * np.arange(16), atol=5)  # A group spans 5.
    assert (second[:, 1].mean(), set(second[:, 0]), np.isnan(second[:, 2]).all()) == (0.25, {5}, True)


def test_a_new_level_is_like_the_rare_ones_where_many_are_rare():
    names = ["chain"] * 150 + [f"shop {row}" for row in range(50)]
    schema, values = fit_schema(pd.DataFrame({"name": names, "x": np.arange(200) / 7}))
    assert set(schema.stand_in(schema.values({"name": ["new"], "x": [1.0]}))[:, 0]) == {values[-1, 0]}


def test_a_raw_frame_gives_the_inputs_that_its_file_does(read):
    rows = [
        '007,13/01/2024,"$1,200.50",25%,None,TRUE,1.50,1h 5m,',
        '010,02/02/2024,"$3,000",5%,Brick,FALSE,2.25,2h,4',
        "007,03/04/2024,$7,,None,,1.50,,5",
        "010,04/04/2024,$9,1%,brick,TRUE,2.25,30m,NA",
    ]
    text = "y,store id,sold,cost,share,wall,new,dose,took,n\n" + "".join(
        f"{y},{row}\n" for y, row in enumerate(rows)
    )
    data = read(text, roles={"category": ["dose"]})
    for rows in (slice(None), slice(2, 3)):
        for frame in (pd.read_csv(io.StringIO(text)), pl.read_csv(io.StringIO(text))):
            np.testing.assert_array_equal(data.schema.values(frame[rows]), data.values[rows])
    np.testing.assert_array_equal(
        fit_schema(pd.read_csv(io.StringIO(text)).iloc[:, 1:].astype({"dose": "category"}))[0].width,
        data.schema.width,
    )


@pytest.mark.parametrize("rows", [6, 40, 5000])
def test_the_schema_holds_no_rows_value(rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "town": ["a", "b"] * (rows // 2)})
    frame["day"] = pd.to_datetime(rng.integers(10**9, 2 * 10**9, rows), unit="s")
    frame.loc[0, "town"] = "marked"
    frame = pd.concat([frame, *[frame[1:2]] * rows])  # One row is most of the table, and another weighs most.
    schema, values = fit_schema(frame, np.where(np.arange(2 * rows) == 2, 10.0 * rows, 1))
    assert "marked" not in json.dumps(schema_to_json(schema))
    for at in (0, 2):
        assert not np.isin([schema.inputs[at].median, *schema.inputs[at].stand_ins], values[:, at]).any()


def test_typed_numbers_for_a_column_of_percentages():
    schema, _ = fit_schema(pd.DataFrame({"rate": ["0.5%", "1.25%", "2%"]}))
    assert schema.values(pd.DataFrame({"rate": [0.015]})).tolist() == [[0.015]]
    with pytest.raises(ValueError, match="no percent sign"):
        schema.values(pd.DataFrame({"rate": [0.75]}))


def test_weights_are_copies():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"x": np.where(rng.random(90) < 0.05, NAN, rng.integers(0, 9, 90)), "c": rng.choice(list("abc"), 90)}
    )
    weights, y = rng.integers(0, 4, 90), rng.normal(size=90)
    copies = rng.permutation(np.repeat(np.arange(90), weights))
    assert fit_schema(frame, weights, y)[0] == fit_schema(frame.iloc[copies], None, y[copies])[0]


def test_columns_are_described():
    days = pd.date_range("2020-01-01", periods=30).strftime("%d/%m/%Y")
    frame = pd.DataFrame(
        {"d": days, "kg": ["1,5 kg", "2 kg", None] * 10, "c": list("uvw") * 10, "n": [-999, *range(29)]}
    )
    schema, values = fit_schema(frame)
    assert [column.describe() for column in schema.inputs] == [
        "dates, day-first, with the weekday",
        "numbers in 'kg', decimal commas, gaps marked",
        "categories, 3 levels",
        "numbers",
    ]
    assert "'n' holds -999" in remarks(schema, values)[0]


@pytest.mark.parametrize("name", ["ID (mm)", "ID", "invoice", "reference", "No"])
@pytest.mark.parametrize("draw", ["repeating", "few sizes", "distinct", "sorted"])
def test_a_measurement_stays_under_any_name(name, draw):
    rng = np.random.default_rng(0)
    sizes = rng.choice(
        np.arange(10, 400, 25 if draw == "few sizes" else 1), 200, draw in ("repeating", "few sizes")
    )
    sizes = np.sort(sizes * 3) if draw == "sorted" else sizes
    frame = pd.DataFrame({name: sizes, "length": rng.uniform(10, 100, 200)})
    schema, values = fit_schema(frame, None, sizes**2 / frame["length"])
    assert schema.inputs[0].kind == "number" and values[:, 0].tolist() == sizes.tolist()


def test_a_count_of_the_rows_is_not_left_out_in_silence_if_the_target_follows_it():
    with pytest.warns(UserWarning, match="'index' counts the rows"):
        fit_schema(pd.DataFrame({"index": range(50), "x": 1.5}), None, np.arange(50.0))


def test_numbers_among_references_are_numbers_with_gaps():
    cells = [f"As on note N-{row}" if row % 3 == 0 else str(7 * row) for row in range(90)]
    schema, values = fit_schema(pd.DataFrame({"weight": cells}))
    np.testing.assert_array_equal(values[:4, 0], [NAN, 7, 14, NAN])
    np.testing.assert_array_equal(schema.values({"weight": ["See above", "1200"]})[:, 0], [NAN, 1200])


def test_one_refusal_names_every_column_and_its_remedy_works():
    frame = pd.DataFrame({"a": [*map(str, range(29)), "x"], "b": 1.5, "c": ["2024-01-31"] * 29 + ["soon"]})
    with pytest.raises(ValueError, match=r"column 'a'.*category type.*column 'c'.*category type"):
        fit_schema(frame)
    assert len(fit_schema(frame.astype({"a": "category", "c": "category"}))[0].inputs) == 3
    with pytest.raises(ValueError, match=r"column 'a'.*column 'c'"):
        fit_schema(frame[:29])[0].values(frame)


@pytest.mark.parametrize("form", ["d m y", "y m d", "names", "array", "months", "apart", "two digits"])
def test_a_date_in_parts_is_a_date(form):
    days = pd.date_range(
        "2021-01-01", periods=40 if form == "months" else 800, freq="MS" if form == "months" else "D"
    )
    month = days.month_name() if form == "names" else days.month
    frame = pd.DataFrame({"day": days.day, "month": month, "year": days.year, "x": 0.5})
    frame = {
        "y m d": frame.iloc[:, ::-1],
        "array": frame.to_numpy(),
        "months": frame.iloc[:, 1:],
        "apart": frame.assign(u=0.5, v=0.5)[["year", "x", "u", "v", "month", "day"]],
        "two digits": frame.assign(year=days.year % 100),
    }.get(form, frame)
    schema, values = fit_schema(frame)
    (at,) = (at for at, column in enumerate(schema.inputs) if column.kind == "date")
    assert values[:, at].tolist() == (days - pd.Timestamp(0)).days.tolist()
    np.testing.assert_array_equal(schema.values(frame), values)


def test_text_that_repeats_in_half_of_the_rows_is_kept():
    towns = [f"town {chr(97 + at // 26)}{chr(97 + at % 26)}" for at in np.arange(100) % 70]
    assert fit_schema(pd.DataFrame({"town": towns}))[0].inputs[0].own_levels == 30


def test_years_beside_other_small_numbers_are_no_date():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"year": rng.integers(1990, 2020, 900), "rooms": rng.integers(1, 13, 900)})
    assert {it.kind for it in fit_schema(frame.assign(age=rng.integers(1, 32, 900)))[0].inputs} == {"number"}


def test_blurred_cells_are_near_their_own_and_tell_none():
    rng = np.random.default_rng(0)
    table = np.c_[rng.lognormal(11, 0.5, 60).round(), np.r_[87350.0, np.zeros(59)], np.arange(60) % 3 * 2]
    blur = blurred(table)
    assert not np.isin(blur[:, 0], table[:, 0]).any() and np.corrcoef(blur[:, 0], table[:, 0])[0, 1] > 0.95
    assert np.unique(blur[:, 0], return_counts=True)[1].tolist() == [5] * 12
    assert abs(blur[:, 1].sum() - 87350) > 100 and (blur[:, 2] == table[:, 2]).all()
    np.testing.assert_allclose(blurred(3 * table + 7), 3 * blur + 7)


def test_a_number_that_all_rows_of_a_subject_share_is_not_stored():
    numbers = np.random.default_rng(0).integers(10**8, 10**9, (60, 1)).repeat(12, axis=0) * 1.0
    assert np.abs(blurred(numbers) - numbers.T).min() > 100


def test_a_column_that_gives_the_class_away_is_named():
    rng = np.random.default_rng(0)
    labels = rng.random(400) < 0.1
    codes = np.array([*"abcdefgh"])[2 * rng.integers(4, size=400) + labels]
    frame = pd.DataFrame({"useful": 2 * labels + rng.normal(size=400), "code": codes})
    frame = frame.assign(paid=labels + rng.random(400), closed=np.where(labels, 3.5, NAN))
    assert giveaways(*fit_schema(frame), labels) == ["code", "paid", "closed"]


def test_remarks():
    frame = pd.DataFrame(
        {"region": ["north", None, None, "south", None, None] * 5, "sold": 45000 + 3 * np.arange(30)}
    )
    serial, counter, blocks = remarks(*fit_schema(frame.assign(step=range(30))))
    assert ("'sold'" in serial, "'step'" in counter, "'region'" in blocks) == (True, True, True)
    assert not remarks(*fit_schema(frame.bfill().assign(sold=np.arange(30) ** 2)))


def test_serial_numbers_of_any_year_under_the_name_of_a_date():
    (remark,) = remarks(*fit_schema(pd.DataFrame({"birth date": [20100, 31950], "pay": [20100, 31950]})))
    assert "dates as numbers in 'birth date'," in remark
    assert "pay" not in remark


def test_targets_and_groups_of_any_type():
    took = pd.Series(pd.to_timedelta([90, None], unit="s"))
    for column in (
        took,
        took.to_numpy(),
        took.tolist(),
        pl.from_pandas(took),
        ["0:01:30", ""],
        pd.array([90, None]),
    ):
        np.testing.assert_array_equal(targets.numbers(column), [90, NAN])
    assert targets.numbers(["1970-01-03"], "times").tolist() == [2]
    assert targets.codes(["b", None, "a", "b", None]).tolist() == [1, 2, 0, 1, 3]


def test_types_that_only_polars_has():
    columns = [
        pl.Series("a", [1.5, 2], pl.Object),
        pl.Series("b", [3, None], pl.Int128),
        pl.Series("c", [5, 6]),
    ]
    np.testing.assert_array_equal(fit_schema(pl.DataFrame(columns))[1], [[1.5, 3, 5], [2, NAN, 6]])


def test_whole_days_are_the_same_in_a_frame_and_its_file(read):
    frame = pd.DataFrame({"stay": pd.to_timedelta([1, 3, 10], unit="D"), "y": [1, 2, 4]})
    data = read(frame.to_csv(index=False))
    assert data.schema.values(frame).tolist() == data.values.tolist() == [[1], [3], [10]]
    with pytest.raises(ValueError, match="not a number"):
        read("stay,y\n1,1\n3,2\n").schema.values(frame)


def test_a_date_is_no_time_of_day(read):
    with pytest.raises(ValueError, match="not a time"):
        read("at,y\n09:00,1\n18:00,2\n").schema.values({"at": pd.to_datetime(["09:00"], format="%H:%M")})


def test_reading_imports_nothing_heavy():
    code = (
        "import sys, widelimit.tables.stored; print({'jax', 'scipy', 'sklearn', 'polars'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
