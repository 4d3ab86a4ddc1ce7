"""The commands, from end to end."""

import csv
import io
import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit.cli.report import advice
from widelimit.estimators.model import TableModel
from widelimit.tables.files import table

HEADER = "sold,district,area,age,garden\n"
ROW = "2023-06-01,Riverside,85.5,20,yes\n"
RESULTS = ["prediction", "std", "lower", "upper"]


@pytest.fixture
def predict(run, houses, write):
    def frame(text, *options):
        done = run("predict", houses.model, write(text), *options)
        assert done.status == 0, done.err
        return pd.read_csv(io.StringIO(done.out))

    return frame


def test_fit_reports_what_it_did(houses):
    for words in (
        "from 400 rows",
        "'id': left out, as it is an identifier",
        "'age': numbers, gaps marked; 24 missing values",
        "What the predictions depend on",
        "RMSE",
        "coverage",
    ):
        assert words in houses.report
    assert "More rows would help" in houses.report and "A wider network would help" in houses.report
    assert houses.figure.read_bytes().startswith(b"\x89PNG")


def test_a_fit_repeats_from_a_file_saved_another_way(run, houses, write, tmp_path):
    text = "Verkäufe;;\r\n\r\n" + houses.train.read_text().replace(",", ";").replace("\n", ",0 €\r\n")
    train, model = write(text.replace("price,0 €", "Price ").encode("cp1252")), tmp_path / "again.model"
    summary = json.loads(
        run("fit", train, "--target", "price", "-o", model, "--json", "--store-rows", "--width", 16).out
    )
    assert run("predict", model, houses.new).out == run("predict", houses.model, houses.new).out
    held_out = wl.load(model).validation_
    scores = summary["cross_validation"]
    assert scores["rmse"] == pytest.approx(np.sqrt(((held_out.target - held_out.prediction) ** 2).mean()))
    assert scores["r2"] > 0.85 and scores["training_rmse"] < scores["rmse"]
    assert 0 < scores["gain_from_width"] < scores["gain_from_rows"] < 0.5
    assert sum(scores["variance_shares"].values()) == pytest.approx(1)


def test_a_headerless_weighted_table(run, write, tmp_path):
    x = np.linspace(-1, 1, 60)
    train, model = tmp_path / "data.txt", tmp_path / "m"
    np.savetxt(train, np.column_stack([x, 3 * x, np.arange(60) % 3]))
    assert (
        run(
            "fit",
            train,
            "--target",
            2,
            "--weight",
            3,
            "--width",
            16,
            "-o",
            model,
            "--plot",
            tmp_path / "f.svg",
        ).status
        == 0
    )
    for rows in ("0.5\n-0.5\n", "0.5 1\n-0.5 1\n", "0.5 0 1\n-0.5 0 1\n"):
        predicted = pd.read_csv(io.StringIO(run("predict", model, write(rows)).out))
        np.testing.assert_allclose(predicted["prediction"], [1.5, -1.5], atol=0.2)
    assert "4 columns" in run("predict", model, write("1 2 3 4\n")).err
    assert json.loads(run("evaluate", model, train, "--json").out)["weight"] == "3"
    for row in json.loads(run("explain", model, train, "--json", "--count", 1000).out)["influential_rows"]:
        assert row["target"] == pytest.approx(3 * x[row["line"] - 1])


def test_python_a_loaded_model_and_the_command_agree(run, houses, tmp_path):
    sales, new = pd.read_csv(houses.train, parse_dates=["sold"]), pd.read_csv(houses.new)
    fitted = wl.MeanFieldRegressor(width=16, random_state=0).fit(sales.drop(columns="price"), sales["price"])
    words = ("predict", houses.model, houses.new, "--level", 0.8, "--parts", "--quantiles", "0.1,0.975")
    printed = pd.read_csv(io.StringIO(run(*words).out))
    for model in (fitted, wl.load(houses.model)):
        expected = model.explain(new, 0.8)
        last_digit = 10 ** (np.floor(np.log10(expected[["std"]].to_numpy())) - 5)
        assert (abs(printed[RESULTS] - expected[RESULTS]) <= 0.501 * last_digit).all(axis=None)
        np.testing.assert_allclose(printed["prediction"], model.predict(new), rtol=1e-5)
        np.testing.assert_allclose(printed[["quantile_0.975"]], model.predict_quantiles(new, [0.975]), 1e-5)
        assert printed["outside"].equals(expected["outside"])
    assert printed["quantile_0.1"].equals(printed["lower"])
    np.testing.assert_allclose(printed.filter(like="_variance").sum(axis=1), printed["std"] ** 2, rtol=1e-4)
    assert wl.load(houses.model).metadata_ is None

    fitted.save(tmp_path / "python.model")
    assert run("predict", tmp_path / "python.model", *words[2:]).out == run(*words).out
    assert "'area'" in run("explain", tmp_path / "python.model", houses.new).out
    assert "not written by `widelimit fit`" in run("evaluate", tmp_path / "python.model", houses.train).err


def test_groups_times_and_codes_for_gaps(run, tmp_path):
    rng, train = np.random.default_rng(0), tmp_path / "visits.csv"
    visits = pd.DataFrame(
        {"person": np.repeat([*"ABCDEFGHIJKLMNOPQRST"], 8), "week": np.tile(np.arange(8), 20)}
    )
    visits["score"] = 10 + np.repeat(rng.normal(size=20), 8) + 0.1 * rng.normal(size=160)
    visits.loc[::40, "score"] = -999
    visits.to_csv(train, index=False)
    fit = ("fit", train, "--target", "score", "-o", tmp_path / "m", "--width", 16, "--json")
    assert "--missing -999" in run(*fit).err
    summary = json.loads(run(*fit, "--missing", -999, "--group", "person", "--time", "week").out)
    errors = {scheme: scores["rmse"] for scheme, scores in summary["held_out"].items()}
    assert summary["rows_without_target"] == 4 and summary["dependence"]
    assert errors["later"] < 0.4 < 0.6 < errors["new subject"]


def test_the_report_names_every_column_and_an_odd_row(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(120, 30)).round(3)
    wide = pd.DataFrame(x).add_prefix("gauge ").assign(y=x[:, 7] + 0.1 * x[::-1, 0])
    wide.loc[40, "y"] = 300
    wide.to_csv(tmp_path / "wide.csv", index=False)
    report = run("fit", tmp_path / "wide.csv", "--target", "y", "-o", tmp_path / "m", "--width", 16).out
    reading, importances = " ".join(report.split()).split("What the predictions depend on")
    assert all(f"'gauge {number}'" in reading for number in range(30)) and "Line 42:" in reading
    assert importances.split("'")[1] == "gauge 7"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("GARDEN; Age ;extra;area;district;sold\nYes;20;x;85,5;riverside ;01.06.2023\n", ()),
        ("New houses,,,,\n" + HEADER + ROW + "Total,,85.5,,\n", ()),
        (ROW, ("--no-header",)),
        (HEADER + ROW.replace("2023-06-01", "6/1/2023"), ("--dates", "month-first")),
    ],
)
def test_rows_saved_another_way(predict, text, options):
    pd.testing.assert_frame_equal(predict(text, *options)[RESULTS], predict(HEADER + ROW)[RESULTS])


def test_unknown_inputs_widen_the_error_bars(predict):
    districts = [ROW.replace("Riverside", name) for name in ("Harbour", "Old Town", "Mill Lane")]
    found = predict(HEADER + ROW + "".join(districts) + ROW.replace("85.5", "") + ROW.replace(",20,", ",,"))
    assert found["unknown_inputs"].fillna("").tolist() == [
        "",
        "unseen district",
        "",
        "",
        "missing area",
        "missing age",
    ]
    assert found["outside"][[0, 1, 4]].tolist() == [False, True, True]
    assert found["std"][[1, 4]].min() > 1.5 * found["std"][0]
    assert found["prediction"][3] < found["prediction"][1] < found["prediction"][2]


def test_carried_columns(run, houses, tmp_path):
    kept = [
        "007",
        " padded ",
        "1,5",
        'say "hi"',
        "two\r\nlines",
        "-5",
        "-1,5",
        "+3e4",
        "-$4",
        "-",
        "NA",
        "東京",
    ]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1"]
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[cell, 1, 2, *ROW.strip().split(",")] for cell in kept + formulas]
        csv.writer(file).writerows([["=note", "std", "input_std", *HEADER.strip().split(",")], *rows])
    done = run("predict", houses.model, tmp_path / "rows.csv")
    header, *rows = csv.reader(io.StringIO(done.out, newline=""))
    assert header[:3] == ["'=note", "input_input_std", "input_std"] and header[8:12] == RESULTS
    assert [row[0] for row in rows] == kept + [f"'{cell}" for cell in formulas]


def test_batches_do_not_change_the_result(predict, houses, monkeypatch, tmp_path):
    header, body = houses.train.read_text().replace("Mill Lane", "Harbour").split("\n", 1)
    whole = predict(f"{header}\n{body * 3}")
    monkeypatch.setattr(table, "_BATCH_CELLS", 1)
    pd.testing.assert_frame_equal(
        predict(f"{header}\n{body * 3}", "--plot", tmp_path / "p.pdf"), whole, rtol=1e-4
    )
    assert len(whole) == 1200 and (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF")
    assert predict(HEADER).empty


def test_evaluate(run, predict, houses, write):
    text = houses.train.read_text() + "H-9,2023-06-01,Riverside,85,20,yes,\n"
    scores = json.loads(run("evaluate", houses.model, write(text), "--json", "--level", 0.5).out)
    found = predict(text, "--level", 0.5)[:-1]
    assert (scores["rows"], scores["rows_without_target"]) == (400, 1)
    assert scores["mae"] == pytest.approx((found.price - found.prediction).abs().mean(), rel=1e-4)
    assert scores["coverage"] == pytest.approx(found.price.between(found.lower, found.upper).mean())
    assert "on 400 rows" in run("evaluate", houses.model, houses.train).out


@pytest.mark.parametrize("row", [2, 4])
def test_explain(run, predict, houses, row):
    account = json.loads(run("explain", houses.model, houses.new, "--row", row, "--json").out)
    assert account["prediction"] == pytest.approx(
        predict(houses.new.read_text()).prediction[row - 1], rel=1e-5
    )
    assert sum(account["parts"].values()) == pytest.approx(account["std"] ** 2)
    lines = houses.train.read_text().splitlines()
    assert len(account["influential_rows"]) == 5
    for mover in account["influential_rows"]:
        assert float(lines[mover["line"] - 1].split(",")[-1]) == pytest.approx(mover["target"])
    assert f"line {mover['line']}" in run("explain", houses.model, houses.new, "--row", row).out
    assert account["baseline"] + sum(account["attributions"].values()) == pytest.approx(account["prediction"])


def test_explain_finds_the_training_file_by_its_digest(run, houses, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explain = ("explain", shutil.copy(houses.model, tmp_path), houses.new, "--json")
    expected = json.loads(run(*explain).out)
    assert expected["influential_rows"] and houses.train.parent.name.encode() not in houses.model.read_bytes()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "another user's cache")
    changed = houses.train.read_text().replace("194400", "194500")
    for text in (None, changed):
        if text:
            (tmp_path / "houses.csv").write_text(text)
        done = run(*explain)
        assert json.loads(done.out) == expected | {"influential_rows": None} and "--train FILE" in done.err
    assert "not the rows" in run(*explain, "--train", "houses.csv").err
    (tmp_path / "moved.csv").write_text("Sales\n" + houses.train.read_text().replace(",", ";"))
    moved = json.loads(run(*explain, "--train", "moved.csv").out)
    found = moved["influential_rows"]
    assert moved["training_file"] == "moved.csv"
    assert found == [mover | {"line": mover["line"] + 1} for mover in expected["influential_rows"]]


def test_no_home_folder_is_needed(run, houses, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", Mock(side_effect=RuntimeError))
    assert run("fit", houses.train, "--target", "price", "-o", tmp_path / "m", "--width", 16).status == 0
    assert run("explain", tmp_path / "m", houses.new).status == 0


def test_failures_are_one_line(run, houses, write, tmp_path):
    fit = ("fit", houses.train, "--target", "price", "-o")
    for words, message in [
        (("predict", houses.model, tmp_path / "absent.csv"), "No such file"),
        (("predict", houses.new, houses.model), "not a widelimit"),
        (("predict", houses.model, houses.new, "--quantiles", "5,95"), "--quantiles"),
        (("explain", houses.model, houses.new, "--train", houses.new), "cannot stand for the training file"),
        (("predict", houses.model, write("sold,district,areas\n", "a.csv")), "lacks 'area', 'age', 'garden'"),
        (("predict", houses.model, write(HEADER + ROW.replace("20,", "[/old],"))), "line 2, column 'age'"),
        (("predict", houses.model, houses.new, "--level", 90), "between 0 and 1"),
        (("predict", houses.model, houses.new, "-o", tmp_path / "out.xlsx"), "CSV"),
        (("evaluate", houses.model, houses.new), "no column 'price'"),
        (("explain", houses.model, houses.new, "--row", 6), "has 5 rows"),
        (("fit", houses.train), "--target"),
        (("fit", houses.train, "--target", "district", "-o", tmp_path / "m", "--bounds", "0,1"), "classes"),
        ((*fit, tmp_path / "m", "--bounds", "positive"), "--bounds"),
        ((*fit, tmp_path / "m", "--bounds", "0,1000"), "beyond the bounds"),
        ((*fit, tmp_path / "m", "--group", "street"), "no column 'street'"),
        ((*fit, tmp_path / "m", "--target", "area"), "one --target"),
        ((*fit, tmp_path / "absent" / "m"), "does not exist"),
        ((*fit, tmp_path), "folder"),
        ((*fit, houses.new), "a table's name"),
        ((*fit, tmp_path / "m", "--plot", tmp_path / "f.txt"), ".png"),
        ((*fit, tmp_path / "m.png", "--plot", tmp_path / "m.png"), "two outputs"),
        (("example", houses.train.parent), "exists already"),
    ]:
        done = run(*words)
        assert (done.status > 0, done.out, done.err.count("\n")) == (True, "", 1), words
        assert message in done.err


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_input_is_overwritten(run, houses, write, tmp_path, link):
    rows = write(HEADER + ROW)
    link(rows, tmp_path / "alias")
    for words in (("predict", houses.model, rows), ("fit", rows, "--target", "area")):
        assert "is the input file" in run(*words, "-o", tmp_path / "alias").err
    assert rows.read_text() == HEADER + ROW


def test_an_interrupted_run_leaves_the_old_output(run, houses, write, tmp_path, monkeypatch):
    output = write("old", "out.csv")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(TableModel, "explain", interrupt)
    done = run("predict", houses.model, houses.new, "-o", output)
    assert (done.status, done.err) == (130, "widelimit: interrupted.\n")
    assert (output.read_text(), list(tmp_path.iterdir())) == ("old", [output])


def test_our_own_mistake_is_not_blamed_on_the_user(run, houses, monkeypatch):
    monkeypatch.setattr(TableModel, "standardised", lambda _, values: np.ones((1, 2)) + np.ones((1, 3)))
    monkeypatch.setattr(TableModel, "sample_accounts", lambda *_: [{}])
    done = run("predict", houses.model, houses.new)
    assert (done.status, done.err.count("\n")) == (70, 1) and "WIDELIMIT_TRACEBACK=1" in done.err
    monkeypatch.setenv("WIDELIMIT_TRACEBACK", "1")
    assert "in write_predictions" in run("predict", houses.model, houses.new).err


@pytest.mark.parametrize(
    ("data", "init", "rows", "more", "wider"),
    [
        (0.2, 0.0, 1000, "by 20% or more", "help little"),
        (0.01, 0.2, 1000, "help little", "by 20%"),
        (0.01, 0.0, 60, "probably help", "help little"),
    ],
)
def test_advice(data, init, rows, more, wider):
    lines = advice({"gain_from_rows": data, "gain_from_width": init, "r2": 0.9}, rows, 4)
    assert more in lines[0] and wider in lines[1]
