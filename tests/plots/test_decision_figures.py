import io

import numpy as np
import pandas as pd
import pytest

import widelimit as wl

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=200)
RUNS = 5 * np.eye(3)[Y] + RNG.normal(size=(200, 3)) + 0.2 * RNG.normal(size=(6, 200, 3))


def test_a_comparison_shows_every_score_and_both_intervals():
    result = wl.compare(RUNS[:4], RUNS[4:], Y, metric="log_loss", outputs="logits")
    scores, difference = wl.plot_comparison(result).axes
    assert [it.get_xdata().tolist() for it in scores.lines] == [list(result.a.scores), list(result.b.scores)]
    drawn = [tuple(it.get_segments()[0][:, 0]) for it in difference.collections]
    assert drawn == [result.interval, result.interval_over_rows]


def test_an_unknown_interval_is_not_drawn():
    figure = wl.plot_comparison(wl.compare(RUNS[0], RUNS[1], Y, metric="log_loss", outputs="logits"))
    assert [it.get_text() for it in figure.axes[1].texts] == ["unknown"] * 2
    assert not any(it.get_segments() for it in figure.axes[1].collections)


def test_changes_are_counted_by_their_labels_which_stay_text():
    names = np.array([r"$\a$", "b", "c"])
    new = RUNS[5].copy()
    new[np.flatnonzero(Y == 0)[:7]] = [0, 20, 0]
    law = wl.stability([pd.DataFrame(run, columns=names) for run in RUNS[:5]], outputs="logits")
    changes = wl.changes(law, new, names[Y])
    figure = wl.plot_changes(changes)
    figure.savefig(io.BytesIO(), format="svg")
    sizes, rows = figure.axes
    assert [bar.get_height() for bar in sizes.patches] == [changes.expected, changes.seen]
    assert (rows.get_yticklabels()[0].get_text(), rows.patches[0].get_width()) == (r"$\a$ → b", 7)
    assert [it.get_text() for it in figure.legends[0].texts] == ["7 broken"]


def test_values_that_changed_stand_out():
    new = RUNS[5] + 9 * (np.arange(600).reshape(200, 3) == 4)
    changes = wl.changes(wl.stability(RUNS[:5], outputs="values"), new)
    every, listed = wl.plot_changes(changes).axes[1].lines[:2]
    assert len(every.get_xdata()) == 200
    assert listed.get_ydata() == pytest.approx([9], abs=0.7)
