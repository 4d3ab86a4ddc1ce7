from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widelimit as wl
from widelimit.interop.networks import read_networks
from widelimit.interop.scikit_learn import PenalisedAdam

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_the_recipe_that_we_read_trains_as_scikit_learn_does(table, solver):
    settings = {"solver": solver, "max_iter": 30, "batch_size": 50, "learning_rate_init": 0.002}
    models = [MLPRegressor(random_state=seed, **settings).fit(table.X, table.y) for seed in range(24)]
    theirs = np.array([model.predict(table.X) for model in models])
    ours = wl.ensemble(read_networks(models[:3], table).problem, table.X, members=48)
    assert ours.variance.mean() == pytest.approx(theirs.var(axis=0, ddof=1).mean(), rel=0.2)
    assert np.mean((ours.mean - theirs.mean(axis=0)) ** 2) < 0.15 * ours.variance.mean()


def test_a_pipeline_of_classifiers_keeps_its_labels_and_its_scaling(table):
    X, labels = 50 * table.X + 9, np.array(["low", "middle", "high"])[np.digitize(table.y, [-0.4, 0.4])]
    models = [make_pipeline(StandardScaler(), MLPClassifier(random_state=s, max_iter=40)) for s in (0, 1)]
    users = read_networks([model.fit(X, labels) for model in models], wl.Table(X, labels))
    logits = users.networks[1].predict(users.rows("x", X))
    np.testing.assert_array_equal(users.problem.classes[logits.argmax(axis=1)], models[1].predict(X))
    assert users.problem.training == PenalisedAdam(1e-3, 40, 200, 1e-4 / 200)


def test_a_poor_fit_is_taken_when_the_recipe_gives_one(table):
    y = 50 * table.y + 300
    models = [MLPRegressor(random_state=seed, max_iter=20).fit(table.X, y) for seed in (0, 1)]
    assert models[0].score(table.X, y) < 0
    assert len(read_networks(models, wl.Table(table.X, y)).networks) == 2
    with pytest.raises(ValueError, match="does not fit"):  # The recipe would have learnt these.
        read_networks(models, table)


def test_other_models_are_named(table):
    first, second = (MLPRegressor(alpha=alpha, max_iter=2).fit(table.X, table.y) for alpha in (0.1, 0.2))
    for models, message in [
        ([first, second], "differ in alpha"),
        ([MLPRegressor()], "not been fitted"),
        ([Ridge().fit(table.X, table.y)], "it is a Ridge"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_networks(models, table)


def test_frames_are_read_by_their_column_names(table):
    X = pd.DataFrame(table.X, columns=list("abcd"))
    picked = make_column_transformer((StandardScaler(), ["c", "a", "b"]))
    models = [
        make_pipeline(picked, MLPRegressor(random_state=s, max_iter=40)).fit(X, table.y) for s in (0, 1)
    ]
    for rows in (X, table.X):
        users = read_networks(models, wl.Table(rows, table.y))
        shuffled = users.rows("x", X[list("dcba")].assign(note="text"))
        np.testing.assert_allclose(users.networks[1].predict(shuffled), models[1].predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="x lacks the column 'b'"):
        users.rows("x", X.rename(columns={"b": "e"}))


def test_solve_and_ensemble_read_frames_by_name_too(table):
    X = pd.DataFrame(table.X, columns=list("abcd"))
    problem = wl.Problem(wl.MLP((8,)), wl.Table(X, table.y > 0), wl.Adam(0.01, 2, 50), "cross_entropy")
    for ask in (partial(wl.ensemble, members=4), partial(wl.solve, method="runs", rtol=1)):
        np.testing.assert_array_equal(ask(problem, X[list("dcba")]).mean, ask(problem, table.X).mean)
        np.testing.assert_array_equal(ask(problem, pa.table(X[list("dcba")])).mean, ask(problem, X).mean)


def test_labels_that_are_digits_stay_text(table):
    labels = np.array(["9", "10", "11"])[np.digitize(table.y, [-0.4, 0.4])]
    models = [MLPClassifier(random_state=seed, max_iter=40).fit(table.X, labels) for seed in (0, 1)]
    problem = read_networks(iter(models), wl.Table(table.X, labels)).problem
    np.testing.assert_array_equal(problem.classes, models[0].classes_)
    np.testing.assert_array_equal(problem.data.labels, labels)


@pytest.mark.parametrize("levels", [[0.1, 0.2, 0.3], ["1", "2", "3"]])
@pytest.mark.parametrize("step", ["passthrough", "in place", "encoder"])
def test_ordinary_pipelines_are_read_as_they_were_when_given(step, levels, table):
    X = pd.DataFrame({"a": table.X[:, 0] + 5, "dose": np.array(levels)[np.arange(200) % 3]})
    y, encoder = table.X[:, 0] + np.arange(200) % 3, (OneHotEncoder(handle_unknown="ignore"), ["dose"])
    first = {
        "passthrough": lambda: "passthrough",
        "in place": lambda: StandardScaler(copy=False),
        "encoder": lambda: make_column_transformer(encoder, remainder=StandardScaler()),
    }[step]
    mlp = partial(MLPRegressor, hidden_layer_sizes=16, solver="lbfgs", max_iter=10)
    models = [
        Pipeline([("first", first()), ("mlp", mlp(random_state=s))]).fit(X[s:].copy(), y[s:]) for s in (0, 1)
    ]
    right, form = (
        np.mean([each.predict(X.copy()) for each in models], axis=0),
        wl.linearise(models, wl.Table(X, y)),
    )
    for model in models:
        model.fit(X.assign(a=3 * X["a"]), y)
    np.testing.assert_allclose(form.law(X).mean, right, atol=1e-4)
    assert X["a"].mean() > 4


def test_replays_erase_the_weights_of_an_idle_column_as_alpha_does(table):
    X, settings = (
        np.c_[table.X, np.zeros(200)],
        {"hidden_layer_sizes": 16, "batch_size": 10, "max_iter": 60, "n_iter_no_change": 60},
    )
    models = [MLPRegressor(random_state=seed, **settings).fit(X, table.y) for seed in range(2)]
    ours = wl.train(read_networks(models, wl.Table(X, table.y)).problem).layers[0].weight
    assert np.abs(models[0].coefs_[0][-1]).max() < 0.05 * np.abs(models[0].coefs_[0]).max()
    assert np.abs(ours[-1]).max() < 0.05 * np.abs(ours).max()
