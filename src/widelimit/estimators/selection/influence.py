"""The training rows that move a prediction most."""

from collections.abc import Callable

import numpy as np

from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.networks.layers import ACTIVATIONS
from widelimit.estimators.networks.variances import LastLayer
from widelimit.estimators.selection.recipe import huber_limit
from widelimit.estimators.selection.retraining import residuals_and_curvature
from widelimit.estimators.uncertainty.rows import capped_weights
from widelimit.runtime.arrays import Floats, Indices, chunks, evenly

_FEATURE_ROWS, _MOST_NEURONS = 8192, 384
_STRIDE = 0.05
_ROWS_AT_ONCE, _QUERIES_AT_ONCE = 4096, 1024
_MOST_LEVERAGE = 0.9


def _tangent_features(committee: Committee, x: Floats) -> Callable[[Floats], Floats]:
    """Each neuron's activation, its response to one random change in its ramps' weights, and the linear part.

    The random changes stand in for the gradient in all those weights, and are as large as the weights.
    """
    networks, inputs, kept = committee.networks, x.shape[1], slice(_MOST_NEURONS)
    linear = np.flatnonzero([] if committee.slopes is None else committee.slopes)
    activation, amplitudes = ACTIVATIONS[networks.activation], np.linalg.norm(networks.amplitudes, axis=1)
    source, ramps = networks.encoding.source, networks.hidden[inputs:, kept]
    sizes = np.bincount(source, (ramps**2).mean(axis=1))[source] / np.bincount(source)[source]
    changes = np.random.default_rng(0).normal(size=ramps.shape) * np.sqrt(sizes)[:, None]
    changes *= amplitudes[kept] / (np.sqrt(np.mean(amplitudes**2)) or 1)
    centre = networks.encoding(x)[:, inputs:].mean(axis=0)

    def features(x: Floats) -> Floats:
        columns = networks.encoding(x)
        z = networks.preactivations(columns)[:, kept]
        slopes = (activation(z + _STRIDE) - activation(z - _STRIDE)) / (2 * _STRIDE)
        return np.hstack([activation(z), slopes * ((columns[:, inputs:] - centre) @ changes), x[:, linear]])

    return features


def influential(
    committee: Committee, x: Floats, rows_x: Floats, rows_y: Floats, weights: Floats, count: int
) -> tuple[Indices, Floats]:
    """The `count` training rows whose presence moves each prediction most, strongest first.

    It leaves each row out of a ridge regression with the networks' tangent features and degrees of freedom.

    Args:
        committee: The predictor.
        x: Standardised queries.
        rows_x: The standardised inputs that it was trained on.
        rows_y: Their standardised targets, or class numbers.
        weights: Their weights.
        count: At most the number of rows.

    Returns:
        The rows' numbers and their effects, each (queries, count). An effect is the prediction minus what it
        would be without that row; with classes, that of the likeliest class's probability.
    """
    networks, link, weights = committee.networks, committee.link, capped_weights(weights, rows_y)
    residuals, curvature = residuals_and_curvature(committee, rows_x, rows_y)
    if residuals.shape[1] == 1:
        residuals = residuals.clip(-(limit := huber_limit(residuals[:, 0], weights)), limit)
    total = weights @ curvature
    shares, pulls = weights * curvature / total, residuals * (weights / total)[:, None]

    some = evenly(len(rows_x), _FEATURE_ROWS)
    features = _tangent_features(committee, rows_x[some])
    layer = LastLayer.fit(
        features(rows_x[some]), shares[some] / shares[some].sum(), committee.last_layer.freedom
    )
    outputs = networks(x)
    if outputs.shape[1] == 1:
        gradients = link.slope(outputs)
    else:
        likeliest = outputs.argmax(axis=1)
        gradients = residuals_and_curvature(committee, x, likeliest)[0]
        gradients *= 1 - gradients[np.arange(len(x)), likeliest, None]

    numbers, effects = np.zeros((len(x), count), np.intp), np.full((len(x), count), np.nan)
    for rows in chunks(len(rows_x), _ROWS_AT_ONCE):
        theirs = layer.coordinates(features(rows_x[rows]))
        leverage = np.minimum(shares[rows] * (theirs**2).sum(axis=1), _MOST_LEVERAGE)
        for part in chunks(len(x), _QUERIES_AT_ONCE):
            hat = layer.coordinates(features(x[part])) @ theirs.T
            found = np.hstack([effects[part], hat * (gradients[part] @ pulls[rows].T) / (1 - leverage)])
            places = np.hstack([numbers[part], np.broadcast_to(np.arange(rows.start, rows.stop), hat.shape)])
            top = np.argpartition(-np.abs(found), count - 1, axis=1)[:, :count]  # NaN goes last.
            numbers[part], effects[part] = (np.take_along_axis(each, top, axis=1) for each in (places, found))
    order = np.argsort(-np.abs(effects), axis=1)
    return np.take_along_axis(numbers, order, axis=1), np.take_along_axis(effects, order, axis=1)
