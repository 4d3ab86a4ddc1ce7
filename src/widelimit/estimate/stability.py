"""`stability`: the law of any model, from a few runs or from their saved predictions."""

import sys
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widelimit.estimate.answer import Estimate
from widelimit.estimate.fit import Fit, fitted_rows
from widelimit.estimate.signs import NEURON_RUNS, Leverage, Rows
from widelimit.estimate.training_rows import CHECKED_ROWS, form_shown_by, no_better_than_a_constant, refusal
from widelimit.law.churn import disagreements
from widelimit.law.details import Evidence
from widelimit.law.flips import vote_variance
from widelimit.law.labels import class_numbers, holds_text
from widelimit.law.law import Law
from widelimit.law.outliers import announce, counted_runs, outlying_runs
from widelimit.law.predictions import (
    Form,
    Predictions,
    as_array,
    in_order,
    named_classes,
    require_same_order,
    same,
    split_runs,
    stated_form,
)
from widelimit.numerics.threads import single_blas_thread
from widelimit.runs.models import as_run
from widelimit.runs.protocol import NEURONS, Reading, is_from
from widelimit.runs.rows import count_rows, is_loader, take_rows
from widelimit.runtime.arrays import Floats, evenly
from widelimit.runtime.checks import finite_array
from widelimit.runtime.progress import progress_bar


def stability(
    runs: Iterable[Any],
    queries: Any = None,
    *,
    train: Any = None,
    outputs: Form | None = None,
    features: Iterable[Any] | None = None,
) -> Law[None]:
    """What another seed would change: the law of two or more runs of one recipe, at some rows.

    Args:
        runs: PyTorch modules, fitted scikit-learn estimators, or predictions (runs, rows[, outputs]).
            An iterable is visited once, so models can be loaded one at a time.
        queries: For models, the rows in whatever form they take: a tensor, an array, a frame, a tuple or dict
            of tensors, or a `DataLoader` that does not shuffle.
        train: `(X, y)` or a `DataLoader` of the rows that they were trained on. About a thousand are read.
            They sharpen the answer, say what the outputs are, and check that each model has learnt them.
        outputs: `"values"`, `"logits"`, `"probabilities"` or `"labels"`. It may be left out where the models
            or the targets of `train` settle it.
        features: With predictions: each run's last hidden layer at the same rows, as (rows, neurons).

    Returns:
        The law. A run that lies far from the others is named in a warning and in `outlying_runs`, and is
        left out if three others remain.

    Raises:
        ValueError: Runs are copies of each other, or do no better than a constant on `train`; or their
            outputs are not finite, differ in shape, or are of an unstated kind.

    Example:
        ```python
        law = stability([model_a, model_b, model_c], X_test, outputs="logits")
        law.std, law.error, law.flip_probability, law.churn, law.churn_error
        ```
    """
    stated = None if outputs is None else stated_form(outputs, np.zeros(0))
    rows, targets = _training_sample(train)
    readings, trained = _read(runs, queries, rows, stated)
    if len(readings) < 2:
        raise ValueError(
            f"runs must hold two or more, trained alike from different seeds; got {len(readings)}."
        )
    if features is not None:
        readings = _with_features(readings, features)
    targets = trained[0].targets if targets is None and trained else targets
    form, classes = _form(stated, readings, trained, targets)
    given = _predictions(readings, form, classes)
    neurons = [each.neurons for each in readings]
    del readings
    if (
        queries is not None
        and not is_loader(queries)
        and count_rows("queries", queries) != given.values.shape[1]
    ):
        raise ValueError(
            f"queries has {count_rows('queries', queries):,} rows, but each run has "
            f"{given.values.shape[1]:,}; predictions must have shape (runs, rows[, outputs])."
        )
    given.require_distinct()
    if trained and targets is not None:
        own = _predictions(trained, form, classes)
        if form != "values" and targets[0].size > 1:  # One-hot or soft targets.
            targets = targets.argmax(axis=1)
        if failed := no_better_than_a_constant(own, targets):
            raise refusal("Run", failed)
    return law_of(given, neurons, [each.neurons for each in trained])


def law_of(
    given: Predictions, neurons: Sequence[Floats | None] = (), trained: Sequence[Floats | None] = ()
) -> Law[None]:
    """From checked predictions, and any runs' neurons at the same rows and at training rows."""
    outlying = outlying_runs(given)
    kept = counted_runs(outlying, len(given))
    sound = given if len(kept) == len(given) else given.with_values(given.values[kept])

    def side_by_side(each: Sequence[Floats | None]) -> Floats | None:
        found = [one for run, one in enumerate(each) if run in kept[:NEURON_RUNS] and one is not None]
        return np.hstack(found) if found else None

    rows, reference = Rows(sound.values[:, None], side_by_side(neurons)), side_by_side(trained)
    with single_blas_thread():
        leverage = None
        if rows.neurons is not None:
            leverage = Leverage.of(rows.neurons if reference is None else reference, own=reference is None)
        some = rows.take(fitted_rows(*sound.values.shape[1:]))
        fit = Fit.of(some, leverage, classifies=given.kind.classes is not None)
        mean, variance, error, trust = Estimate.arrays(fit, rows)
    if given.form == "labels":
        variance, error = vote_variance(mean, len(sound), float(disagreements(sound.votes).mean()))
    reason = f"It rests on the {'outputs and neurons' if leverage else given.form} of {len(sound)} runs."
    reason += announce(outlying, len(given))
    details = Estimate(
        fit, rows, mean, variance, error, trust, Evidence(given, outlying, sound, fit.modes.level_error)
    )
    return Law(None, mean, variance, error, np.sqrt(variance / len(sound)), "regression", details, reason)


def _training_sample(train: Any) -> tuple[Any, NDArray[Any] | None]:
    if train is None or is_loader(train):
        return train, None
    if not isinstance(train, tuple | list) or len(train) != 2:
        raise ValueError("train must be a pair (X, y), or a DataLoader.")
    rows, targets = train[0], as_array(train[1])
    if targets.ndim == 0 or count_rows("train's X", rows) != len(targets):
        raise ValueError(f"train has {count_rows('X', rows):,} rows, but targets of shape {targets.shape}.")
    some = evenly(len(targets), CHECKED_ROWS)
    if holds_text(targets):  # Every class must be met.
        some = np.union1d(some, np.unique(class_numbers("train's y", targets)[1], return_index=True)[1])
    return take_rows(rows, some), targets[some]


def _read(runs: Any, queries: Any, train: Any, form: Form | None) -> tuple[list[Reading], list[Reading]]:
    """Each run at the queries and at the training rows. No model is kept."""
    if (
        isinstance(runs, str)
        or not isinstance(runs, Iterable)
        or (as_run(runs) and not is_from("torch.nn", "ModuleList", runs))
    ):
        raise ValueError(
            "runs must be a list of two or more models or arrays, trained alike from different seeds."
        )
    readings, trained, total = (
        list[Reading](),
        list[Reading](),
        len(runs) if isinstance(runs, Sized) else None,
    )
    frames = []
    shown = queries is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with progress_bar("Reading runs", total, show=shown) as advance:
        for model in split_runs(runs):
            number = len(readings)
            if (run := as_run(model, form)) is None:
                frames += [model] * hasattr(model, "iloc")
                readings.append(Reading(as_array(model), classes=named_classes(model)))
                continue
            if queries is None:
                raise ValueError("Models need queries: the rows to predict.")
            try:
                both = run.read(queries), *(() if train is None else [run.read(train, most=CHECKED_ROWS)])
            except ValueError as error:
                raise ValueError(f"Run {number} cannot be read: {str(error).rstrip('.')}.") from error
            for found, each in zip((readings, trained), both, strict=False):
                found.append(each if number <= NEURON_RUNS else each._replace(neurons=None))
            del model, run  # Before the next is loaded.
            advance(1)
    require_same_order(frames)
    if any(not same(each.targets, some[0].targets) for some in (readings, trained) for each in some):
        raise ValueError("A DataLoader gave each run other rows; give one that does not shuffle.")
    return readings, trained


def _predictions(readings: list[Reading], form: Form, classes: NDArray[Any] | None) -> Predictions:
    arrays = [
        each.outputs
        if form == "labels"
        else in_order(f"run {number}", each.outputs, each.classes, readings[0].classes)
        for number, each in enumerate(readings)
    ]
    return Predictions.of(arrays, form, classes)


def _with_features(readings: list[Reading], features: Iterable[Any]) -> list[Reading]:
    found = []
    for number, each in enumerate(features):
        array = as_array(each)
        if array.ndim < 2 or len(array) != len(readings[0].outputs):
            raise ValueError(
                f"features must hold an array of shape ({len(readings[0].outputs)}, neurons) for each run; "
                f"that of run {number} has shape {array.shape}."
            )
        flat = array.reshape(len(array), -1)
        some = flat[:, evenly(flat.shape[1], NEURONS if number <= NEURON_RUNS else 1)]
        found.append(finite_array(f"features[{number}]", some))
    if len(found) != len(readings):
        raise ValueError(f"features has {len(found)} runs, but there are {len(readings)}.")
    return [reading._replace(neurons=each) for reading, each in zip(readings, found, strict=True)]


def _form(
    stated: Form | None, readings: list[Reading], trained: list[Reading], targets: NDArray[Any] | None
) -> tuple[Form, NDArray[Any] | None]:
    """What the outputs are, and their classes if those have names."""
    first = readings[0]
    # An estimator was asked for the stated form, and says what it gave.
    form = first.form if first.classes is not None and first.form else stated or first.form
    if form is None and targets is not None:
        form = form_shown_by(targets, (trained or readings)[0].outputs, aligned=bool(trained))
    form, classes = stated_form(form, first.outputs), first.classes
    if classes is None and form != "values" and targets is not None and holds_text(targets):
        classes = class_numbers("train's y", targets)[0]
    return form, classes
