"""Reading the model files of version 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.attributions import reference_rows
from widelimit.estimators.fitting import target_model
from widelimit.estimators.model import TableModel
from widelimit.estimators.model_file.contents import ModelFile
from widelimit.estimators.networks.committee import Committee, OutputMoments, Predictor
from widelimit.estimators.networks.encoding import Encoding
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.networks.link import Link
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.selection.retraining import fit_last_layer
from widelimit.estimators.training_rows import TrainingRows
from widelimit.estimators.uncertainty.copies import DistinctRows
from widelimit.estimators.uncertainty.held_out import Learnt
from widelimit.estimators.uncertainty.rows import Fold, Rows, Scaling
from widelimit.numerics.threads import single_blas_thread
from widelimit.runtime.arrays import Arrays, Floats, Indices
from widelimit.tables import stored
from widelimit.tables.column import STAND_INS
from widelimit.tables.schema import Schema

_FOLDS, _LINEAR_RANGE = 5, 5.0
# The rows of a target's `validation` in version 1.
_PREDICTION, _INIT_SGD_DATA = 0, [6, 7, 5]


def from_version_1(header: dict[str, Any], arrays: Arrays) -> ModelFile:
    """The same networks, with error bars worked out again from the rows and held-out results in the file."""
    training, metadata = _under("training", arrays), header["metadata"]
    x, y = training["x"], training["y"].reshape(len(training["x"]), -1)
    scaling, references = Scaling(training["scaling/centre"], training["scaling/scale"]), reference_rows(x)
    if isinstance(metadata, dict) and {"schema_version", "inputs", "line_steps"} <= metadata.keys():
        schema, source = stored.from_version_1(metadata)
    else:
        schema, source = _numeric_schema(header["feature_names"], scaling, references), None
    settings = header["settings"] if training["y"].ndim == 2 else [header["settings"]]
    weights, parts = _weights(_under("target0", arrays)), []
    copies = DistinctRows(training["first"], weights, training["given"], training["distinct"])
    values = np.zeros((len(x), len(schema.inputs)))  # Only the search for subjects and dates reads them.
    with single_blas_thread():
        for number, target in enumerate(y.T):
            own = _under(f"target{number}", arrays)
            units = Scaling(own["scaling/centre"], own["scaling/scale"])
            rows = Rows(x, units(target), weights, 0, schema.source, values, schema.inputs, copies.first)
            rows, learnt = _learnt(own, rows, units, settings[number])
            # It gets no bounds, which would move its predictions.
            parts.append(target_model(rows, target, units, None, learnt, references, copies, None, False))
    targets, held_out = zip(*parts, strict=True)
    model = TableModel(schema, scaling, targets, training["y"].ndim == 2, None, references, None)
    kept = TrainingRows(x, y, copies, held_out)
    return ModelFile(header["estimator"], header["parameters"], model, kept, source, metadata)


def values_of_inputs(schema: Schema, inputs: Floats) -> Floats:
    """Undo `schema.encode`. In Python, a command's model of version 1 took its encoded inputs."""
    values = []
    for place, column in enumerate(schema.inputs):
        own = inputs[:, schema.source == place]
        if column.kind == "category":
            values.append(np.where(own.any(axis=1), own.argmax(axis=1), np.nan))
        else:
            values.append(np.where(column.marks_gaps & (own[:, -1] == 1), np.nan, own[:, 0]))
    return np.column_stack(values)


def _under(folder: str, arrays: Arrays) -> Arrays:
    return {name[len(folder) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{folder}/")}


def _numeric_schema(names: list[str] | None, scaling: Scaling, references: Floats) -> Schema:
    schema = Schema.numeric(names or len(scaling.centre))
    levels = (np.arange(STAND_INS) + 0.5) / STAND_INS
    stand_ins = scaling.centre + scaling.scale * np.quantile(references, levels, axis=0)
    columns = zip(schema.inputs, stand_ins.T.tolist(), strict=True)
    return replace(schema, inputs=[replace(column, stand_ins=each) for column, each in columns])


def _weights(target: Arrays) -> Floats:
    """The user's own are stored for held-out rows. The others' are those of training, less for outliers."""
    weights = target["committee/counts"] / np.median(target["committee/counts"])
    weights[target["held"]] = target["calibration/weights"]
    return weights


def _learnt(target: Arrays, rows: Rows, units: Scaling, settings: dict[str, Any]) -> tuple[Rows, Learnt]:
    held, validation = target["held"], target["validation"]
    variances = validation[_INIT_SGD_DATA] / (units.scale or 1) ** 2
    moments = OutputMoments(units(validation[_PREDICTION]), variances, variances.sum(axis=0))
    # The folds were not stored. The error bars need only some folds, in which to test themselves.
    places = np.array_split(np.random.default_rng(0).permutation(len(held)), min(_FOLDS, len(held)))
    everything = np.arange(len(rows))
    rows = replace(rows, folds=tuple(Fold(np.setdiff1d(everything, held[at]), held[at]) for at in places))
    committee = _committee(_under("committee", target), rows, held, moments)
    each = tuple(OutputMoments(*(array[..., at] for array in moments)) for at in places)
    return rows, Learnt(committee, each, settings, lambda folds: ())


def _committee(arrays: Arrays, rows: Rows, held: Indices, moments: OutputMoments) -> Committee:
    """One with the same predictions, whose variances have the mean of the stored `moments` at `held` rows."""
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
    layer = fit_last_layer(Predictor(networks, link, None), rows, held, residuals)
    shape = Committee(networks, link, None, layer, np.ones((3, 1))).moments(rows.x[held]).variances
    shape[:2] *= len(thetas)  # The stored variances are those of one network.
    levels = moments.variances.sum(axis=1) / np.maximum(shape.sum(axis=1), 1e-30)
    return Committee(networks, link, None, layer, levels[:, None])
