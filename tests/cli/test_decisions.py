"""The commands on saved predictions give the library's answers, however the files are laid out."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import widelimit as wl

ROWS, CLASSES = 120, np.array(["car", "cat", "none"])
RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=ROWS)
LOGITS = 2 * np.eye(3)[Y] + RNG.normal(size=(ROWS, 3)) + 0.4 * RNG.normal(size=(4, ROWS, 3))
CHANCES, IDS = softmax(LOGITS, axis=2), [f"r{row}" for row in range(ROWS)]
VOTES, TRUTH = LOGITS.argmax(axis=2), pd.DataFrame({"id": IDS, "label": CLASSES[Y]})
RUNS = ["0.csv", "1.csv", "2.csv", "3.csv"]
COMPARE = ["compare", "--a", *RUNS[:2], "--b", *RUNS[2:]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRUTH.to_csv("truth.csv", index=False)


@pytest.fixture
def answer(run):
    def parsed(*words):
        done = run(*words, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    return parsed


def chances(run, names="{}"):
    return pd.DataFrame(CHANCES[run], columns=[names.format(it) for it in CLASSES])


def with_ids(run):
    return chances(run).assign(id=IDS)


def save(layout, **options):
    for number, name in enumerate(RUNS):
        layout(number).to_csv(name, **{"index": False} | options)


def refusal(run, *words):
    done = run(*words)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1), done
    return done.err


def test_the_example_commands_work_as_typed(run, answer, monkeypatch, tmp_path):
    lines = [line.split()[1:] for line in run("example").out.splitlines()[-3:]]
    monkeypatch.chdir(tmp_path / "saved-runs")
    stable, compared, changed = (answer(*words) for words in lines)
    assert list(stable["outlying_runs"]) == ["run-4.csv"]
    assert (compared["winner"], len(compared["runs"])) == ("b", 6)
    planted = [row for row in changed["changed"] if row["id"].endswith("1") and row["after"] == "refund"]
    assert len(planted) >= 0.8 * len(changed["changed"]) > 10
    three = "stability", "run-1.csv", "run-2.csv", "run-4.csv"
    assert answer(*three)["churn"] > 1.5 * stable["churn"]  # Among three it counts, and the report says so.
    assert ["left out" in run(*words).out for words in (lines[0], three)] == [True, False]
    worse = "compare", "--b", "old-*.csv", "--a", "new-*.csv", "--truth", "labels.csv"
    statuses = [
        run(*words).status for words in (worse, (*worse, "--fail-if-worse"), (*lines[1], "--fail-if-worse"))
    ]
    assert statuses == [0, 3, 0]


def test_the_example_leaves_a_folder_of_runs_alone(run, tmp_path):
    (tmp_path / "saved-runs").mkdir()
    assert run("example").status == 0
    assert (tmp_path / "houses.csv").exists()
    assert not list((tmp_path / "saved-runs").iterdir())


@pytest.mark.parametrize(
    ("layout", "saving", "words"),
    [
        (chances, {"index": True}, []),
        (chances, {"sep": ";", "decimal": ","}, []),
        (lambda run: chances(run, "p({})").iloc[:, :: (-1) ** run], {}, []),
        (lambda run: chances(run, "{}_prob").assign(prediction=CLASSES[VOTES[run]]), {}, []),
        (lambda run: chances(run).assign(age=Y / 7, y=Y, seed=run, fold=0, text=IDS), {}, []),
        (lambda run: with_ids(run).sample(frac=1, random_state=run), {}, ["--id", "id"]),
        (lambda run: pd.DataFrame(CHANCES[run]).assign(label=CLASSES[VOTES[run]]), {}, []),
        (lambda run: pd.DataFrame(CHANCES[run]), {}, ["--classes", "car,cat,none"]),
        (lambda run: pd.DataFrame(CHANCES[run]), {"header": False}, ["--classes", "car,cat,none"]),
        (
            lambda run: pd.DataFrame(LOGITS[run], columns="logit_" + CLASSES.astype(object)),
            {},
            ["--outputs", "logits"],
        ),
        (lambda run: chances(run).assign(top=CHANCES[run].max(axis=1)), {}, ["--columns", "cat,none,car"]),
    ],
)
def test_any_layout_of_scores_gives_the_librarys_comparison(answer, layout, saving, words):
    save(layout, **saving)
    found = answer(*COMPARE, "--truth", "truth.csv", "--metric", "log_loss", *words)
    losses = -np.log(CHANCES[:, range(ROWS), Y]).mean(axis=1)
    assert [it["log_loss"] for it in found["runs"]] == pytest.approx(losses)
    expected = wl.compare(LOGITS[:2], LOGITS[2:], Y, metric="log_loss", outputs="logits")
    assert found["interval_over_rows"] == pytest.approx(expected.interval_over_rows)


@pytest.mark.parametrize(
    ("labels", "saving", "words"),
    [
        (CLASSES, {}, []),
        (CLASSES, {"header": False}, []),
        (np.array(["very good", "very bad", "not bad"]), {"header": ["said"]}, []),
        (np.arange(3), {}, ["--header"]),
        (np.arange(1, 4), {"header": False}, []),
        (np.arange(3.0), {"header": False, "float_format": "%.18e"}, []),
        (np.arange(3), {"index": True}, []),
    ],
)
def test_a_column_of_labels_loses_no_row(answer, labels, saving, words):
    save(lambda run: pd.Series(labels[VOTES[run]]), **saving)
    np.save("truth.npy", labels[Y])
    found = answer(*COMPARE, "--truth", "truth.npy", "--outputs", "labels", *words)
    assert [it["accuracy"] for it in found["runs"]] == pytest.approx((VOTES == Y).mean(axis=1))


@pytest.mark.parametrize(
    ("name", "beside", "words"),
    [("p_cat", False, []), ("score", True, []), ("score", False, ["--classes", "other,cat"])],
)
def test_one_probability_is_that_of_the_class_that_the_file_names(answer, name, beside, words):
    cat, spelt = CHANCES[..., 1], np.array(["other", "cat"])
    label = [{"said": spelt[1 * (it > 0.5)]} if beside else {} for it in cat]
    save(lambda run: pd.DataFrame({name: cat[run], "truth": spelt[1 * (Y == 1)]} | label[run]))
    found = answer(*COMPARE, "--target", "truth", "--outputs", "probabilities", *words)
    assert [it["accuracy"] for it in found["runs"]] == pytest.approx(((cat > 0.5) == (Y == 1)).mean(axis=1))


def test_formats_mix_and_values_are_settled_by_the_truth(answer):
    values, y = LOGITS[..., 0], LOGITS[..., 0].mean(axis=0) + Y / 3
    pd.DataFrame({"price": values[0]}, index=RNG.permutation(ROWS) + 500).to_parquet("a.parquet")
    pd.DataFrame({"guess": values[1]}).to_excel("a.xlsx")
    np.save("b.npy", values[2:])
    pd.DataFrame({"target": y, "shop": np.arange(ROWS) // 10}).to_csv("y.csv", index=False)
    found = answer(
        "compare", "--a=a.parquet", "a.xlsx", "--b", "b.npy", "--truth", "y.csv", "--groups", "shop"
    )
    expected = wl.compare(
        values[:2], values[2:], y, metric="rmse", outputs="values", groups=np.arange(ROWS) // 10
    )
    assert (found["metric"], found["runs"][3]["run"]) == ("rmse", "b.npy[1]")
    assert found["interval_over_rows"] == pytest.approx(expected.interval_over_rows)


def test_stability_reports_slices_and_writes_every_row(answer, tmp_path):
    ids = ["=1+1", "007", *IDS[2:]]
    save(lambda run: chances(run).assign(id=ids))
    truth = TRUTH.assign(id=ids, part=np.where(Y, "x", "y"))
    pd.concat([truth[::-1], truth[:1].assign(id="spare")]).to_csv("truth.csv", index=False)
    options = "--id", "id", "--truth", "truth.csv", "--by", "part", "-o", "out.csv", "--plot", "out.svg"
    found, law = answer("stability", *RUNS, *options), wl.stability(CHANCES, outputs="probabilities")
    assert found["churn"] == pytest.approx(law.churn)
    slices = law.by_slice(truth["part"], "accuracy", Y)
    assert pd.DataFrame(found["slices"]).set_index("slice").to_numpy() == pytest.approx(slices.to_numpy())
    written = pd.read_csv("out.csv")
    assert written["id"][:2].tolist() == ["'=1+1", "007"]
    assert written["flip_probability"].to_numpy() == pytest.approx(law.flip_probability)
    assert written["label"].tolist() == CLASSES[law.labels].tolist()
    assert found["least_stable"][0]["id"] in (tmp_path / "out.svg").read_text()


def test_changes_names_the_planted_row(run):
    row = int(CHANCES[:, range(ROWS), Y].min(axis=0).argmax())
    save(with_ids)
    new = with_ids(3)
    new.iloc[row, :3] = np.roll(CHANCES[3, row], 1)
    new.to_csv("3.csv", index=False)
    done = run("changes", "--runs", *RUNS[:3], "--new", "3.csv", "--truth", "truth.csv", "-o", "out.csv")
    assert "1 of 120, of which 0 are fixed and 1 broken" in done.out
    assert pd.read_csv("out.csv")[["id", "effect"]].to_numpy().tolist() == [[IDS[row], "broken"]]


@pytest.mark.parametrize(
    ("last", "words", "message"),
    [
        (with_ids(3)[:-1], [], "0.csv, line 121: this row has no partner in 3.csv"),
        (with_ids(3).drop(5), [], "3.csv, line 7, column 'id': 'r6' stands where 0.csv has 'r5'"),
        (with_ids(3).drop(5), ["--id", "id"], "0.csv, line 7, column 'id': 'r5' is not in 3.csv"),
        (with_ids(3).replace("r5", "r4"), ["--id", "id"], "3.csv, line 7, column 'id': 'r4' is not an id"),
        (
            with_ids(3).replace(CHANCES[3, 2, 1], np.nan),
            [],
            "3.csv, line 4, column 'cat': '' is not a finite",
        ),
        (with_ids(3).rename(columns={"cat": "dog"}), [], "3.csv has the classes 'car', 'dog', 'none'"),
        (with_ids(1), [], "1.csv and 3.csv give the same probabilities"),
        (with_ids(3), ["./1.csv"], "1.csv is given twice"),
        (with_ids(3), ["-o", "1.csv"], "is the input file"),
        (with_ids(3), ["--outputs", "logits"], "say --outputs probabilities"),
    ],
)
def test_a_mismatch_names_its_file_and_row(run, last, words, message):
    save(lambda run: last if run == 3 else with_ids(run))
    assert message in refusal(run, "stability", *RUNS, *words)


@pytest.mark.parametrize(
    ("layout", "words", "message"),
    [
        (lambda run: pd.DataFrame(LOGITS[run]), [], "with --outputs"),
        (lambda run: pd.DataFrame({"guess": VOTES[run]}), [], "with --outputs"),
        (lambda run: pd.DataFrame({"guess": VOTES[run]}), ["--outputs", "labels"], "spell them alike"),
        (lambda run: pd.Series(VOTES[run]), [], "--header or --no-header"),
        (lambda run: pd.DataFrame(CHANCES[run]), [], "with --classes"),
        (chances, ["--outputs", "values"], "with --columns"),
        (
            lambda run: pd.DataFrame(LOGITS[run]).assign(top=CHANCES[run].max(axis=1)),
            ["--outputs", "logits"],
            "with --columns",
        ),
        (
            lambda run: pd.DataFrame({"a": VOTES[run], "b": LOGITS[run, :, 0]}),
            ["--outputs", "values"],
            "with --columns",
        ),
        (lambda run: pd.DataFrame({"mass": [f"{it} kg" for it in LOGITS[run, :, 0]]}), [], "with --outputs"),
        (
            lambda run: pd.DataFrame({"said": np.array(["car", "Cat", "none"])[VOTES[run]]}),
            [],
            "'Cat' is spelt",
        ),
        (
            lambda run: pd.DataFrame({"x": LOGITS[run, :, 0]}).mask(np.eye(ROWS)[:, [run + 1]] > 0),
            [],
            "0.csv, line 3",
        ),
        (lambda run: chances(run).assign(name=IDS).sample(frac=1, random_state=run), [], "give --id 'name'"),
        (
            lambda run: pd.DataFrame({"label": CLASSES[VOTES[run]], "score": CHANCES[run].max(axis=1)}),
            ["--outputs", "probabilities"],
            "with --columns",
        ),
    ],
)
def test_what_the_files_leave_open_is_asked(run, layout, words, message):
    save(layout)
    assert message in refusal(run, *COMPARE, "--truth", "truth.csv", *words)


@pytest.mark.parametrize(("name", "of"), [("prob_0", 0), ("p1", 1), ("seed_0", 1)])
def test_only_a_class_in_the_header_turns_a_probability_round(answer, name, of):
    save(lambda run: pd.DataFrame({name: np.abs(1 - of - CHANCES[run, :, 1]), "y": Y == 1}))
    found = answer(*COMPARE, "--target", "y", "--outputs", "probabilities")
    assert found["mean_a"] == pytest.approx(np.mean((CHANCES[:2, :, 1] > 0.5) == (Y == 1)))


def test_a_truth_inside_the_runs_must_agree(run):
    save(lambda run: chances(run).assign(y=CLASSES[Y]).sample(frac=1, random_state=run))
    assert "column 'y'" in refusal(run, *COMPARE, "--target", "y")


def test_predictions_may_be_named_after_their_target(answer):
    save(lambda run: pd.DataFrame({"label": CLASSES[VOTES[run]]}))
    found = answer(*COMPARE, "--truth", "truth.csv", "--target", "label")
    assert found["mean_b"] == pytest.approx(np.mean(VOTES[2:] == Y))


def test_one_run_of_each_gives_no_interval_and_no_gate(run, answer):
    save(chances)
    words = "compare", "--a", "0.csv", "--b", "1.csv", "--truth", "truth.csv"
    assert answer(*words)["interval"] == [None, None]
    assert "--fail-if-worse needs" in refusal(run, *words, "--fail-if-worse")


def test_pickles_and_cut_arrays_are_refused(run, write):
    np.save("objects.npy", np.array([{}, {}]), allow_pickle=True)
    np.save("whole.npy", LOGITS)
    with open("whole.npy", "rb") as file:
        cut = write(file.read(500), "cut.npy")
    for path in ("objects.npy", write(pickle.dumps(LOGITS), "pickle.npy"), cut, write(b"", "empty.npy")):
        assert f"{path} is no whole .npy file" in refusal(run, "stability", path)


def test_no_framework_is_imported():
    save(chances)
    words = ["changes", "--runs", *RUNS[:3], "--new", "3.csv", "-o", "out.csv", "--plot", "out.png"]
    script = f"import sys, widelimit.cli as c; assert c.main({words}) == 0"
    script += "; assert not {'jax', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
