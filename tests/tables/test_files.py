"""The same table, saved in many ways."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from widelimit.tables import training
from widelimit.tables.files import table
from widelimit.tables.kinds.categories import stored_level

CLEAN = "größe,town,y\n1250.5,Köln,1.5\n-80.25,Bonn,2\n95,Köln,30.125\n0.5,Bonn,4\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return data.getvalue()


FORMS = {
    "gzip": gzip.compress(GERMAN.encode("cp1252")),
    "bzip2": bz2.compress(CLEAN.encode(), 5),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped("t.csv", "__MACOSX/._t.csv"),
    "units": f"{HEADER}\nm²,,1/s\n{BODY}",
    "units in brackets": f"{HEADER}\n[m],[-],[EUR]\n{BODY}",
    "a unit for the target alone": f"{HEADER}\n-,,kg\n{BODY}",
    "joined end to end": CLEAN.replace("95,", f"\ufeff{HEADER}\n95,"),
    "markdown": "".join(
        f"| {line.replace(',', ' | ')} |\n" for line in [HEADER, "---,:--,---", *BODY.split()]
    ),
    "psql": f"{HEADER}\n---+---+---\n{BODY}(4 rows)\n".replace(",", " | "),
    "the target's name in a comment": "# y, by town, 2 sites\n" + CLEAN,
    "end-of-file mark": CLEAN.encode("utf-8-sig") + b"\x1a",
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": "  " + CLEAN.replace(",", " \t  ").replace("\n", " \n   "),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "numpy header with commas": "# " + CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "typographic minus": CLEAN.replace("-", "−"),
    "separate accent": CLEAN.replace("Köln", "Ko\u0308ln", 1),
    "title": "Sales, by town,\n\n" + CLEAN,
    "title that is the target's name": "Y,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "group names": "House,,Sale\n" + CLEAN,
    "empty rows": CLEAN.replace("\n95", "\n\n,,\n  \n95") + ",,\n\n",
    "comment": CLEAN.replace("\n95", "\n# second day\n95"),
    "spaces and case": CLEAN.replace("town,y", " TOWN , Y ").replace("Bonn", " bonn. ", 1),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header": HEADER + ",\n" + BODY,
    "totals": CLEAN + "Total,,37.625\n",
    "totals and footnotes": CLEAN + ",Average,9.4\n\nMade up in 2024\nNot for sale\n",
    "statistics": CLEAN + ",Mean,9.4\n,SD,13.9\n,Max,30.125\n",
    "margins of a pivot table": CLEAN + ",All,9.4\n",
    "source line": CLEAN + "Source: a survey,,\n",
}


def stored(*towns):
    return [stored_level(town) for town in towns]


def assert_is_the_table(data):
    assert data.target.tolist() == [1.5, 2, 30.125, 4]
    assert data.values.tolist() == [[1250.5, 1], [-80.25, 0], [95, 1], [0.5, 0]]
    assert data.schema.inputs[1].levels == stored("bonn", "köln")


@pytest.mark.parametrize("form", FORMS)
def test_text_files(read, form):
    assert_is_the_table(read(FORMS[form]))


def test_parquet(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"town": "category"}).set_axis([7, 3, 9, 4])
    frame.assign(tags=[[1], [2], [3], None]).to_parquet(tmp_path / "t.parquet")
    data = read(tmp_path / "t.parquet")
    assert_is_the_table(data)
    assert [column.name for column in data.left_out] == ["tags", "__index_level_0__"]


def test_workbook_sheets(read, tmp_path):
    path, frame = tmp_path / "t.xlsx", pd.read_csv(io.StringIO(CLEAN))
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Made up"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="2023", index=False, startrow=2, startcol=1)
    data = read(path)
    assert_is_the_table(data)
    assert data.file.lines(np.arange(4)).tolist() == [4, 5, 6, 7]
    with pd.ExcelWriter(path, mode="a") as book:
        frame[:3].to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(ValueError, match="'2023', '2024'; choose one with --sheet"):
        read(path)
    assert len(read(path, sheet="2024").target) == 3
    with pytest.raises(ValueError, match="no sheet '2025'"):
        read(path, sheet="2025")


def test_workbook_dates_and_errors(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [datetime.date(1970, 1, 3), 1.234], [datetime.datetime(1970, 1, 5, 12), 2.345]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    data = read(tmp_path / "t.xlsx")
    assert (data.values.ravel().tolist(), data.target.tolist()) == ([2, 4.5], [1.234, 2.345])
    book.active["B3"] = "#DIV/0!"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="row 3, column 'y': '#DIV/0!'"):
        read(tmp_path / "t.xlsx")


def test_thousands_points_in_a_workbooks_text(read, tmp_path):
    pd.DataFrame({"x": [1, 2], "y": ["215.000", "31.770"]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(ValueError, match=r"row 2, column 'y'.*--decimal"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", decimal="comma").target.tolist() == [215_000, 31_770]


def test_merged_cells(read, tmp_path):
    index = pd.MultiIndex.from_product([["north", "south"], ["a", "b", "c"]], names=["region", "shop"])
    pd.DataFrame({"y": range(6)}, index).to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    book.active["B1"] = "y"
    book.active.merge_cells("B1:D1")
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").values.tolist() == [[i // 3, i % 3] for i in range(6)]


def test_a_heading_merged_across_the_table_is_no_row(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 5], [2024], [2, 6]):
        book.active.append(row)
    book.active.merge_cells("A3:B3")
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").target.tolist() == [5, 6]


def test_workbook_times_past_midnight_and_laps(read, tmp_path):
    def saved(days, form):
        book = openpyxl.Workbook()
        book.active.append(["x", "y"])
        for row, value in enumerate(days, 2):
            book.active.append([value, row])
            book.active.cell(row, 1).number_format = form
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    assert read(saved([0.25, 0.5, 0.75, 1, 1.25], "h:mm")).values[:, 0].tolist() == [0.25, 0.5, 0.75, 1, 1.25]
    for form in ("mm:ss", "[m]:ss"):
        with pytest.raises(ValueError, match="training times were minutes"):
            read("x,y\n3:31,1\n45:07,2\n").later(saved([211 / 86400], form))


def test_xls(read):
    """Its regions are merged down, and its first low and high across."""
    data = read(Path(__file__).with_name("merged.xls"))
    assert data.values.tolist() == [
        [0, 19723, 7, 7],
        [0, 19724, 2, 2.5],
        [1, 19725, 3, 3.5],
        [1, 19726, 4, 4.5],
    ]


def ods(title_span="", town_span=""):
    def row(cells, span=""):
        typed = (
            f'office:value-type="float" office:value="{it}"'
            if it[-1].isdigit()
            else f'office:value-type="string" office:string-value="{it}" {span}'
            for it in cells.split(",")
        )
        return f"<table:table-row>{''.join(f'<table:table-cell {it}/>' for it in typed)}</table:table-row>"

    rows = row("Sales", title_span) + row(HEADER) + "".join(row(it, town_span) for it in BODY.split())
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Sales">{rows}</table:table>')
    return data.getvalue()


def test_ods(read):
    span = 'table:number-rows-spanned="2" table:number-columns-spanned="{}"'.format
    assert_is_the_table(read(ods(title_span=span(3))))
    for columns in (0, 1):  # As pandas and LibreOffice write it.
        with pytest.raises(ValueError, match=r"has merged cells.*save it as xlsx"):
            read(ods(town_span=span(columns)))
    with pytest.raises(ValueError, match="has merged cells"):
        read(ods(town_span=span(2)))


def test_workbook_cells_keep_their_types(read, tmp_path):
    book, hours = openpyxl.Workbook(), datetime.timedelta(hours=1)
    book.active.append(["took", "at", "share", "mixed", "y"])
    book.active.append([33.5 * hours, datetime.time(18), 0.25, 1.234, 1])
    book.active.append([2 * hours, datetime.time(6), 0.5, "2,5", 2])
    book.active.append(["NA", "12:00", 1.1, "n/a", 4])
    book.save(tmp_path / "t.xlsx")
    data = read(tmp_path / "t.xlsx")
    expected = [[120600, 0.75, 0.25, 1.234], [7200, 0.25, 0.5, 2.5], [np.nan, 0.5, 1.1, np.nan]]
    np.testing.assert_array_equal(data.values, expected)
    assert data.later("took,at,share,mixed\n33:30:00,6:00 PM,25%,1.2340\n").tolist() == expected[:1]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_durations_and_times(read, tmp_path, unit):
    took = pd.to_timedelta([90, None, 3600], unit="s").as_unit(unit)
    at = [datetime.time(6), datetime.time(18), None]
    pd.DataFrame({"took": took, "at": at, "y": [1, 2, 4]}).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(
        read(tmp_path / "t.parquet").values, [[90, 0.25], [np.nan, 0.75], [3600, np.nan]]
    )


def test_far_dates_as_spark_writes_them(read, tmp_path):
    ends = [datetime.datetime(year, 1, 3) for year in (1970, 9999, 1, 2370)]
    stored = pa.table({"end": ends, "y": [1, 2, 4, 3]})
    parquet.write_table(stored, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    np.testing.assert_array_equal(read(tmp_path / "t.parquet").values[:, 0], [2, np.nan, np.nan, 146_099])


@pytest.mark.parametrize("part", [slice(4, 400), slice(-20, None)])
def test_corrupt_parquet_names_its_file(read, write, part):
    data = bytearray(pd.DataFrame({"x": np.arange(500), "y": 1.0}).to_parquet())
    data[part] = b"\xff" * len(data[part])
    with pytest.raises(ValueError, match=r"t\.parquet is damaged"):
        read(write(bytes(data), "t.parquet"))


def test_units_are_not_predicted(read):
    data = read("town,kind,y\n" + "a,u,1\nb,v,2\n" * 2)
    assert data.later("town,kind,y\n,,kg\nb,u,3\n").tolist() == [[1, 0]]
    with pytest.raises(ValueError, match=r"line 2.*'two'"):
        read(CLEAN).later("größe,town\ntwo,Bonn\n3,Köln\n")


def test_utf_8_that_shows_late(read, monkeypatch):
    monkeypatch.setattr(table.sources, "_ENCODING_SAMPLE", 32)
    assert read("town,y\n" + "Bonn,1\n" * 9 + "Köln,2\n" * 2).schema.inputs[0].levels == stored(
        "bonn", "köln"
    )


def test_another_encoding(read):
    russian = "город,y\nТверь,1\nТверь,2\n".encode("cp1251")
    assert read(russian, encoding="cp1251").schema.inputs[0].levels == stored("тверь")
    assert "--encoding" in read(russian).notes[0]
    for encoding in ("utf-8", "klingon", "hex"):
        with pytest.raises(ValueError, match="--encoding"):
            read(russian, encoding=encoding)


def test_text_may_begin_as_parquet_does(read):
    assert read("PAR1,y\n1,2\n3,5\n").target.tolist() == [2, 5]


def test_no_header(read):
    data = read(" 0.5  2  7\n 1.5  3  2\n", target="2")
    assert (data.target.tolist(), data.values.tolist()) == ([2, 3], [[0.5, 7], [1.5, 2]])


@pytest.mark.parametrize(("text", "target"), [("0,1,2\n5,6,7\n8,9,3\n", "2"), ("a,2,3\nb,6,7\nb,9,3\n", "3")])
def test_a_first_row_that_may_be_data(read, text, target):
    with pytest.raises(ValueError, match=r"line 1.*--header, or --no-header"):
        read(text, target=target)
    assert read(text, target=target, header=True).target.tolist() == [7, 3]
    assert len(read(text, target=target, header=False).target) == 3


def test_years_as_names(read):
    assert read("Harvest\nfarm,2023,2024\na,1,2\na,3,4\n", target="2024").target.tolist() == [2, 4]


def test_an_unlabelled_total(read):
    data = read("x,y\n" + "".join(f"{i % 3},{i}\n" for i in range(12)) + ",66\n")
    assert data.target.tolist() == list(range(12))
    assert "line 14" in data.notes[0]
    assert read("x,y\nWorld,66\n" + "".join(f"{'ab'[i % 2]},{i}\n" for i in range(12))).target.max() == 11


def test_subtotals(read):
    block = "a,1\nb,2\nb,4\n{},7\n"
    data = read("t,y\nTotal,21\n" + "".join(map(block.format, ["Subtotal", "North total", "Subtotal"])))
    assert data.target.tolist() == [1, 2, 4] * 3
    assert len(read("t,y\n" + block.format("Total Recall").replace("7", "8") + "a,2\n").target) == 5
    assert len(read("t,y\n" + block.format("Total") * 3).target) == 12


def test_a_class_with_the_targets_name(read):
    assert read(",,x,spam\n1,2,3,spam\n2,3,4,ham\n", target="spam").target.tolist() == ["spam", "ham"]


def test_a_workbook_may_repeat_its_header(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame[:2].to_excel(book, index=False)
        frame[2:].to_excel(book, index=False, startrow=4)
    assert_is_the_table(read(tmp_path / "t.xlsx"))


def test_a_category_called_total_is_data(read):
    assert len(read("who,x,y\nAnn,1,1\nBen,2,2\nMax,3,5\n").target) == 3
    assert len(read("sex,y\nTotal,1\nMale,2\nMale,5\nTotal,4\n").target) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,Bonn,2,3\n", "line 6: the row has 4 cells"),
        ("x\ty\nr1\t1\t2\nr2\t3\t4\n", "line 2.*row names"),
        (CLEAN + "1,Bonn", "line 6: the row has 2 cells"),
        ("town,y\na,1\na,2\nb", "line 4: the row has 1 cell"),
        (CLEAN.replace("95,Köln", "95,Köln,"), "line 4: the row has 4 cells"),
        ('a,y\n"two\nlines",1\n\nb,2\nb\nb,3\n', "line 6"),
        (CLEAN.replace("95,", '95,"'), "line 4.*quotation mark"),
        ("x,x,y\n1,2,3\n4,5,6\n", "2 columns called 'x'"),
        ("x,yy\n1,2\n", "no column 'y'.*'x', 'yy'"),
        ("x;z\n1,5;2,5\n", "no column 'y'.*'x', 'z'"),
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,\n", "1 usable row"),
        (b"PK\x03\x04junk", "workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "table.csv is damaged or incomplete"),
        (zipped("a.csv", "b.csv"), "compressed folder of 'a.csv', 'b.csv'"),
        (bytes(range(256)), "--encoding"),
        ("y," + ",".join(f"x{i}" for i in range(2000)) + "\n", "2,001 columns, and the limit is 2,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_too_many_rows(read, monkeypatch):
    monkeypatch.setattr(training, "MAX_TRAINING_ROWS", 3)
    with pytest.raises(ValueError, match="more than 3 rows"):
        read(CLEAN)


@pytest.mark.parametrize(("rows", "separator"), [(1198, "\t"), (1199, ","), (1200, ";"), (3300, ";")])
def test_random_tables_survive_batching(read, monkeypatch, rows, separator):
    monkeypatch.setattr(table, "_BATCH_CELLS", 1)
    rng = np.random.default_rng(rows)
    numbers = rng.normal(size=(rows, 2)) * 10.0 ** rng.integers(-9, 9, (rows, 2))
    words = rng.choice(["a,b", 'c "d"', "e;f", "g\nh"], rows)
    text = io.StringIO()
    mark = "," if separator == ";" else "."
    cells = (
        [str(x).replace(".", mark), w, str(y).replace(".", mark)]
        for (x, y), w in zip(numbers, words, strict=True)
    )
    csv.writer(text, delimiter=separator).writerows([["x", "w", "y"], *cells, ["Total", "", "0"]])
    data = read(text.getvalue())
    np.testing.assert_array_equal(np.column_stack([data.values[:, 0], data.target]), numbers)
    lines = 2 + np.arange(rows) + np.cumsum(words == "g\nh") - (words == "g\nh")
    np.testing.assert_array_equal(data.file.lines(np.arange(rows)), lines)


def test_a_row_like_made_up_names_is_data(read):
    assert read("1,2\n3,5\n1,2\n4,7\n", target="2", header=False).target.tolist() == [2, 5, 2, 7]
