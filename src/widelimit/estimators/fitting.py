"""From the rows given to `fit` to a model: deal folds, learn networks, calibrate their error bars."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.estimators.attributions import importances, reference_rows
from widelimit.estimators.model import Law, TableModel, TargetModel, account
from widelimit.estimators.model_file.contents import MEMBERS, STEPS, WIDTH, ModelFile
from widelimit.estimators.scores import VALIDATION_LEVEL, gains, score
from widelimit.estimators.training_rows import GivenRows, HeldOutResults, TrainingRows
from widelimit.estimators.uncertainty.bounds import Bounds, Stated
from widelimit.estimators.uncertainty.calibrate import fit_error_bars
from widelimit.estimators.uncertainty.calibrate_classes import fit_class_bars
from widelimit.estimators.uncertainty.copies import DistinctRows
from widelimit.estimators.uncertainty.dependence import gather_evidence
from widelimit.estimators.uncertainty.folds import with_folds
from widelimit.estimators.uncertainty.held_out import Learnt
from widelimit.estimators.uncertainty.rows import Rows, Scaling, Scheme
from widelimit.numerics.threads import single_blas_thread
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

_BYTES_PER_ENTRY = 80  # From the peak of `benchmarks/peers.py --rows 1000000`.
_PROGRESS_STEPS = 100


def fit_model(
    given: GivenRows,
    estimator: str,
    parameters: dict[str, Any],
    rng: np.random.RandomState,
    executor: Executor | None = None,
) -> ModelFile:
    """Fit each target on its own, as this `estimator` does. Absent `parameters` take their defaults."""
    from widelimit.estimators.selection.training import Workers  # It imports JAX.

    classes, schema, bounds = given.classes, given.schema, parameters.get("bounds", "auto")
    learn = _learner(estimator, parameters, int(rng.randint(2**31 - 1)))
    detect, copies = parameters.get("detect", True), given.distinct
    require_memory(_BYTES_PER_ENTRY * len(given.y) * schema.width, "Fitting", "use fewer rows or columns")
    first, weights = copies.first, copies.weights
    values, y = given.values[first], given.y[first]
    groups, times = (None if each is None else each[first] for each in (given.groups, given.times))
    scaling = Scaling.fit(schema.encode(values), weights, inputs=True)
    x, count = given.standardised(schema, scaling), 0 if classes is None else len(classes)
    parts = []
    with (
        single_blas_thread(),
        progress_bar("Fitting", _PROGRESS_STEPS * y.shape[1], show=parameters.get("progress", False)) as bar,
    ):
        references = reference_rows(x)
        for target in y.T:
            units = None if count else Scaling.fit(target, weights, inputs=False)
            scaled = target.astype(np.intp) if units is None else units(target)
            if units is not None:  # Refuse a target beyond the bounds before training starts.
                Bounds.fit(scaled, units, bounds)
            rows = Rows(x, scaled, weights, count, schema.source, values, schema.inputs, first, groups, times)
            workers = Workers(bar, executor, parameters.get("n_jobs"), ticks=_PROGRESS_STEPS)
            learnt = learn(rows := with_folds(rows), workers)
            parts.append(
                target_model(rows, target, units, classes, learnt, references, copies, bounds, detect)
            )
            workers.spend(1.0)
    targets, held_out = zip(*parts, strict=True)
    fitted = TableModel(schema, scaling, targets, given.target_axis, classes, references, given.digest)
    return ModelFile(estimator, parameters, fitted, TrainingRows(x, y, given.distinct, held_out))


def _learner(estimator: str, parameters: dict[str, Any], seed: int) -> Callable[..., Learnt]:
    """Only the one that is wanted is imported, since each takes long."""
    width = parameters.get("width", WIDTH)
    if estimator == "AdaptiveKernelRegressor":
        from widelimit.estimators.selection.adaptive import learn_kernel

        return partial(learn_kernel, width=width, steps=parameters.get("steps", STEPS), seed=seed)
    from widelimit.estimators.selection.learn import learn

    return partial(learn, width=width, members=parameters.get("members", MEMBERS), seed=seed)


def target_model(
    rows: Rows,
    target: Floats,
    units: Scaling | None,
    classes: NDArray[Any] | None,
    learnt: Learnt,
    references: Floats,
    copies: DistinctRows,
    bounds: Stated,
    detect: bool,
) -> tuple[TargetModel, HeldOutResults]:
    """One target's model, and its results on held-out rows. `target` is in its own units."""
    evidence, committee = gather_evidence(rows, learnt, detect), learnt.committee
    laws: Mapping[Scheme, Law]
    bars, laws, odd = (
        fit_class_bars(rows, committee, evidence)
        if units is None
        else fit_error_bars(rows, committee, evidence, units, bounds)
    )
    accounts, scores, heavy = [], dict[str, Any](), np.flatnonzero(rows.weights > 2 * rows.capped)
    for scheme, answers in evidence.answers.items():
        truth, held = (
            target[answers.row] if classes is None else classes[answers.y],
            answers.row[answers.once],
        )
        each = account(laws[scheme], classes, VALIDATION_LEVEL, truth=truth)
        columns = {name: column[answers.once] for name, column in each.items()}
        accounts.append(HeldOutResults(held, columns, odd, heavy))
        scores[scheme] = score(pd.DataFrame(columns), rows.weights[held], VALIDATION_LEVEL)
        scores[scheme]["rows"] = int(np.isin(copies.distinct, held).sum())
    shares = importances(committee, rows.x, rows.weights, references, rows.source)
    model = TargetModel(units, committee, bars, np.empty(0), shares, learnt.settings, scores)
    if classes is None:
        seen = rows.sample[:: len(rows.sample) // 1024 + 1]
        errors = model.mean(rows.x[seen].astype(np.float64), rows.values[seen]) - target[seen]
        rmse = float(np.sqrt(np.average(errors**2, weights=rows.weights[seen])))
        next(iter(scores.values())).update(gains(scores["random"], rmse))
    baseline = np.asarray(model.mean(references, rows.values[: len(references)]).mean(axis=0))
    return replace(model, baseline=baseline), accounts[0]
