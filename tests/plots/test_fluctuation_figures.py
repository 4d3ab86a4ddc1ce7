"""What the figures draw. Laws are made up, so that every number is known."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import widelimit as wl
from widelimit.numerics.moments import Moments

PROBLEM = replace(wl.paper_problem(width=200), training=wl.SGD(0.1, 50, 20))
X, TIMES = np.array([0.5, -1.0, 0.0]), np.array([4.0, 0.0, 2.0, 1.0])


def made_up(variance, problem=PROBLEM, of_outputs=True):
    details = SimpleNamespace(init_variance=lambda: variance / 4, of_outputs=of_outputs)
    return wl.Law(problem, 1 + 0 * variance, variance, 0.1 + 0 * variance, 0 * variance, "runs", details)


def curves(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def test_the_variance_is_drawn_in_order_of_x_beside_real_runs():
    law = made_up(np.array([3.0, 1.0, 2.0]))
    moments = Moments.of(np.random.default_rng(0).normal(size=(50, 3)))
    runs = SimpleNamespace(members=50, mean=moments.mean, variance=moments.variance, error=moments.error)
    figure = wl.plot_variance(
        X, law, limit=made_up(2 * law.variance), runs=runs, grids=[law, 3 * law.variance]
    )
    total, parts = map(curves, figure.axes)
    np.testing.assert_array_equal(
        total["solve (runs), ± 2 standard errors"], [[-1, 200], [0, 400], [0.5, 600]]
    )
    np.testing.assert_array_equal(total["infinite-width limit"][:, 1], [400, 800, 1200])
    np.testing.assert_array_equal(parts["initial weights"][:, 1], [50, 100, 150])
    np.testing.assert_array_equal(parts["batch order"][:, 1], [150, 300, 450])
    real = total["50 trained networks, ± 2 standard errors"][:, 1]
    np.testing.assert_allclose(real, 200 * runs.variance[[1, 2, 0]])
    top = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((200 * runs.variance * (1 + 2 * runs.error)).max())
    assert figure.axes[0].collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(600 * 1.2)
    np.testing.assert_array_equal(figure.axes[0].containers[0][0].get_ydata(), 400 * law.variance)
    with pytest.raises(ValueError, match="3 queries of law"):
        wl.plot_variance(X, law, limit=made_up(np.ones(4)))


def test_history_of_one_input_has_a_map_and_survives_a_variance_of_zero():
    std = np.outer(TIMES, 2 + X)
    samples = 1 + std * np.random.default_rng(0).normal(size=(40, 4, 3))
    figure = wl.plot_history(X, TIMES, made_up(std**2), runs=samples)
    mesh, lines = figure.axes[0].collections[0], figure.axes[1]
    np.testing.assert_allclose(mesh.get_array()[:, 1:], np.outer([1, 2, 2.5], [1, 2, 4]))
    assert "standard deviation" in mesh.colorbar.ax.get_ylabel()
    np.testing.assert_allclose(curves(lines)["x = 0.5"], [[0, 0], [1, 2.5], [2, 5], [4, 10]])
    circles = lines.containers[0][0].get_ydata().astype(float)
    np.testing.assert_allclose(circles, samples[:, [1, 3, 2, 0], 0].std(axis=0, ddof=1))
    assert "real runs" in lines.get_legend().get_title().get_text()
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("times", "scale"),
    [(np.linspace(0.1, 5, 6), "linear"), (np.geomspace(0.01, 5, 6), "log"), ([0, 0.01, 0.1, 1, 5], "symlog")],
)
def test_the_axis_of_time_suits_the_times(times, scale):
    figure = wl.plot_history(X, times, made_up(np.ones((len(times), 3))))
    assert [axes.get_xscale() for axes in figure.axes[:2]] == [scale, scale]


def test_history_of_many_inputs_several_outputs_and_test_functions():
    rows = np.random.default_rng(0).normal(size=(9, 30))
    problem = wl.Problem(wl.MLP((8,)), wl.Table(rows, rows[:, :2]), wl.Adam(0.01, 2, 4))
    variance = np.random.default_rng(1).uniform(1, 2, (4, 9, 2))
    law = made_up(variance, problem)
    [axes] = wl.plot_history(rows, TIMES, law, runs=made_up(4 * variance, problem), output=1).axes
    np.testing.assert_allclose(curves(axes)["query 8"][:, 1] ** 2, variance[[1, 3, 2, 0], 8, 1])
    np.testing.assert_allclose(
        axes.containers[-1][0].get_ydata().astype(float), 2 * curves(axes)["query 8"][:, 1]
    )
    for one in (variance[:, :1, 0], variance[:, 0, 0]):
        [axes] = wl.plot_history(lambda theta: theta[0], TIMES, made_up(one, problem, False)).axes
        np.testing.assert_allclose(curves(axes)["function 0"][:, 1] ** 2, variance[[1, 3, 2, 0], 0, 0])
    with pytest.raises(ValueError, match="times="):
        wl.plot_history(rows[:4], TIMES, made_up(variance[:, 0], problem))


def test_particles_have_named_axes_explained_colours_and_a_real_network():
    flow, network = wl.flow(PROBLEM), wl.TrainedNetwork([[0.1, 0.2], [0.3, 0.4]], PROBLEM.network.neuron)
    first, last, bar = wl.plot_particles(flow, [0, 5], networks=[network] * 2).axes
    np.testing.assert_array_equal(first.collections[0].get_offsets(), flow.network(0).weights)
    np.testing.assert_array_equal(first.collections[0].get_array(), last.collections[0].get_offsets()[:, 1])
    np.testing.assert_array_equal(curves(last)["a real network"], network.weights)
    assert (last.get_xlabel(), first.get_ylabel(), bar.get_ylabel()) == (
        "weight w",
        "bias b",
        "bias b at the end",
    )


def test_the_backward_figure_has_the_first_parameter_across():
    solution = SimpleNamespace(problem=PROBLEM, at=lambda time, at: np.array([0 * at[:, 0], time * at[:, 0]]))
    axes = wl.plot_backward(solution, [2.0], [[-1, 3], [0, 1]], query=1).axes[0]
    np.testing.assert_allclose(axes.collections[0].get_array()[5, [0, -1]], [-2, 6])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("weight w", "bias b")


def test_quantiles_lie_on_the_diagonal_only_when_the_law_is_right():
    samples = 1 + np.random.default_rng(0).normal(size=(4000, 3)) * [2, 3, 0]
    right, narrow, _ = wl.plot_quantiles(samples, made_up(np.array([4.0, 4.0, 0.0]))).axes[0].lines
    slopes = [np.polyfit(*line.get_xydata().T, 1)[0] for line in (right, narrow)]
    assert slopes == pytest.approx([1, 1.5], rel=0.04)
    assert right.get_color() != narrow.get_color()
