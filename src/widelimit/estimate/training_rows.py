"""What training rows tell: what the runs' outputs are, and whether the runs have learnt them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from widelimit.law.labels import holds_text
from widelimit.law.metrics import checked_targets
from widelimit.law.predictions import Form, Predictions, look_like_probabilities
from widelimit.runtime.arrays import Floats, Indices, ratio

CHECKED_ROWS = 1024
_SWEEPS = 20


def form_shown_by(targets: NDArray[Any], outputs: NDArray[Any], *, aligned: bool = False) -> Form | None:
    """What (rows, ...) `outputs` must be, to have been trained on such `targets`; None if that is open.

    They are `aligned` if they belong to the same rows.
    """
    outputs, text = outputs.reshape(len(outputs), -1), holds_text(targets)
    if outputs.dtype.kind != "f":
        return None
    targets = targets.reshape(len(targets), -1)
    whole = text or bool((targets.astype(np.float64) % 1 == 0).all())
    chances = look_like_probabilities(outputs)
    if targets.shape[1] == 1 and whole and outputs.shape[1] > 1:
        return "probabilities" if chances else "logits"
    if targets.shape[1] != outputs.shape[1]:
        return None
    if not text and not (_are_shares(targets) if targets.shape[1] > 1 else np.isin(targets, (0, 1)).all()):
        return "values"
    if outputs.shape[1] > 1 or not (chances or aligned):
        return "values" if aligned and not chances and _near(outputs, targets) else None
    # Targets of 0 and 1 suit a squared loss too, which leaves the outputs near them.
    return "probabilities" if chances else "values" if not text and _near(outputs, targets) else "logits"


def _are_shares(targets: NDArray[Any]) -> bool:
    return bool(targets.min() >= 0 and targets.max() <= 1)


def _near(outputs: Floats, targets: NDArray[Any]) -> bool:
    return bool(np.mean((outputs - targets) ** 2) < 0.9 * targets.var(axis=0).mean())


def _class_losses(logits: Floats, y: Indices) -> tuple[float, float, bool]:
    """The log loss, a constant's, and whether the labels are right more often than chance allows."""
    logits = logits if logits.shape[1] > 1 else np.c_[0 * logits, logits]
    counts = np.bincount(y, minlength=logits.shape[1])
    chances, factors = np.exp(log_softmax(logits, axis=1)) + 1e-12, np.ones(len(counts))
    for _ in range(_SWEEPS):  # Class weights shift the logits, so shift them back, by iterative scaling.
        factors = (counts + 1e-3) / (chances.T @ (1 / (chances @ factors)))
    loss = -np.log(chances[np.arange(len(y)), y] * factors[y] / (chances @ factors)).mean()
    return float(loss), float(-np.log(counts[y] / len(y)).mean()), _beats_chance(logits.argmax(axis=1), y)


def _beats_chance(votes: Indices, y: Indices) -> bool:
    chance = np.bincount(y, minlength=votes.max() + 1)[votes].mean() / len(y)
    return bool(np.mean(votes == y) > chance + 3 * np.sqrt(chance * (1 - chance) / len(y)))


def no_better_than_a_constant(runs: Predictions, y: NDArray[Any]) -> dict[int, str]:
    """The runs that have not learnt these rows, each judged alone, with the evidence."""
    targets, found = checked_targets(y, runs), {}
    if len(np.unique(targets, axis=0)) < 2:
        return {}
    for run, values in enumerate(runs.values):
        if runs.form == "labels":
            loss, constant = np.mean(runs.votes[run] != targets), 1 - np.bincount(targets).max() / len(y)
            learnt = _beats_chance(runs.votes[run], targets)
        elif runs.kind.classes is not None:
            loss, constant, learnt = _class_losses(values, targets)
        else:
            each = np.square(values - targets).mean(axis=0), targets.var(axis=0)
            loss, constant, learnt = each[0].mean(), each[1].mean(), bool((ratio(*each, 1.0) < 1).any())
            # Logits of yes-or-no targets lie far from them.
            if targets.shape[1] > 1 and _are_shares(targets):
                agreement = np.mean((values - values.mean(axis=0)) * targets, axis=0)
                learnt |= bool(
                    (agreement > 3 * values.std(axis=0) * targets.std(axis=0) / len(y) ** 0.5).all()
                )
        if not learnt and loss >= (1 - 1e-6) * constant:
            found[run] = f"its loss on them is {loss:.3g}, and a constant's is {constant:.3g}"
    return found


def refusal(name: str, failed: dict[int, str]) -> ValueError:
    """For the first of the runs that have not learnt their rows."""
    run = min(failed)
    return ValueError(
        f"{name} {run} does not fit the rows given as its own: {failed[run]}. Either its training failed, or "
        "these are not the rows as it saw them, with the same columns, and inputs and targets scaled alike. "
        "If it was trained for something else, such as a quantile, use stability without train."
    )
