"""Finding rows that share a subject.

The inputs propose sets of rows: those that agree in columns which go together.
A proposal is kept if a pilot fit errs alike on the rows of a set, and not just as alike on neighbouring sets.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from widelimit.estimators.uncertainty.novelty import row_hashes
from widelimit.estimators.uncertainty.pilot import MOST_ROWS, Pilot
from widelimit.estimators.uncertainty.rows import spaced
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.column import Column

_MOST_SCREENED_ROWS, _MOST_SEEDS, _MOST_TRIED = 40_000, 24, 4
FEWEST_SUBJECTS, _MOST_ADDITIONS = 8, 4
# Fitted constants; benchmarks/error_bars.py dependent scores a change to them.
_LEAST_SHARED_ERROR, _LEAST_ROUGHNESS = 0.15, 0.4
_LEAST_AGREEMENT = 0.1


class Subjects(NamedTuple):
    """Each row's subject, and the columns that tell it (the one with most values first), if any do."""

    labels: Indices
    columns: Indices


def labelled(values: Floats) -> Indices:
    """Equal rows get equal numbers, in the order of their first column. A row with a gap there is alone."""
    gaps = np.isnan(values[:, 0])
    keys = np.where(gaps, np.arange(len(values), dtype=np.uint64), row_hashes(values))
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort([first, values[first, 0]]))[labels]


def in_order_of_rows(labels: Indices) -> Indices:
    """Renumbered from 0 by their first rows, so that what they were called changes no result."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def naming_columns(values: Floats, labels: Indices) -> Indices:
    """The fewest of the columns that are constant within subjects which tell them apart as well as all do.

    There are none unless that is so for nearly all subjects, since a new one must not pass for a known one.
    """
    constant = np.flatnonzero(_agreement(values, *chained_pairs(labels)) >= 0.98)
    heads = values[np.unique(labels, return_index=True)[1]]
    chosen, told = list[int](), 1
    for column in sorted(constant.tolist(), key=lambda column: -len(np.unique(heads[:, column]))):
        more = labelled(heads[:, [*chosen, column]]).max() + 1
        # A second measured trait makes it less likely that a new subject matches by chance.
        if more > told or (len(chosen) == 1 and len(np.unique(heads[:, column])) > len(heads) / 4):
            chosen, told = [*chosen, column], more
    return np.array(chosen if told >= 0.95 * len(heads) else [], np.intp)


def chained_pairs(labels: Indices) -> tuple[Indices, Indices]:
    """Rows that have the same label, chained in a random order."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    same = np.flatnonzero(np.diff(labels[order]) == 0)
    return order[same], order[same + 1]


def _agreement(values: Floats, first: Indices, second: Indices) -> Floats:
    some = spaced(len(first), MOST_ROWS)
    left, right = values[first[some]], values[second[some]]
    return ((left == right) | (np.isnan(left) & np.isnan(right))).mean(axis=0)


def _likeness(residuals: Floats, labels: Indices) -> tuple[float, float]:
    """The share of the error that rows have in common with their set but not the next; and its z score."""
    first, second = chained_pairs(labels)
    if len(first) < 2:
        return 0.0, 0.0
    order = np.argsort(labels, kind="stable")
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=labels.max() + 1))
    following = np.searchsorted(labels[order][edges[:-1]], labels[first]) + 1
    following[following == len(edges) - 1] = max(len(edges) - 3, 0)
    others = order[np.random.default_rng(1).integers(edges[following], edges[following + 1])]
    inside, across = (((residuals[first] - residuals[rows]) ** 2).mean(axis=1) for rows in (second, others))
    overall, gain = 2 * residuals[np.r_[first, second]].var(axis=0).mean() + 1e-30, across - inside
    # A smooth effect that the pilot has missed makes neighbouring sets err alike too.
    if gain.mean() < _LEAST_ROUGHNESS * (overall - inside.mean()):
        return 0.0, 0.0
    share = min(gain.mean(), overall - inside.mean()) / overall
    return float(share), float(gain.mean() / (gain.std() + 1e-30) * np.sqrt(len(gain)))


def _held_out_whole(pilot: Pilot, labels: Indices) -> tuple[Indices, Floats]:
    """A sample of rows, and their residuals when whole sets are held out."""
    shuffled = np.random.default_rng(0).permutation(labels.max() + 1)[labels]
    rows = np.sort(np.argsort(shuffled, kind="stable")[:MOST_ROWS])
    if len(np.unique(labels[rows])) < FEWEST_SUBJECTS:  # Sets so large need not be sampled whole.
        rows = pilot.sample
    return rows, pilot.cross_residuals(rows, labels[rows])


def shared_error(pilot: Pilot, labels: Indices, sure: float) -> float:
    """`_likeness` when whole sets are held out, or 0 if it is within `sure` standard errors of that."""
    rows, residuals = _held_out_whole(pilot, labels)
    share, score = _likeness(residuals, labels[rows])
    return share if share >= _LEAST_SHARED_ERROR and score >= sure else 0.0


def _parts_strangers(pilot: Pilot, coarse: Indices, fine: Indices) -> bool:
    """Whether the rows that `fine` parts err unalike. A column that only tends to stay parts relatives."""
    rows, residuals = _held_out_whole(pilot, coarse)
    first, second = chained_pairs(coarse[rows])
    squares = ((residuals[first] - residuals[second]) ** 2).mean(axis=1)
    parted, overall = fine[rows[first]] != fine[rows[second]], 2 * residuals.var(axis=0).mean()
    return 0 < parted.mean() < 1 and squares[parted].mean() > (squares[~parted].mean() + overall) / 2


def _keys(values: Floats, chance: Floats, seed: int) -> Iterator[list[int]]:
    """Ever longer lists of columns, each adding those that agree beyond chance where the others agree."""
    key = [seed]
    while True:
        first, second = chained_pairs(labelled(values[:, key]))
        if len(first) < 0.15 * len(values):
            return
        excess = _agreement(values, first, second) - chance
        beyond = (
            excess / np.maximum(1 - chance, 1e-9) * (excess > 5 * np.sqrt(chance * (1 - chance) / len(first)))
        )
        beyond[key] = 0
        key = key + list(np.flatnonzero(beyond > 0.98))
        yield key
        beyond[key] = 0
        if beyond.max() < _LEAST_AGREEMENT or len(first) < 8:
            return
        key = [*key, int(beyond.argmax())]


def _proposals(values: Floats, columns: Sequence[Column], clock: int) -> Iterator[list[list[int]]]:
    """For each column whose values repeat, the lists of columns, starting with it, that may name subjects."""
    sample = values[spaced(len(values), _MOST_SCREENED_ROWS)]
    counts = [np.unique(column, return_counts=True)[1] for column in sample.T]
    levels = np.array([len(each) for each in counts])
    chance = np.array([each @ (each - 1.0) for each in counts]) / (len(sample) * (len(sample) - 1.0))
    named = np.array([column.identifier for column in columns])
    seeds = ((levels >= FEWEST_SUBJECTS) & (chance < 0.2) | named) & (levels < 0.9 * len(values))
    for seed in [index for index in np.lexsort([-levels, ~named]) if seeds[index]][:_MOST_SEEDS]:
        # A column alone may be a setting with many rows at each level, such as the hour of the day.
        many = (
            4 * levels[seed] ** 2
            if columns[seed].kind == "category"
            else 2 * levels[seed] ** 2 * (levels[seed] > 15)
        )
        keys = [
            key
            for key in islice(_keys(sample, chance, seed), _MOST_ADDITIONS)
            if (named[seed] or many >= len(values) or np.sum(levels[key] > 2) > 1)
            and not (clock in key and levels[seed] <= levels[clock])
        ]
        if keys:
            yield keys


def find_subjects(values: Floats, columns: Sequence[Column], pilot: Pilot, clock: int) -> Subjects | None:
    """Sets of rows that some columns name, and whose errors go together. `clock` is the column of times."""
    sample = values[pilot.sample]

    def promise(keys: list[list[int]]) -> float:
        """The pilot can learn a category, or many traits, by heart, which hides their effect."""
        share, score = max(_likeness(pilot.usual, labelled(sample[:, key])) for key in (keys[0], keys[-1]))
        seed, traits = columns[keys[0][0]], min(len(keys[0]) - 1, 10)
        return share * min(score / 4, 1) + seed.identifier + 0.2 * (seed.kind == "category") + 0.02 * traits

    best, found = _LEAST_SHARED_ERROR, None
    for keys in sorted(_proposals(values, columns, clock), key=promise, reverse=True)[:_MOST_TRIED]:
        labels, named = labelled(values[:, keys[0]]), columns[keys[0][0]].identifier
        for key in [] if named else keys[1:]:
            if not _parts_strangers(pilot, labels, finer := labelled(values[:, key])):
                break
            labels = finer
        sure = 2.0 if named else 3.0 if len(keys[0]) > 1 else 4.0
        share = shared_error(pilot, labels, sure) * np.mean(np.bincount(labels)[labels] > 1)
        if share >= _LEAST_SHARED_ERROR and share + named >= best and labels.max() >= 3:
            best, found = 1.05 * (share + named), labels
    return None if found is None else Subjects(found, naming_columns(values, found))
