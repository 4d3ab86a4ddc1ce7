"""How far a committee would move on retraining, measured on the networks that its fit has trained anyway."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.estimators.networks.committee import Committee, OutputMoments, Predictor
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.networks.variances import LastLayer
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.uncertainty.classes import softmax, softmax_gains
from widelimit.estimators.uncertainty.rows import Fold, Rows, effective_count
from widelimit.runtime.arrays import Floats, Indices, evenly

_FEATURE_ROWS, _PROBE_ROWS = 1024, 256
_TINY = 1e-30
# A jackknife overstates. tests/estimators/selection/test_learn.py measures by how much, on fresh samples.
_JACKKNIFE_BIAS = 1.3


class Runs(NamedTuple):
    """Single networks that were trained alike.

    Attributes:
        members: On all rows. There are at least two.
        repeats: Two members on other batches, and the first fold's network from another seed; or none.
        folds: One for each fold of the rows.
    """

    members: Sequence[Predictor]
    repeats: Sequence[Predictor]
    folds: Sequence[Predictor]


def residuals_and_curvature(predictor: Predictor, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The loss's residual in the networks' outputs, (rows, outputs), and its mean curvature, (rows,)."""
    outputs, link = predictor.networks(x), predictor.link
    if (classes := outputs.shape[1]) == 1:
        loss, y = QuasiLikelihood(link.rate, link.top), y - predictor.linear(x)[:, 0]
        return loss.residual(outputs, (y - link.offset) / (link.factor or 1.0)), loss.curvature(outputs[:, 0])
    chances = softmax(outputs)
    curvature = (chances * (1 - chances)).sum(axis=1) / (classes - 1) + _TINY
    return (y[:, None] == np.arange(classes)) - chances, curvature


def _last_layer(predictor: Predictor, x: Floats, weights: Floats, freedom: float) -> LastLayer:
    """That of the first network, for training rows `x`."""
    some = evenly(len(x), _FEATURE_ROWS)
    shares = weights[some] * residuals_and_curvature(predictor, x[some], some)[1]
    features = predictor.networks.features(x[some])[:, : predictor.networks.width]
    return LastLayer.fit(features, shares / shares.sum(), freedom)


def fit_last_layer(predictor: Predictor, rows: Rows, held: Indices, residuals: Floats) -> LastLayer:
    """The one that a model keeps. `residuals` at `held` rows give its degrees of freedom, as in GCV."""
    fitted = residuals_and_curvature(predictor, rows.x[held], rows.y[held])[0]
    leverage = max(1 - np.sqrt(np.sum(fitted**2) / (np.sum(residuals**2) + _TINY)), 3 / len(rows))
    freedom = leverage * effective_count(rows.capped)
    return _last_layer(predictor, rows.blurred, rows.capped[rows.sample], freedom)


def _of_fold(rows: Rows, predictor: Predictor, fold: Fold, freedom: float, levels: Floats) -> Committee:
    some, share = fold.train[evenly(len(fold.train), _FEATURE_ROWS)], len(fold.train) / len(rows)
    layer = _last_layer(predictor, rows.x[some], rows.capped[some], freedom * share)
    levels = levels / [[1], [1], [share]]  # The data variance is larger on fewer rows.
    return Committee(predictor.networks, predictor.link, predictor.slopes, layer, levels)


def fold_moments(rows: Rows, committee: Committee, predictor: Predictor, fold: Fold) -> OutputMoments:
    """What a fold's network says of the rows that it holds out, with the variances of a whole committee."""
    alone = _of_fold(rows, predictor, fold, committee.last_layer.freedom, committee.levels)
    moments = alone.moments(rows.x[fold.held])
    return moments._replace(variances=(moments.variances.T * committee.shares).T)


def form_committee(rows: Rows, weights: Floats, runs: Runs, members: int) -> Committee:
    """The committee of the first `members`.

    The last layer tells where the variances are large, and real networks set their levels: the members differ
    by their seeds alone, their repeats by their batches alone, and the folds' networks are a jackknife.
    """
    # Folds of new subjects or later rows measure more than a fresh sample's variance.
    pairs = [*zip(runs.folds, rows.folds, strict=True)]
    pairs = [pair for pair in pairs if pair[1].scheme == "random"] or pairs
    picks = [(run, fold.held[evenly(len(fold.held), _PROBE_ROWS)]) for run, fold in pairs]
    held, first = np.concatenate([at for _, at in picks]), runs.members[0]
    residuals = np.vstack([residuals_and_curvature(run, rows.x[at], rows.y[at])[0] for run, at in picks])
    layer, ones = fit_last_layer(first, rows, held, residuals), np.ones((3, 1))

    def said(run: Predictor, x: Floats) -> Floats:
        """Probabilities, since a logit's variance matters only as far as it moves them; or the prediction."""
        return softmax(run.outputs(x)) if rows.classes else run.outputs(x)

    def gap(run: Predictor, others: Floats, x: Floats) -> float:
        return float(((said(run, x) - others) ** 2).sum(axis=1).mean())

    def shapes(committee: Committee, x: Floats) -> Floats:
        """The mean init, sgd and data variances of what it says."""
        gains = softmax_gains(said(committee, x)) if rows.classes else 1
        return (committee.moments(x).variances * gains).reshape(3, -1).sum(axis=1) / len(x) + _TINY

    probes, count = rows.x[evenly(len(rows), _PROBE_ROWS)], len(runs.members)
    mean = np.mean([said(member, probes) for member in runs.members], axis=0)
    seeds, batches, on_new_rows = sum(gap(it, mean, probes) for it in runs.members) / (count - 1), 0.0, 1.0
    if runs.repeats:
        (*others, again), fold = runs.repeats, rows.folds[0]
        moves = [gap(runs.members[at], said(other, probes), probes) for at, other in enumerate(others)]
        batches = min(float(np.mean(moves)) / 2, 0.9 * seeds)
        # Seeds matter more on new rows than on training rows. The fold's network shows by how much.
        once = _of_fold(rows, runs.folds[0], fold, layer.freedom, ones)
        parts = (rows.x[part[evenly(len(part), _PROBE_ROWS)]] for part in (fold.train, fold.held))
        seen, new = (gap(once, said(again, x), x) / shapes(once, x)[0] for x in parts)
        on_new_rows = float(np.clip(new / (seen + _TINY), 1, 4))
    gaps = np.mean([gap(run, mean, probes) for run, _ in pairs])
    left_out = np.mean([len(rows) / len(fold.train) - 1 for _, fold in pairs])
    data = max(gaps - seeds * (1 + 1 / count), 0.05 * gaps) / left_out / _JACKKNIFE_BIAS
    if not rows.classes:  # A jackknife can far overstate, so hold the parts below the held-out error.
        errors = rows.y[held] - np.concatenate([run.predict(rows.x[at]) for run, at in picks])
        whole = np.average(errors**2, weights=weights[held])
        data = np.clip(0.8 * whole - seeds, 0.1 * min(data, whole), data)
    levels = np.array([on_new_rows * (seeds - batches), on_new_rows * batches, data])
    levels /= shapes(Committee(first.networks, first.link, first.slopes, layer, ones), probes)
    networks = Networks.joined([member.networks for member in runs.members[:members]])
    return Committee(networks, first.link, first.slopes, layer, levels[:, None])
