"""Sharing out a prediction's distance from a baseline among the user's own columns.

The networks give integrated gradients in closed form, from a reference row to the row in question. These
are averaged over reference rows that stand for the training table, and yet hold no row of it.
"""

import numpy as np

from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.uncertainty.classes import softmax
from widelimit.estimators.uncertainty.rows import without_strays
from widelimit.runtime.arrays import Floats, Indices, chunks, evenly
from widelimit.tables.summaries import SEVERAL, blurred

_MOST_REFERENCES = 32
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 2048, 2**19
# By chance, the spread of 32 rows along an axis can be this many times the table's.
_CHANCE_SPREAD = 1.5
_PAIRS_AT_ONCE, _ENTRIES_AT_ONCE = 1024, 2**21
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


def reference_rows(x: Floats) -> Floats:
    """A few made-up rows in which each input is spread as in `x`, and the inputs go together as there.

    Every value is a mean over several rows, and each input takes its mean over other rows.
    """
    most = min(_SAMPLE_ROWS, max(_SAMPLE_ENTRIES // x.shape[1], _MOST_REFERENCES * SEVERAL))
    sample = blurred(without_strays(x[np.random.default_rng(0).permutation(len(x))[:most]]))
    count = int(np.clip(len(sample) // SEVERAL, 1, _MOST_REFERENCES))

    def slice_means(values: Floats) -> Floats:
        return np.array([part.mean(axis=0) for part in np.array_split(values, count)])

    # Means of random groups have the inputs' correlations, and means of sorted slices their distributions.
    ranks = slice_means(sample).argsort(axis=0, kind="stable").argsort(axis=0)
    references = np.take_along_axis(slice_means(np.sort(sample, axis=0)), ranks, axis=0)
    # That can break near collinearity, so shrink the directions in which the table hardly varies.
    centre = sample.mean(axis=0)
    _, lengths, axes = np.linalg.svd(sample - centre, full_matrices=False)
    along = (references - centre) @ axes.T
    allowed = _CHANCE_SPREAD * lengths / np.sqrt(len(sample))
    return centre + (along * np.minimum(1, allowed / (along.std(axis=0) + 1e-300))) @ axes


def contributions(committee: Committee, x: Floats, references: Floats, source: Indices) -> Floats:
    """Each column's part in the committee's prediction, or its probabilities, as (rows, columns, outputs).

    `source` is the column behind each input, in rising order.
    """
    count, starts = len(references), np.flatnonzero(np.diff(source, prepend=-1))
    origins = committee.predict(references).reshape(count, -1)
    shares = np.empty((len(x), len(starts), origins.shape[1]))
    pairs = min(_PAIRS_AT_ONCE, _ENTRIES_AT_ONCE // (x.shape[1] * origins.shape[1]))
    for part in chunks(len(x), max(pairs // count, 1)):
        rows = len(x[part])
        each = committee.contributions(x[part].repeat(count, axis=0), np.tile(references, (rows, 1)))
        each = np.add.reduceat(each.reshape(rows * count, x.shape[1], -1), starts, axis=1)
        if origins.shape[1] > 1:
            ends = committee.predict(x[part]).repeat(count, axis=0)
            each = _through_softmax(each, np.tile(origins, (rows, 1)), ends)
        shares[part] = each.reshape(rows, count, *each.shape[1:]).mean(axis=1)
    return shares


def summing_to(distances: Floats, shares: Floats) -> Floats:
    """`shares`, (rows, columns, outputs), with what they miss of `distances` dealt out by their sizes.

    Bounds and calibration move a prediction a little after the networks have made it.
    """
    sizes, missed = np.abs(shares) + np.finfo(float).tiny, distances.reshape(len(shares), -1) - shares.sum(1)
    return shares + missed[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))


def importances(
    committee: Committee, x: Floats, weights: Floats, references: Floats, source: Indices
) -> Floats:
    """Each column's share of the mean absolute attribution; all 0 if the prediction never changes.

    A few reference rows do, once the attributions are centred on the rows' mean.
    """
    some = evenly(len(x), 128)
    shares = contributions(committee, x[some].astype(np.float64), references[:4], source)
    sizes = weights[some] @ np.abs(shares - np.average(shares, 0, weights[some])).sum(axis=2)
    return sizes / (sizes.sum() or 1.0)


def _through_softmax(contributions: Floats, start: Floats, end: Floats) -> Floats:
    """Contributions to a change of logits, (rows, columns, classes), as those to the probabilities'."""
    path = start[:, None] + (1 + _NODES[:, None]) / 2 * (end - start)[:, None]
    chances = softmax(path)
    weighted = chances * _NODE_WEIGHTS[:, None] / 2
    return contributions * weighted.sum(axis=1)[:, None] - contributions @ chances.mT @ weighted
