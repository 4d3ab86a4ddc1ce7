"""The networks of a model file of version 1, as today's committee."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widelimit.estimators.networks.committee import Committee, OutputMoments, Predictor
from widelimit.estimators.networks.encoding import Encoding
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.networks.link import Link
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.selection.retraining import stored_layer
from widelimit.estimators.uncertainty.rows import Rows
from widelimit.runtime.arrays import Indices

_LINEAR_RANGE = 5.0


def committee_of(arrays: Mapping[str, Any], rows: Rows, held: Indices, moments: OutputMoments) -> Committee:
    """A committee with the same predictions, and with variances of the same mean.

    Args:
        arrays: Those under `target0/committee/` or the like, named from there on.
        rows: The file's training rows.
        held: Those of them that were held out.
        moments: What the file holds for these, in standardised units.
    """
    thetas, gain, mixing = arrays["thetas"], arrays["encoding/gain"], arrays["encoding/mixing"]
    weights = np.hstack(list(thetas))
    hidden = weights[1 : 1 + len(gain)] * gain[:, None]
    biases = weights[-1] - arrays["encoding/centre"] @ hidden
    hidden[: len(mixing)] = mixing @ hidden[: len(mixing)]
    networks = Networks(
        Encoding(_LINEAR_RANGE, *(arrays[f"encoding/ramps/{name}"] for name in ("source", "start", "slope"))),
        hidden.astype(np.float32),
        biases.astype(np.float32),
        weights[:1].T.copy(),
        np.zeros(1),
        str(arrays["activation"]),
        len(thetas),
    )
    link = Link(*(float(arrays[f"link/{name}"]) for name in ("offset", "factor", "rate", "top")))
    curvature = QuasiLikelihood(link.rate, link.top).curvature(networks(rows.x[held])[:, 0])
    residuals = (rows.y[held] - moments.prediction) / (link.factor or 1) / curvature
    layer = stored_layer(Predictor(networks, link, None), rows, held, residuals)
    shape = Committee(networks, link, None, layer, np.ones((3, 1))).moments(rows.x[held]).variances
    shape[:2] *= len(thetas)  # The stored variances are those of one network.
    levels = moments.variances.sum(axis=1) / np.maximum(shape.sum(axis=1), 1e-30)
    return Committee(networks, link, None, layer, levels[:, None])
