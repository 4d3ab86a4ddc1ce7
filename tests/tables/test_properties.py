"""Random values, written in each style that people use, come back as they were or are refused by name."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from widelimit.tables.inference import fit_schema

OPEN_TO_DOUBT = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y", "%m/%d/%y", "%y-%m-%d"]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def values_or_doubt(cells, doubt):
    """The column's values, or `None` if the reader names the expected doubt."""
    try:
        return fit_schema(pd.DataFrame({"x": cells}))[1][:, 0]
    except ValueError as error:
        if doubt not in str(error):
            raise
        return None


@seeded(50)
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=8),
    places=st.sampled_from([1, 2, 4]),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\u202f,", "_.", "_,"]),
    dress=st.sampled_from(["{}", "${}", "{} €", "EUR {}", "{} kg", "{}%"]),
    negative=st.sampled_from(["-{}", "−{}", "({})"]),
)
def test_amounts(cents, places, marks, dress, negative):
    values, cells = np.array(cents) / 10**places, []
    for value in values:
        digits = f"{abs(value):,.{places}f}".translate(str.maketrans(",.", marks)).replace("_", "")
        cells.append((negative if value < 0 else "{}").format(dress.format(digits)))
    read = fit_schema(pd.DataFrame({"x": cells}))[1][:, 0]
    np.testing.assert_allclose(read, values / (100 if "%" in dress else 1), rtol=1e-15)


@seeded(50)
@given(
    start=st.integers(0, 20_000),
    steps=st.lists(st.integers(0, 400 * 1440), min_size=2, max_size=12, unique=True),
    day=st.sampled_from(
        [*OPEN_TO_DOUBT, "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%a %d-%b-%y"]
    ),
    time=st.sampled_from([" %H:%M", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S%p", " %H:%M:%S%z", " %H:%M UTC"]),
)
def test_dates(start, steps, day, time):
    minutes = 1440 * start + np.array(steps)
    moments = pd.to_datetime(minutes, unit="m", utc=True)
    cells = (moments.tz_convert("America/St_Johns") if "%z" in time else moments).strftime(day + time)
    read = values_or_doubt(cells, "could be two dates" if day in OPEN_TO_DOUBT else "never")
    if read is not None:
        np.testing.assert_allclose(read * 1440, minutes, rtol=0, atol=1e-6)


@seeded(40)
@given(
    seconds=st.lists(st.integers(0, 10**6), min_size=1, max_size=8),
    form=st.sampled_from(
        ["{d} days {h:02}:{m:02}:{s:02}", "{H}:{m:02}:{s:02}", "{H}h {m}m {s}s", "P{d}DT{h}H{m}M{s}S"]
    ),
)
def test_durations(seconds, form):
    seconds = [*seconds, 10**5]
    cells = [
        form.format(d=t // 86400, H=t // 3600, h=t // 3600 % 24, m=t // 60 % 60, s=t % 60) for t in seconds
    ]
    assert fit_schema(pd.DataFrame({"x": cells}))[1][:, 0].tolist() == seconds


@seeded(40)
@given(
    words=st.lists(st.text("ab ,;|\t\"'\n\rö€#=", max_size=6), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_cells_come_out_as_they_went_in(read, words, separator, quoting, encoding):
    text = io.StringIO()
    rows = [[row + 0.5, word, row % 2] for row, word in enumerate(words)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["x", "w", "y"], *rows])
    assert read(text.getvalue().encode(encoding)).frame.written[1].to_pylist() == words


@seeded(70)
@given(
    st.lists(
        st.lists(
            st.sampled_from([*'0159.,:-/ "%$kTy', "12", "2024", "Jan", "PM", "NA", "\n"]), max_size=6
        ).map("".join),
        min_size=2,
        max_size=5,
    )
)
def test_any_cells_are_read_or_refused_by_name(read, cells):
    try:
        data = read("x,z,y\n" + "".join(f"{cell},{row},{row % 2}\n" for row, cell in enumerate(cells * 2)))
    except ValueError as error:
        assert type(error) is ValueError
        assert "table.csv" in str(error)
    else:
        assert np.isfinite(data.schema.encode(data.values)).all()


@pytest.mark.parametrize("odd", ["", "\n", ",,\n", "# note\n", "x,w,y\n"])
def test_long_files_are_split_as_short_ones_are(read, monkeypatch, odd):
    """Blocks of plain rows take a faster path, which must find the same cells on the same lines."""
    monkeypatch.setattr("widelimit.tables.files.table._BATCH_CELLS", 1)
    rows = [f'{row}.5,"{"a,b"[: row % 3 + 1]}",{row % 5}\n' for row in range(3500)]
    data = read("x,w,y\n" + "".join(rows[:1700]) + odd + "".join(rows[1700:]) + "Total,,7000\n")
    assert data.values.tolist() == [[row + 0.5, row % 3] for row in range(3500)]
    assert data.frame.lines.tolist() == [2 + row + (row >= 1700 and bool(odd)) for row in range(3500)]
