"""Distance from the data."""

import numpy as np
import pytest

from widelimit.estimators.uncertainty.support import Support


def support(x, relevance=None):
    return Support.fit(
        x,
        lambda x: x[:, 0],
        np.ones(x.shape[1]) if relevance is None else relevance,
        1.0,
        np.zeros(x.shape[1], bool),
    )


@pytest.mark.parametrize(("rows", "inputs"), [(300, 1), (300, 5), (3000, 2), (3000, 40)])
def test_fresh_rows_are_inside_and_far_ones_outside(rows, inputs):
    x, fresh = np.split(np.random.default_rng(0).normal(size=(rows + 2000, inputs)), [rows])
    variance, outside = support(x)(fresh, fresh[:, 0])
    assert outside.mean() < 0.03 and np.mean(variance > 0.01) < 0.04
    far = 3 * np.sqrt(inputs + 3) * fresh / np.linalg.norm(fresh, axis=1, keepdims=True)
    variance, outside = support(x)(far, far[:, 0])
    assert outside.all() and variance.min() > 1


def test_a_row_off_the_datas_ridge_is_outside_though_within_each_range():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1)) + 0.1 * rng.normal(size=(1000, 2))
    assert list(support(x)(np.array([[1.0, 1.0], [1.0, -1.0]]), np.ones(2))[1]) == [False, True]


def test_one_important_input_far_out_among_many_is_outside():
    x = np.random.default_rng(0).normal(size=(2000, 100))
    row = np.r_[7.0, np.zeros(99)][None]
    assert support(x, np.r_[1.0, np.full(99, 0.1)])(row, row[:, 0])[1].all()


def test_the_allowance_is_the_trend_that_may_be_wrong():
    x = np.random.default_rng(0).uniform(-1.73, 1.73, (1000, 1))
    variance, _ = support(x)(np.array([[11.73]]), np.array([11.73]))
    assert variance == pytest.approx(2 * 10**2, rel=0.05)  # The network's slope, and the target's own.


@pytest.mark.parametrize("copies", [1, 8])
def test_no_centre_or_limit_is_a_row(copies):
    rng = np.random.default_rng(0)
    x = rng.standard_t(2, (300, 4))
    fitted = support(x.repeat(copies, 0) + 1e-5 * rng.normal(size=(300 * copies, 4)))
    assert np.linalg.norm(fitted.centres[:, None] / fitted.metric - x, axis=2).min() > 0.02
    assert np.abs(fitted.limits[:, None] - x).min() > 1e-3
