from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widelimit as wl
from widelimit.interop.networks import read_networks
from widelimit.interop.scikit_learn import recorded_loss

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
    assert users.problem.training == wl.Adam(1e-3, 40, 200)


def test_a_poor_fit_is_taken_when_the_models_recorded_it(table):
    y = 50 * table.y + 300
    models = [MLPRegressor(random_state=seed, max_iter=20).fit(table.X, y) for seed in (0, 1)]
    assert models[0].score(table.X, y) < 0
    assert len(read_networks(models, wl.Table(table.X, y)).networks) == 2
    with pytest.raises(ValueError, match="do not fit"):
        read_networks(models, wl.Table(table.X, 3 * y))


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
    with pytest.raises(ValueError, match="column 2 is named both 'd' and 'c'"):
        read_networks(models, wl.Table(X[list("abdc")], table.y))


def test_solve_and_ensemble_read_frames_by_name_too(table):
    X = pd.DataFrame(table.X, columns=list("abcd"))
    problem = wl.Problem(wl.MLP((8,)), wl.Table(X, table.y > 0), wl.Adam(0.01, 2, 50), "cross_entropy")
    for ask in (partial(wl.ensemble, members=4), partial(wl.solve, method="runs", rtol=1)):
        np.testing.assert_array_equal(ask(problem, X[list("dcba")]).mean, ask(problem, table.X).mean)


def test_labels_that_are_digits_stay_text(table):
    labels = np.array(["9", "10", "11"])[np.digitize(table.y, [-0.4, 0.4])]
    models = [MLPClassifier(random_state=seed, max_iter=40).fit(table.X, labels) for seed in (0, 1)]
    problem = read_networks(iter(models), wl.Table(table.X, labels)).problem
    np.testing.assert_array_equal(problem.classes, models[0].classes_)
    np.testing.assert_array_equal(problem.data.labels, labels)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_large_penalty_does_not_count_as_misfit(table, solver):
    settings = {"alpha": 3, "solver": solver, "batch_size": 60, "learning_rate_init": 0.003}
    model = MLPRegressor(random_state=0, **settings).fit(table.X, table.y)
    real = np.mean((model.predict(table.X) - table.y) ** 2)
    assert 2 * model.loss_ > 1.5 * real
    assert recorded_loss([model], 200) == pytest.approx(real, rel=0.05)


def test_brief_training_on_unscaled_columns_is_not_taken_for_a_swap():
    X, y = (array[:400] for array in load_breast_cancer(return_X_y=True))
    training = wl.Adam(0.003, 30, 32, schedule="cosine")
    problem = wl.Problem(wl.MLP((64,)), wl.Table(X, y), training, loss="cross_entropy")
    # These three fit 23% better if a small column and a large one change places.
    networks = [wl.train(problem, seed=3, member=member) for member in range(3)]
    assert read_networks(networks, problem.data, loss="cross_entropy").problem.classifies
    X[:, [22, 23]] = X[:, [23, 22]]
    with pytest.raises(ValueError, match="do not fit this data"):
        read_networks(networks, wl.Table(X, y), loss="cross_entropy")
