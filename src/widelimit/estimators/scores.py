"""How good predictions were, and how much more rows or more width would help."""

import math
from typing import Any

import numpy as np
import pandas as pd

from widelimit.estimators.uncertainty.distribution import PARTS
from widelimit.runtime.arrays import Floats, Mask

VALIDATION_LEVEL = 0.9
Scores = dict[str, Any]


def score(results: pd.DataFrame, weights: Floats, level: float) -> Scores:
    """Of what `explain` gives at this `level` when it has the true values. An undefined score is `None`."""
    shares = weights / weights.sum()
    errors = _label_errors(results, shares) if "set" in results else _errors(results, shares)
    scores = {
        "rows": len(results),
        **{name: float(value) if math.isfinite(value) else None for name, value in errors.items()},
    }
    scores |= _by_class(results, shares) if "set" in results else {}
    parts = results[list(PARTS)]
    causes = shares @ parts.div(parts.sum(axis=1).clip(lower=np.finfo(float).tiny), axis=0)
    coverage = float(shares @ covered(results))
    return scores | {"level": level, "coverage": coverage, "variance_shares": causes.to_dict()}


def covered(results: pd.DataFrame) -> Mask:
    """Whether each row's interval, or set of labels, holds its target."""
    if "set" in results:
        return np.array(
            [label in labels for label, labels in zip(results["target"], results["set"], strict=True)]
        )
    return results["target"].between(results["lower"], results["upper"]).to_numpy()


def _errors(results: pd.DataFrame, shares: Floats) -> dict[str, float]:
    target, counted = results["target"], shares > 0
    error, variance = target - results["prediction"], results["std"] ** 2
    spread = math.sqrt(shares @ (target - shares @ target) ** 2) if target.nunique() > 1 else 0.0
    rmse = math.sqrt(shares @ error**2)
    normal = shares @ (np.log(2 * np.pi * variance) + error**2 / variance) / 2 if variance.all() else math.nan
    return {
        "rmse": rmse,
        "mae": shares @ error.abs(),
        "r2": 1 - (rmse / spread) ** 2 if spread else math.nan,
        "target_std": spread,
        "nll": normal,
        "density_nll": -shares[counted] @ results["log_density"][counted],
        "interval_width": shares @ (results["upper"] - results["lower"]),
    }


def _label_errors(results: pd.DataFrame, shares: Floats) -> dict[str, float]:
    target, counted = results["target"], shares > 0
    classes = pd.Series(shares[counted]).groupby(target.to_numpy()[counted]).sum().to_numpy()
    return {
        "accuracy": shares @ (target == results["prediction"]),
        "log_loss": -shares[counted] @ results["log_density"][counted],
        "commonest_share": classes.max(),
        "target_entropy": classes @ np.log(1 / classes),
        "set_size": shares @ results["set"].map(len),
        "flip_probability": shares @ results["flip_probability"],
    }


def _by_class(results: pd.DataFrame, shares: Floats) -> Scores:
    """Each true class's scores, and the mean AUC of one class against the rest."""
    classes, areas, held = {}, [], covered(results)
    for label in np.unique(results["target"][shares > 0]):
        true, said = ((results[name] == label).to_numpy() for name in ("target", "prediction"))
        right, total = shares @ (true & said), shares @ true
        classes[str(label)] = {
            "share": float(total),
            "recall": float(right / total),
            "precision": float(right / (shares @ said)) if shares @ said else None,
            "coverage": float(shares @ (true & held) / total),
        }
        if (name := f"probability_{label}") in results and shares @ ~true:
            rank = np.unique(results[name], return_inverse=True)[1]
            own, others = (np.bincount(rank, shares * rows) / (shares @ rows) for rows in (true, ~true))
            areas.append(own @ (np.cumsum(others) - others / 2))
    return {"auc": float(np.mean(areas)) if areas else None, "by_class": classes}


def gains(scores: Scores, training_rmse: float) -> Scores:
    """The shares by which four times the rows, or the width, would narrow a regressor's error bars."""
    # In a linear fit the noise variance is about the product of the two RMSEs, and the rest falls as 1/rows.
    overfit = 1 - training_rmse / scores["rmse"] if scores["rmse"] else 0.0
    shares = scores["variance_shares"]
    removable = {"rows": max(shares["data_variance"], overfit), "width": shares["init_variance"]}
    narrowing = {f"gain_from_{name}": 1 - math.sqrt(1 - 0.75 * share) for name, share in removable.items()}
    return {"training_rmse": training_rmse, **narrowing}
