"""From the rows given to `fit` to a model: deal folds, learn networks, calibrate their error bars."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.estimators.attributions import importances, reference_rows
from widelimit.estimators.model import Queries, TableModel, TargetModel, account
from widelimit.estimators.model_file.contents import MEMBERS, STEPS, WIDTH, ModelFile
from widelimit.estimators.scores import VALIDATION_LEVEL, gains, score
from widelimit.estimators.training_rows import GivenRows, HeldOutResults, TrainingRows
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.calibrate import fit_error_bars
from widelimit.estimators.uncertainty.calibrate_classes import fit_class_bars
from widelimit.estimators.uncertainty.copies import DistinctRows
from widelimit.estimators.uncertainty.folds import deal_rows
from widelimit.estimators.uncertainty.held_out import Validation
from widelimit.estimators.uncertainty.rows import Rows, Scaling, spaced
from widelimit.numerics.threads import single_blas_thread
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

_BYTES_PER_ENTRY = 80  # From the peak of `benchmarks/peers.py --rows 1000000`.
_PROGRESS_STEPS, _LEARNING_SHARE = 100, 0.9
_IMPORTANCE_ROWS, _TRAINING_ERROR_ROWS = 256, 8192


def fit_model(
    given: GivenRows,
    estimator: str,
    parameters: dict[str, Any],
    rng: np.random.RandomState,
    executor: Executor | None = None,
) -> ModelFile:
    """Fit each target on its own, as this `estimator` does. Absent `parameters` take their defaults."""
    classes, bounds = given.classes, parameters.get("bounds", "auto")
    learn = _learner(estimator, parameters, int(rng.randint(2**31 - 1)), executor)
    schema = given.schema
    require_memory(_BYTES_PER_ENTRY * len(given.y) * schema.width, "Fitting", "use fewer rows or columns")
    first, weights = given.distinct.first, given.distinct.weights
    values, y = given.values[first], given.y[first]
    groups, times = (None if each is None else each[first] for each in (given.groups, given.times))
    scaling = Scaling.fit(schema.encode(values), weights, inputs=True)
    x = given.standardised(schema, scaling)
    targets, held_out = [], []
    with (
        single_blas_thread(),
        progress_bar("Fitting", _PROGRESS_STEPS * y.shape[1], show=parameters.get("progress", False)) as bar,
    ):
        references = reference_rows(x)
        for target in y.T:
            advance = _in_whole_steps(bar)
            units = Scaling.fit(target, weights, inputs=False) if classes is None else None
            if units is not None:  # Refuse a target beyond the bounds before training starts.
                Bounds.fit(units(target), units, bounds)
            rows = deal_rows(
                x,
                target.astype(np.intp) if units is None else units(target),
                weights,
                classes=0 if classes is None else len(classes),
                source=schema.source,
                values=values,
                columns=schema.inputs,
                order=first,
                groups=groups,
                times=times,
            )
            learnt = learn(rows, advance=partial(advance, of=_LEARNING_SHARE))
            bars, validation = (
                fit_class_bars(rows, learnt) if units is None else fit_error_bars(rows, learnt, units, bounds)
            )
            model, held = target_model(
                rows, target, units, classes, learnt, bars, validation, references, given.distinct
            )
            targets.append(model)
            held_out.append(held)
            advance(1 - _LEARNING_SHARE)
    fitted = TableModel(schema, scaling, tuple(targets), given.target_axis, classes, references, given.digest)
    return ModelFile(estimator, parameters, fitted, TrainingRows(x, y, given.distinct, tuple(held_out)))


def _learner(
    estimator: str, parameters: dict[str, Any], seed: int, executor: Executor | None
) -> Callable[..., Any]:
    """Only the one that is wanted is imported, since each takes long."""
    shared = {"width": parameters.get("width", WIDTH), "n_jobs": parameters.get("n_jobs")}
    if estimator == "AdaptiveKernelRegressor":
        from widelimit.estimators.selection.adaptive import learn_kernel

        return partial(
            learn_kernel, steps=parameters.get("steps", STEPS), seed=seed, executor=executor, **shared
        )
    from widelimit.estimators.selection.learn import learn

    return partial(learn, members=parameters.get("members", MEMBERS), seed=seed, executor=executor, **shared)


def target_model(
    rows: Rows,
    target: Floats,
    units: Scaling | None,
    classes: NDArray[Any] | None,
    learnt: Any,
    bars: Any,
    validation: Validation,
    references: Floats,
    copies: DistinctRows,
) -> tuple[TargetModel, HeldOutResults]:
    """One target's model, and its results on held-out rows. `target` is in its own units."""
    values, accounts, scores = np.asarray(rows.values), [], dict[str, Any]()
    for held in validation.held:
        order = np.argsort(held.rows)
        held_out = held.rows[order]
        truth = target[held_out] if classes is None else classes[rows.y[held_out]]
        columns = account(held.distribution.take(order), classes, VALIDATION_LEVEL, truth=truth)
        accounts.append(HeldOutResults(held_out, columns, validation.odd_rows, validation.heavy_rows))
        scores[held.scheme] = score(pd.DataFrame(columns), rows.weights[held_out], VALIDATION_LEVEL)
        scores[held.scheme]["rows"] = int(np.isin(copies.distinct, held_out).sum())
    model = TargetModel(units, learnt.committee, bars, np.empty(0), np.empty(0), learnt.settings, scores)
    if classes is None:
        seen = spaced(len(rows), _TRAINING_ERROR_ROWS)
        errors = model.mean(rows.x[seen].astype(np.float64), values[seen]) - target[seen]
        rmse = float(np.sqrt(np.average(errors**2, weights=rows.weights[seen])))
        scores[validation.held[0].scheme] |= gains(scores.get("random") or next(iter(scores.values())), rmse)
    typical = values[spaced(len(values), len(references))]
    model = replace(model, baseline=np.asarray(model.mean(references, typical).mean(axis=0)))
    sample = spaced(len(rows), _IMPORTANCE_ROWS)
    queries = Queries(sample, values[sample], rows.x[sample].astype(np.float64), 1)
    shares = model.attributions(queries, references, rows.source)
    return replace(model, importances=importances(shares, rows.weights[sample])), accounts[0]


def _in_whole_steps(bar: Callable[[int], None]) -> Callable[..., None]:
    done = 0.0

    def advance(share: float, of: float = 1.0) -> None:
        nonlocal done
        before, done = done, done + share * of * _PROGRESS_STEPS
        bar(round(done) - round(before))

    return advance
