"""Which columns of saved runs are the predictions, of what kind, and for which classes."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.cli.run_files import LABELS, Field, File
from widelimit.law.predictions import Form, look_like_probabilities
from widelimit.tables.names import fold, listing

Fields = list[Field]


def matrix(fields: Fields) -> NDArray[Any]:
    return np.column_stack([it.finite() for it in fields])


def _unclaimed(file: File, claimed: list[str]) -> Fields:
    taken = {at for name in claimed for at in file.frame.origin.matches(name)}
    if free := [it for it in file.fields if it.position not in taken and not it.is_key and it.filled.any()]:
        return free
    raise ValueError(f"{file.name} has only {listing(file.frame.names)}; choose with --columns or --target.")


def candidates(files: list[File], claimed: list[str]) -> list[Fields]:
    """The columns of each run that could be predictions.

    One that all runs share, cell for cell, describes the rows, as an input or the truth does. One that is
    constant in each run describes the run, as its seed does.
    """
    free, namesakes = [_unclaimed(file, claimed) for file in files], defaultdict(list)
    for field in (it for fields in free for it in fields):
        namesakes[fold(field.name)].append(pd.Series(field.values))

    def varies(field: Field) -> bool:
        first, *others = alike = namesakes[fold(field.name)]
        shared = bool(others) and all(map(first.equals, others))
        if not field.origin.named:  # Positions number the classes, so only ids are left out.
            return not (shared and field.discrete and first.is_unique)
        return not shared and any((it != it[0]).any() for it in alike)

    return [list(filter(varies, fields)) or fields for fields in free]


def true_columns(file: File, claimed: list[str], predicted: Fields) -> Fields:
    """The only column that can be meant, or the namesakes of several predicted values."""
    free = [it for it in file.fields if not it.is_id and fold(it.name) not in map(fold, claimed)]
    if len(free) == 1 or not file.frame.origin.named:
        return free
    if len(usual := [it for it in free if fold(it.name) in LABELS]) == 1:
        return usual
    if all(file.frame.origin.matches(it.name) for it in predicted):
        return [file[it.name] for it in predicted]
    raise ValueError(f"{file.name} has {listing(file.frame.names)}; name the true values with --target.")


def _scores(fields: Fields) -> Fields:
    """Those with decimals, or else all that hold numbers."""
    numeric = [it for it in fields if it.numbers is not None]
    named = bool(numeric) and numeric[0].origin.named
    return [it for it in numeric if not (named and it.discrete)] or numeric


def evident_kind(runs: list[Fields], true: Fields) -> tuple[Form, str]:
    """The kind that the files settle, and the reason."""
    if any(len(its) > 1 and look_like_probabilities(matrix(its)) for its in map(_scores, runs)):
        return "probabilities", "each row sums to 1"
    # Text that seldom repeats may be amounts with units, or times.
    if all(any(it.numbers is None and 2 * len(set(it.words)) <= len(it.lines) for it in its) for its in runs):
        return "labels", "they are text"
    binary = all(len(its) == 1 and set(its[0].values) <= {0, 1} for its in runs)
    if binary and all(it.discrete for it in true):
        return "labels", "all are 0 or 1"
    if true and len(true) == len(runs[0]) == 1 and not true[0].discrete:
        return "values", "the truth has decimals"
    raise ValueError(
        f"say what {runs[0][0].origin.name} holds in {listing([it.name for it in runs[0]])}, with "
        "--outputs values, logits, probabilities or labels."
    )


def predictions(fields: Fields, kind: Form) -> tuple[Fields, list[str]]:
    """The predictions among a run's `candidates`, and the classes that a label beside them shows."""
    own = [it for it in fields if it.discrete] or fields if kind == "labels" else _scores(fields) or fields
    if kind == "logits":  # A column that stays within 0 and 1 beside them is a probability.
        own = [it for it in own if not look_like_probabilities(matrix([it]))] or own
    rest, names = [it for it in fields if it not in own], [it.name for it in fields]
    if kind == "values" and (len(fields) == 1 or all(map(str.isdecimal, names))):
        return fields, []
    if kind != "values" and (len(own) == 1 if kind == "labels" else not rest):
        return own, []
    if kind in ("logits", "probabilities") and len(rest) == 1 and rest[0].discrete:
        # It must be the label that the scores choose. Beside its own confidence, a label is not.
        scores = both_classes(matrix(own), kind)
        clear = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) == 1
        chosen = dict(pairs := set(zip(scores.argmax(axis=1)[clear], rest[0].labels()[clear], strict=True)))
        if len(pairs) == len(chosen) == len(set(chosen.values())):
            return own, [chosen[at] for at in sorted(chosen)] * (len(chosen) == scores.shape[1])
    name = fields[0].origin.name
    raise ValueError(f"{name}: {listing(names)} differ between runs; name the {kind} with --columns.")


def both_classes(scores: NDArray[Any], kind: Form) -> NDArray[Any]:
    """One column for each class, where a single one stands for the second of two."""
    if scores.shape[1] > 1:
        return scores
    return np.c_[1 - scores, scores] if kind == "probabilities" else np.c_[-scores, scores] / 2


def _common_start(names: list[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared)


def classes_of(fields: Fields, shown: list[str], true: set[str]) -> list[str]:
    """The first reading of the header that has every true label: as in cat, p_cat, p(cat), p0 or 0."""
    names = [it.name for it in fields]
    if not fields[0].origin.named or names == ["0"]:
        return [str(at) for at in range(max(len(names), 2))]
    if len(names) == 1:
        ending = r"(?i)((p|prob[a-z]*|logits?|class|is)[\W_]*)*{}\W?"
        own = [it for it in true or ("0", "1") if re.fullmatch(ending.format(re.escape(it)), names[0])]
        readings = [[*(true or {"0", "1"}) - {*own}, *own] * (len(own) == 1), shown, ["0", "1"]]
    else:
        start, end = (_common_start([it[::way] for it in names]) for way in (1, -1))
        cut = [len(re.sub(r"[^\W_]*$", "", it)) for it in (start, end)]
        bare = [it[cut[0] : len(it) - cut[1]] for it in names]
        numbered = [re.sub(r"^\D*(\d+)(\.0)?$", r"\1", it) for it in bare]
        spelt = {"false": "0", "true": "1"} | {fold(it): it for it in true}
        readings = [
            numbered * all(map(str.isdecimal, numbered)),
            bare,
            names,
            [spelt.get(fold(it), it) for it in bare],
            shown,
        ]
    readings = [it for it in readings if len(set(it)) == max(len(names), 2)] or [names]
    return next((it for it in readings if true <= set(it)), readings[0])
