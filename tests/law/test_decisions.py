"""`compare`, `changes`, broken runs and slices, on recipes whose law is known."""

import numpy as np
import pytest
from scipy import stats

import widelimit as wl


def accuracies(known, runs):
    return (runs.argmax(axis=2) == known.y).mean(axis=1)


def compared(known, a, b, **more):
    return wl.compare(a, b, known.y, **{"metric": "accuracy", "outputs": "logits"} | more)


@pytest.mark.parametrize("counts", [(3, 3), (2, 6), (4, 1)])
@pytest.mark.parametrize("shared", [0.1, 1.0])
def test_a_recipe_seldom_differs_from_itself(counts, shared, recipe):
    known = recipe(400, 3, shared)
    found = [compared(known, *np.split(known.runs(sum(counts), seed), counts[:1])) for seed in range(200)]
    assert np.mean([each.p_value < 0.05 for each in found]) <= 0.08
    assert all((each.interval.low < 0 < each.interval.high) == (each.winner is None) for each in found)
    assert ("assumes" in str(found[0])) == (1 in counts)


def test_a_gain_is_caught_more_often_than_by_welchs_test(recipe):
    known, ours, welch = recipe(400, 3), [], []
    gain = 2 * accuracies(known, known.runs(400, 999)).std()
    for seed in range(200):
        a, b = np.split(known.runs(6, seed), 2)
        ours.append(compared(known, a, b).interval.low + gain > 0)
        welch.append(stats.ttest_ind(accuracies(known, a), accuracies(known, b) + gain, equal_var=False)[1])
    assert np.mean(ours) > np.mean(np.less(welch, 0.05)) + 0.1


def test_with_many_runs_it_is_welchs_test(recipe):
    known = recipe(300, 1, shared=0.5, classes=False)
    a, b = known.runs(150, 0), known.runs(100, 1) + 0.1
    scores = [np.abs(each - known.y).mean(axis=(1, 2)) for each in (b, a)]
    found, test = (
        compared(known, a, b, metric="mae", outputs="values"),
        stats.ttest_ind(*scores, equal_var=False),
    )
    np.testing.assert_allclose(found.interval, test.confidence_interval(), atol=0.02 * np.ptp(found.interval))


@pytest.mark.parametrize("own", [False, True])
def test_the_interval_over_rows_covers_the_populations_difference(own):
    rng, covered, ignoring = np.random.default_rng(0), [], []
    metric = (lambda y, outputs: np.abs(y - outputs).mean()) if own else "mae"
    for _ in range(40 if own else 200):  # Both recipes have the same errors in law, which groups share.
        a, b = (rng.normal(size=40).repeat(5) + 0.1 * rng.normal(size=(3, 200)) for _ in "ab")
        for found, groups in ((covered, np.arange(200) // 5), (ignoring, None)):
            ends = wl.compare(a, b, np.zeros(200), metric=metric, outputs="values", groups=groups)
            found.append(ends.interval_over_rows.low < 0 < ends.interval_over_rows.high)
    assert 0.9 <= np.mean(covered) <= 0.98 + 0.02 * own
    assert np.mean(ignoring) < 0.8


def test_following_runs_needed_reaches_its_power(recipe):
    known, caught = recipe(300, 1, shared=0, classes=False), []
    std = np.abs(known.runs(400, 999) - known.y).mean(axis=(1, 2)).std()

    def test(count, seed):
        return compared(known, *np.split(known.runs(2 * count, seed), 2), metric="mae", outputs="values")

    for seed in range(150):
        first = test(3, seed)
        if not first.winner and abs(first.difference) > 0.5 * std:
            caught.append(test(3 + first.runs_needed, 1000 + seed).interval.low + abs(first.difference) > 0)
    assert np.mean(caught) > 0.8
    # With the variance well known, it is the textbook's 2·(2.8·std/difference)² runs of each.
    many = next(each for seed in range(9) if not (each := test(100, seed)).winner)
    assert 100 + many.runs_needed == pytest.approx(2 * (2.8 * std / many.difference) ** 2, rel=0.25)


def test_too_little_evidence_is_said_and_a_clear_gain_too(recipe):
    known = recipe()
    runs = known.runs(6, 0)
    better = runs[3:] + 2 * np.eye(5)[known.y]
    alone = compared(known, runs[0], better[0])
    assert (alone.p_value, alone.interval, alone.winner) == (1, (-np.inf, np.inf), None)
    assert "too little evidence" in str(alone)
    for metric in ("accuracy", "log_loss", "auc", "f1"):
        found = compared(known, runs[:3], better, metric=metric)
        assert (found.winner, found.runs_needed) == ("b", 0)
        assert compared(known, better, runs[:3], metric=metric).verdict.startswith("B is worse")
    laws = [wl.stability(each, outputs="logits") for each in (runs[:3], better)]
    assert wl.compare(*laws, known.y, metric="f1").interval == pytest.approx(found.interval)
    assert wl.compare(laws[0], better, known.y, metric="f1").interval == pytest.approx(found.interval)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda runs: {"a": runs.transpose(1, 0, 2)}, "must have shape|reshape"),
        (lambda runs: {"a": runs[[0, 1, 1]]}, "copies"),
        (lambda runs: {"b": runs[:, 1:]}, "must have shape"),
        (lambda runs: {"outputs": None}, "outputs="),
        (lambda runs: {"groups": [1, 2]}, "groups must"),
        (lambda runs: {"level": 95}, "level"),
    ],
)
def test_bad_comparisons_are_refused(change, message, recipe):
    known = recipe()
    with pytest.raises(ValueError, match=message):
        compared(known, **{"a": known.runs(3, 0), "b": known.runs(3, 1)} | change(known.runs(3, 2)))


@pytest.mark.parametrize("classes", [2, 8])
def test_changes_finds_planted_labels_and_not_another_seeds(classes, recipe):
    known, listed, found = recipe(outputs=classes), [], []
    steady = np.flatnonzero((known.runs(200, 999).argmax(axis=2) == known.mean.argmax(axis=1)).all(axis=0))[
        :40
    ]
    for seed in range(8):
        *old, new = known.runs(4, seed)
        law = wl.stability(old, outputs="logits")
        listed.append(len((same := wl.changes(law, new)).rows))
        assert same.seen == pytest.approx(same.expected, abs=3 * same.expected_error + 0.01)
        second, first = np.argsort(new[steady], axis=1)[:, -2:].T
        new[steady, first], new[steady, second] = new[steady, second], new[steady, first]
        result = wl.changes(law, new, known.y)
        found.append(np.isin(steady, result.rows).mean())
        assert (new.argmax(axis=1) == known.y)[result.fixed].all()
        assert set(result.broken) == {row for row in result.rows if law.labels[row] == known.y[row]}
    assert np.mean(listed) < 1
    assert np.mean(found) > 0.8
    assert f"{len(result.broken)} broken" in str(result)


def test_changes_of_values_and_of_labels(recipe):
    known = recipe(outputs=2, classes=False)
    old, new = np.split(known.runs(5, 0), [3])
    new[:, :10, 1] += 8
    result = wl.changes(wl.stability(old, outputs="values"), new, known.y)
    assert set(range(10)) <= set(result.rows) and len(result.rows) < 13
    labels = np.array(["no", "yes"])[known.runs(4, 0).argmax(axis=2)]
    result = wl.changes(wl.stability(labels[:3]), labels[3])
    assert len(result.rows) == 0
    assert result.seen == pytest.approx(np.mean(labels[:3] != labels[3]))


@pytest.mark.parametrize("form", ["values", "logits", "labels"])
def test_a_broken_run_is_named_and_left_out(form, recipe):
    known = recipe()
    given = (lambda runs: runs.argmax(axis=2)) if form == "labels" else np.asarray
    assert not any(wl.stability(given(known.runs(4, seed)), outputs=form).outlying_runs for seed in range(25))
    runs = known.runs(4, 0)
    runs[2] = 0.3 * runs[2] + 0.5 * np.random.default_rng(7).normal(size=runs[2].shape)
    with pytest.warns(UserWarning, match="Run 2 looks broken"):
        law = wl.stability(given(runs), outputs=form)
    assert list(law.outlying_runs) == [2] and "Run 2" in str(law)
    np.testing.assert_allclose(law.variance, wl.stability(given(runs[[0, 1, 3]]), outputs=form).variance)
    if form != "values":
        assert "B's run 2 may be broken" in str(
            compared(known, given(known.runs(3, 1)), given(runs), outputs=form)
        )


def test_slices_show_where_labels_are_unstable(recipe):
    known = recipe(2000)
    known.own[:500] *= 3
    names = np.where(np.arange(2000) < 500, "noisy", "calm")
    table = wl.stability(known.runs(3, 0), outputs="logits").by_slice(names, "accuracy", known.y)
    assert list(table.index) == ["noisy", "calm"] and list(table["rows"]) == [500, 1500]
    labels = known.runs(100, 1).argmax(axis=2)
    for name, row in table.iterrows():
        own = labels[:, names == name]
        assert row["churn"] == pytest.approx(np.mean(own[:50] != own[50:]), abs=3 * row["churn_error"])
        real = (own == known.y[names == name]).mean(axis=1).std()
        assert row["metric_std"] == pytest.approx(real, abs=3 * row["metric_std_error"])


def test_churn_of_many_rows_does_not_depend_on_what_was_asked_before(recipe):
    runs, slices = recipe(20_000, outputs=3).runs(3, 0), np.arange(20_000) % 7
    whole_first, slices_first = (wl.stability(runs, outputs="logits") for _ in range(2))
    churn, table = whole_first.churn, slices_first.by_slice(slices)
    np.testing.assert_allclose(whole_first.by_slice(slices), table, rtol=1e-10)
    assert slices_first.churn == pytest.approx(churn, rel=1e-10)
    assert table["churn"].mean() == pytest.approx(churn, rel=0.02)


def test_a_precise_regressor_that_stopped_early_is_named():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=600) + 0.03 * rng.normal(size=(4, 600))
    assert not wl.stability(runs, outputs="values").outlying_runs
    runs[3] += 0.1 * rng.normal(size=600)  # Still a tenth of the outputs' range.
    with pytest.warns(UserWarning, match="Run 3 looks broken"):
        assert list(wl.stability(runs, outputs="values").outlying_runs) == [3]


@pytest.mark.filterwarnings("ignore:Run . looks broken")
def test_runs_that_agree_in_their_bias_by_luck_do_not_state_a_sure_churn(recipe):
    known = recipe(300, 4, shared=0.5)
    known.mean, known.own = 0.02 * known.mean + [0.8, 0, 0, 0], 0.1 * known.own  # It has hardly learnt.
    labels = known.runs(2000, 999).argmax(axis=2)
    real = np.mean(labels[:1000] != labels[1000:])
    laws = [wl.stability(known.runs(3, seed), outputs="logits") for seed in range(60)]
    assert np.mean([abs(law.churn - real) < 3 * law.churn_error for law in laws]) > 0.85
