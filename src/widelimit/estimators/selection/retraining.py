"""How far a committee would move on retraining, measured on the networks that its fit has trained anyway."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.estimators.networks.committee import Committee, OutputMoments
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.networks.link import Link
from widelimit.estimators.networks.variances import LastLayer
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.uncertainty.classes import softmax
from widelimit.estimators.uncertainty.rows import Rows, effective_count, spaced, without_strays
from widelimit.runtime.arrays import Floats, Indices

_FEATURE_ROWS, _PROBE_ROWS = 2048, 512
_TINY = 1e-30
_MOST_ON_NEW_ROWS = 4.0
# A jackknife overstates. tests/estimators/selection/test_learn.py measures by how much, on fresh samples.
_JACKKNIFE_BIAS = 1.3
_MOST_OWN_SHARE = 0.8  # It does so most where rows are interpolated; no part of an error exceeds the whole.


@dataclass(frozen=True, eq=False)
class Runs:
    """Single networks that were trained alike.

    Attributes:
        members: On all rows. There are at least two.
        twin: The first fold's network again, from the same weights on other batches; `None` without batches.
        folds: One for each fold of the rows.
    """

    members: Sequence[Networks]
    twin: Networks | None
    folds: Sequence[Networks]


@dataclass(frozen=True, eq=False)
class Learnt:
    """What the error bars are built from.

    Attributes:
        committee: The predictor, trained on all rows.
        held: For each fold, the law at its held-out rows of one network that was trained alike without them.
        relevance: How far the prediction moves per standard deviation of each input.
        settings: What was chosen, for the user to read.
    """

    committee: Committee
    held: tuple[OutputMoments, ...]
    relevance: Floats
    settings: dict[str, Any]


def residuals_and_curvature(outputs: Floats, y: Floats, link: Link) -> tuple[Floats, Floats]:
    """The loss's residual, (rows, outputs), and its mean curvature in the outputs, (rows,)."""
    classes = outputs.shape[1]
    if classes == 1:
        loss = QuasiLikelihood(link.rate, link.top)
        return loss.residual(outputs, (y - link.offset) / (link.factor or 1.0)), loss.curvature(outputs[:, 0])
    chances = softmax(outputs)
    curvature = (chances * (1 - chances)).sum(axis=1) / (classes - 1) + _TINY
    return (y[:, None] == np.arange(classes)) - chances, curvature


def mean_leverage(network: Networks, link: Link, rows: Rows, held: Indices, residuals: Floats) -> float:
    """From the `residuals` of some of its rows when held out, as generalised cross-validation has it."""
    fitted = residuals_and_curvature(network(rows.x[held]), rows.y[held], link)[0]
    return max(1 - np.sqrt(np.sum(fitted**2) / (np.sum(residuals**2) + _TINY)), 3 / len(rows))


def last_layer(
    network: Networks, link: Link, rows: Rows, train: Indices, weights: Floats, leverage: float
) -> LastLayer:
    """That of a network trained on rows `train`, each of which has this mean `leverage` on its own fit."""
    some = train[spaced(len(train), _FEATURE_ROWS)]
    features = network.features(rows.x[some])
    shares = weights[some] * residuals_and_curvature(network.read_out(features), rows.y[some], link)[1]
    return LastLayer.fit(
        features[:, : network.width], shares / shares.sum(), leverage * effective_count(weights[train])
    )


def form_committee(
    rows: Rows, weights: Floats, link: Link, runs: Runs, members: int
) -> tuple[Committee, list[OutputMoments]]:
    """The committee of the first `members`, and each fold's law at the rows that it holds out.

    The last layer tells where the variances are large, and real networks set their levels: the members differ
    by their seeds alone, the twin by its batches alone, and the folds' networks are a jackknife.
    """
    everything = np.arange(len(rows))
    # Folds of new subjects or later rows measure more than a fresh sample's variance.
    random = [k for k, fold in enumerate(rows.folds) if fold.scheme == "random"] or range(len(rows.folds))
    picks = [rows.folds[k].held[spaced(len(rows.folds[k].held), _PROBE_ROWS)] for k in random]
    held = np.concatenate(picks)
    unseen = np.vstack([runs.folds[k](rows.x[pick]) for k, pick in zip(random, picks, strict=True)])
    residuals = residuals_and_curvature(unseen, rows.y[held], link)[0]
    leverage = mean_leverage(runs.members[0], link, rows, held, residuals)
    own = last_layer(runs.members[0], link, rows, everything, weights, leverage)

    probes = rows.x[spaced(len(rows), _PROBE_ROWS)]
    outputs = np.array([member(probes) for member in runs.members])
    mean = outputs.mean(axis=0)
    # An output's variance matters as far as it moves the prediction.
    emphasis = link.slope(mean) ** 2 + _TINY
    emphasis /= emphasis.sum(axis=0)
    seeds = (emphasis * outputs.var(axis=0, ddof=1)).sum(axis=0)
    layers = [
        last_layer(network, link, rows, fold.train, weights, leverage)
        for network, fold in zip(runs.folds, rows.folds, strict=True)
    ]
    batches, on_new_rows = np.zeros_like(seeds), 1.0
    if runs.twin is not None:
        pair, first = (runs.folds[0], runs.twin), rows.folds[0]
        batches = np.minimum((emphasis * _half_squared_gap(pair, probes)).sum(axis=0), 0.9 * seeds)
        # Seeds matter more on new rows than on those that pin the networks, by more than the last layer says.
        seen, new = (
            _half_squared_gap(pair, x).sum() / layers[0].shapes(pair[0].features(x))[0].sum()
            for x in (rows.x[part[spaced(len(part), _PROBE_ROWS)]] for part in (first.train, first.held))
        )
        on_new_rows = float(np.clip(new / (seen + _TINY), 1, _MOST_ON_NEW_ROWS))
    gaps = np.mean([(emphasis * (runs.folds[k](probes) - mean) ** 2).sum(axis=0) for k in random], axis=0)
    left_out = np.mean([len(rows) / len(rows.folds[k].train) - 1 for k in random])
    data = np.maximum(gaps - seeds * (1 + 1 / len(outputs)), 0.05 * gaps) / left_out / _JACKKNIFE_BIAS
    if not rows.classes:
        whole = np.average((rows.y[held] - link(unseen[:, 0])) ** 2, weights=weights[held])
        whole /= np.mean(link.slope(mean) ** 2) + _TINY
        data = np.clip(_MOST_OWN_SHARE * whole - seeds, 0.1 * np.minimum(data, whole), data)
    levels = np.array([on_new_rows * (seeds - batches), on_new_rows * batches, data]) / (
        own.shapes(runs.members[0].features(probes)) @ emphasis
    )

    moments = []
    for network, fold, layer in zip(runs.folds, rows.folds, layers, strict=True):
        fewer = np.array([[1], [1], [len(rows) / len(fold.train)]])
        moments.append(Committee(network, link, layer, levels * fewer).moments(rows.x[fold.held]))
    return Committee(Networks.joined(runs.members[:members]), link, own, levels), moments


def _half_squared_gap(pair: tuple[Networks, Networks], x: Floats) -> Floats:
    return (pair[0](x) - pair[1](x)) ** 2 / 2


def relevance(committee: Committee, x: Floats) -> Floats:
    """How far the prediction moves per standard deviation of each input, between random pairs of rows."""
    x = without_strays(x[np.random.default_rng(0).permutation(spaced(len(x), _PROBE_ROWS))])
    moves = committee.contributions(x, np.roll(x, 1, axis=0)).reshape(*x.shape, -1)
    return np.sqrt((moves**2).sum(axis=2).mean(axis=0) / np.maximum(2 * x.var(axis=0), 1e-12))
