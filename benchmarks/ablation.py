"""How laws are scored against real runs, and what each fitted constant of the tangent form adds to that."""

from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from common import print_table

import widelimit as wl
from widelimit.fluctuation.tangent.given import form_of


class Trial(NamedTuple):
    problem: wl.Problem
    runs: list
    rank: int
    queries: np.ndarray
    variance: np.ndarray  # The truth.
    resampled: np.ndarray | None = None  # That on bootstrap samples, if it is known.


def std_error(variance, truth):
    return np.median(np.abs(np.sqrt(variance / truth) - 1))


def covered(variance, error, truth):
    return np.mean(np.abs(truth / variance - 1) <= 3 * error)


def _penalty(variance, error, truth):
    """The negative log density of a Laplace law. It is least for an error that is both small and honest."""
    return np.mean(np.log(error) + np.sqrt(2) * np.abs(truth / variance - 1) / error)


def _scores(trial, law):
    seeds = law.variance, law.error, trial.variance
    found = [std_error(law.variance, trial.variance), covered(*seeds), _penalty(*seeds)]
    if trial.resampled is None:
        return found + [np.nan] * 3
    rows = law.data_variance, law.data_error, trial.resampled - trial.variance
    return [
        *found,
        std_error(law.variance + law.data_variance, trial.resampled),
        covered(*rows),
        _penalty(*rows),
    ]


def _scored(trial):
    form = form_of(trial.problem, trial.runs, trial.rank)
    return _scores(trial, form.law(trial.queries))


def print_ablation(trials, constants):
    """Mean scores over the `trials`, as each of the `constants` (module, name, factors) is multiplied."""
    changes = [(module, name, factor) for module, name, factors in constants for factor in factors]
    found = []
    for trial in trials:
        found.append([_scored(trial)])
        for module, name, factor in changes:
            with patch.object(module, name, getattr(module, name) * factor):
                found[-1].append(_scored(trial))
    labels = [("As it is", ""), *((name, f"{factor:g}") for _, name, factor in changes)]
    means = np.ma.masked_invalid(found).mean(axis=0)
    header = [
        "Constant",
        "Times",
        "Error",
        "Within 3",
        "Penalty",
        "With data",
        "Data within 3",
        "Data penalty",
    ]
    print_table(
        header[: 2 + means[0].count()],
        (
            [*label, *map(format, row.compressed(), [".2%", ".1%", ".3f"] * 2)]
            for label, row in zip(labels, means, strict=True)
        ),
    )
