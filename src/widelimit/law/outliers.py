"""Whether one run is broken: far further from the others than they are from each other."""

import warnings

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.special import fdtri, stdtrit

from widelimit.law.predictions import Predictions
from widelimit.runtime.arrays import Floats, evenly, ratio

_FALSE_ALARMS = 0.004  # For each of three tests.
# Fitted to real runs of many recipes. However many rows there are, a sound run's squared distance varies as
# if it had this many degrees of freedom: as it is, and with its own offset and scale taken off.
_WHOLE_FREEDOM, _SHAPE_FREEDOM = 9.0, 28.0
_USUAL_SCALE, _SCALE_FREEDOM = 0.1, 4  # The prior for the deviation of the log of a run's range of outputs.
_LEAST_DISTANCE = 0.008
_FEWEST_ROWS, _ROWS, _OUTPUTS = 10, 2048, 64


def _apart(squares: Floats, run: int) -> float:
    """Its mean squared distance to the other runs, over the largest such mean among those.

    Taking the largest means that a recipe with two usual outcomes has no broken run.
    """
    others = np.delete(np.delete(squares, run, axis=0), run, axis=1)
    return float(ratio(squares[run].sum() / len(others), others.sum(axis=1).max() / (len(others) - 1)))


def _furthest(squares: Floats, freedom: float) -> tuple[int, float] | None:
    """The run and its ratio of squared distances, if those single one out."""
    count, run = len(squares), int(squares.sum(axis=1).argmax())
    # A run's distance holds the others' noise too, so the ratio is about (1 + F)/2.
    limit = (1 + fdtri(freedom, freedom * min(count - 2, 4), 1 - _FALSE_ALARMS / min(count, 8))) / 2
    return (run, apart) if (apart := _apart(squares, run)) > limit else None


def _by_distance(points: Floats, freedom: float) -> dict[int, str]:
    """Of (runs, rows, outputs)."""
    # A few rows can carry most of a distance, which then has as few degrees of freedom.
    each = np.square(points - points.mean(axis=0)).sum(axis=2)
    carrying = min(np.median(ratio(each.sum(axis=1) ** 2, np.square(each).sum(axis=1))), each.shape[1] - 2)
    pairs = pdist(points.reshape(len(points), -1), "sqeuclidean")
    # Where a few modes carry the spread, as in a linear model, sound runs can agree closely by luck. So every
    # distance gets a share of the outputs' own range, unless the nearest runs are evenly spaced, which takes
    # many modes.
    nearest = np.sort(pairs)[: (len(points) - 1) * (len(points) - 2) // 2]
    uneven = 1 - ratio(nearest[0], nearest[-1]) if len(nearest) > 1 else 1
    extent = np.median(np.square(points - points.mean(axis=1, keepdims=True)).sum(axis=(1, 2)))
    squares = squareform(pairs + _LEAST_DISTANCE * uneven * extent)
    found = _furthest(squares, max(1 / (1 / freedom + 1 / max(3 * carrying, 1)), 1))
    words = "lies {:.1f} times as far from the other runs as they do from each other"
    return {found[0]: words.format(found[1] ** 0.5)} if found else {}


def _by_range(ranges: Floats, rows: int) -> dict[int, str]:
    """A run that has hardly learnt gives much the same output at every row."""
    logs = np.log(ranges + 1e-300)
    run = int(np.abs(logs - np.median(logs)).argmax())
    others = np.delete(logs, run)
    gap, freedom = logs[run] - others.mean(), _SCALE_FREEDOM + len(others) - 1
    variance = (_SCALE_FREEDOM * (_USUAL_SCALE**2 + 1 / rows) + len(others) * others.var()) / freedom
    limit = stdtrit(freedom, 1 - _FALSE_ALARMS / (2 * len(logs))) * np.sqrt(variance * (1 + 1 / len(others)))
    words = f"has outputs that vary over the rows {np.exp(gap):.2g} times as much as the other runs' do"
    return {run: words} if abs(gap) > max(limit, 2 * np.ptp(others)) else {}


def outlying_runs(runs: Predictions) -> dict[int, str]:
    """At most one of three or more runs, by its number, with the evidence in words."""
    count, rows, outputs = runs.values.shape
    if count < 3 or rows < _FEWEST_ROWS:
        return {}
    classifies = runs.kind.classes is not None
    # One output is a mode of its own, which all rows share.
    share = 1 / (1 + 1.5 / max(outputs - classifies, 1))
    if runs.form == "labels":
        differing = squareform(pdist(runs.votes, "hamming") * rows + 1)
        found = _furthest(
            differing, 1 / (1 / (share * _SHAPE_FREEDOM) + 0.5 / np.median(differing.max(axis=1)))
        )
        words = "disagrees with the other runs on {:.1f} times as many rows as they do with each other"
        return {found[0]: words.format(found[1])} if found else {}
    values = runs.values[:, evenly(rows, _ROWS)[:, None], evenly(outputs, _OUTPUTS)].astype(np.float64)
    if not classifies:
        values = ratio(values, np.median(values.std(axis=1), axis=0) + 1e-3 * values.std(axis=(0, 1)))
    centred = values - values.mean(axis=1, keepdims=True)
    ranges = np.sqrt(np.square(centred).sum(axis=(1, 2)))
    return (
        _by_distance(values, share * _WHOLE_FREEDOM)
        or _by_distance(ratio(centred, ranges[:, None, None]), share * _SHAPE_FREEDOM)
        or _by_range(ranges, rows)
    )


def counted_runs(outlying: dict[int, str], count: int) -> list[int]:
    """Three runs cannot show that an outcome is rare, so an outlying one is left out only from four on."""
    return [run for run in range(count) if run not in outlying or count == 3]


def described(name: str, why: str, count: int) -> str:
    """What is said of an outlying run among so many."""
    kept = "It still counts, since three runs cannot show that it is rare; drop it, or train another."
    return f"{name} looks broken: it {why}. {kept if count == 3 else 'It is left out.'}"


def announce(outlying: dict[int, str], count: int) -> str:
    """Warn of an outlying run, and return the words for the law's reason."""
    said = [described(f"Run {run}", why, count) for run, why in outlying.items()]
    for words in said:
        warnings.warn(words, stacklevel=4)
    return "".join(f" {words}" for words in said)
