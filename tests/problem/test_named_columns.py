"""Whatever was trained on a data frame reads frames of queries by their names."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl

X = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)), columns=["a", "b"])
TABLE, UNTRAINED = wl.Table(X, X["a"]), wl.SGD(0.1, 0, 4)
PENALTIES = {"amplitude_decay": 1.0, "hidden_decay": 1.0}
RESULTS = {
    "network": lambda: wl.train(wl.Problem(wl.Network(8), TABLE, UNTRAINED)),
    "MLP": lambda: wl.train(wl.Problem(wl.MLP((8,)), TABLE, UNTRAINED)),
    "frozen flow": lambda: wl.frozen_flow(np.random.default_rng(0).normal(size=(8, 4)), TABLE).network(),
    "gibbs": lambda: wl.gibbs(TABLE, temperature=0.1, tolerance=0.01, **PENALTIES),
    "its sample": lambda: RESULTS["gibbs"]().sample(8),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_order_of_a_frames_columns_does_not_matter(name):
    predict = RESULTS[name]().predict
    np.testing.assert_array_equal(predict(X[["b", "a"]]), predict(X.to_numpy()))
    assert not np.allclose(predict(X[["b", "a"]].to_numpy()), predict(X))
