"""Finding rows that share a subject or a sample.

The inputs propose sets of rows: those that agree in columns which go together, or that lie in tight clumps.
A proposal is kept if a pilot fit errs alike on the rows of a set, and not just as alike on neighbouring sets.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform

from widelimit.estimators.uncertainty.novelty import row_hashes
from widelimit.estimators.uncertainty.pilot import MOST_ROWS, Pilot
from widelimit.estimators.uncertainty.rows import Indices, spaced
from widelimit.runtime.arrays import Floats

_MOST_SCREENED_ROWS, _MOST_SEEDS, _MOST_TRIED, _MOST_CLUMPED_ROWS = 40_000, 24, 4, 1200
_FEWEST_SUBJECTS = 8
# Fitted constants; benchmarks/error_bars.py --dependent scores a change to them.
_LEAST_SHARED_ERROR = 0.15
_LEAST_AGREEMENT = 0.1
_GAP, _WIDEST_CLUMP = 2.5, 0.3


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


def naming_columns(values: Floats, labels: Indices) -> Indices:
    """The columns that are constant within subjects, if together they tell nearly all subjects apart."""
    first, second = _pairs(labels)
    constant = (
        np.flatnonzero(_agreement(values, first, second) >= 0.98) if len(first) else np.empty(0, np.intp)
    )
    heads = values[np.unique(labels, return_index=True)[1]][:, constant]
    heads_levels = [len(np.unique(column)) for column in heads.T]
    order = np.argsort(np.negative(heads_levels), kind="stable")
    return (
        constant[order]
        if len(order) and labelled(heads[:, order]).max() + 1 >= 0.95 * len(heads)
        else constant[:0]
    )


def _pairs(labels: Indices) -> tuple[Indices, Indices]:
    """Rows that have the same label, chained in a random order."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    same = np.flatnonzero(np.diff(labels[order]) == 0)
    return order[same], order[same + 1]


def _agreement(values: Floats, first: Indices, second: Indices) -> Floats:
    some = spaced(len(first), MOST_ROWS)
    left, right = values[first[some]], values[second[some]]
    return ((left == right) | (np.isnan(left) & np.isnan(right))).mean(axis=0)


def _likeness(residuals: Floats, labels: Indices) -> tuple[float, int]:
    """The share of the error that rows have in common with their set but not with the next; and the pairs."""
    first, second = _pairs(labels)
    if not len(first):
        return 0.0, 0
    order = np.argsort(labels, kind="stable")
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=labels.max() + 1))
    following = np.minimum(np.searchsorted(labels[order][edges[:-1]], labels[first]) + 1, len(edges) - 2)
    others = order[np.random.default_rng(1).integers(edges[following], edges[following + 1])]
    inside, across = (np.mean((residuals[first] - residuals[rows]) ** 2) for rows in (second, others))
    overall = 2 * residuals.var(axis=0).mean() + 1e-30
    return float((min(across, overall) - inside) / overall), len(first)


def _shared_error(pilot: Pilot, labels: Indices, sure: float) -> float:
    """`_likeness` when whole sets are held out, or 0 if it is within `sure` standard errors of that."""
    shuffled = np.random.default_rng(0).permutation(labels.max() + 1)[labels]
    rows = np.sort(np.argsort(shuffled, kind="stable")[:MOST_ROWS])
    if np.ptp(labels[rows]) == 0:  # Sets so large need no care to be sampled whole.
        rows = pilot.sample
    share, pairs = _likeness(pilot.cross_residuals(rows, labels[rows]), labels[rows])
    return share if share >= _LEAST_SHARED_ERROR and share**2 * pairs >= sure**2 else 0.0


def _keys(values: Floats, chance: Floats, seed: int) -> Iterator[list[int]]:
    """Ever longer lists of columns, each adding those that agree beyond chance where the others agree."""
    key = [seed]
    while True:
        first, second = _pairs(labelled(values[:, key]))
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


def find_subjects(values: Floats, columns: Sequence[Any], pilot: Pilot, skipped: int) -> Subjects | None:
    """Sets of rows that some columns name, and whose errors go together. `skipped` is the column of times."""
    sample = values[spaced(len(values), _MOST_SCREENED_ROWS)]
    counts = [np.unique(column, return_counts=True)[1] for column in sample.T]
    levels, chance = (
        np.array([len(each) for each in counts]),
        np.array([each @ (each - 1.0) for each in counts]),
    )
    chance /= len(sample) * (len(sample) - 1.0)
    named = np.array([bool(getattr(column, "identifier", False)) for column in columns])
    words = np.array([getattr(column, "kind", "") == "category" for column in columns])
    seeds = np.flatnonzero(
        ((levels >= _FEWEST_SUBJECTS) & (chance < 0.2) | named) & (levels < 0.9 * len(values))
    )
    proposals = []
    for seed in sorted(set(seeds) - {skipped}, key=lambda seed: (not named[seed], -levels[seed]))[
        :_MOST_SEEDS
    ]:
        keys = []
        for key, _ in zip(_keys(sample, chance, seed), range(6), strict=False):
            # A column alone may be a setting with many rows at each level, such as the hour of the day.
            many = levels[seed] ** 2 >= len(values) / (4 if words[seed] else 2)
            if skipped in key or (len(key) > 1 and np.sort(levels[key])[-2] > 2) or named[seed] or many:
                keys += [] if skipped in key else [key]
        if keys:
            shares = [_likeness(pilot.usual, labelled(values[pilot.sample][:, key])) for key in keys]
            evidence = max(share * min(1, np.sqrt(pairs / 200)) for share, pairs in shares)
            # The pilot can learn a category, or many traits, by heart, which hides their effect.
            proposals.append(
                (evidence + named[seed] + 0.2 * words[seed] + 0.02 * min(len(keys[-1]) - 1, 10), keys)
            )
    found = []
    for _, keys in sorted(proposals, key=lambda proposal: -proposal[0])[:_MOST_TRIED]:
        for key in keys[:1] + keys[1:][-2:]:
            labels = labelled(values[:, key])
            if labels.max() >= 3 and (share := _shared_error(pilot, labels, 3 if len(key) > 1 else 4)):
                found.append((share * np.mean(np.bincount(labels)[labels] > 1), labels, named[key[0]]))
    if not found:
        return None
    # A column that only tends to stay the same would cut subjects in pieces, so the coarsest good key wins.
    enough = 0.9 * max(share for share, _, _ in found)
    good = [labels for _, labels, name in found if name] or [
        labels for share, labels, _ in found if share >= enough
    ]
    labels = min(good, key=np.max)
    return Subjects(labels, naming_columns(values, labels))


def find_replicates(x: Floats, source: Indices, pilot: Pilot) -> Indices | None:
    """Labels of the sets of rows whose inputs are nearly equal and whose errors go together."""
    rng = np.random.default_rng(0)
    # A slab of the table keeps near copies together, as a random sample would not.
    order = np.argsort(x @ rng.normal(size=x.shape[1]).astype(x.dtype), kind="stable")
    slab = x[order[max(len(x) - _MOST_CLUMPED_ROWS, 0) // 2 :][:_MOST_CLUMPED_ROWS]].astype(np.float64)
    heights = _merge_heights(slab)
    merges = np.arange(1, len(slab) - _FEWEST_SUBJECTS + 1)
    clumps = len(slab) - merges
    before, after = heights[merges - 1 - merges // 50], heights[merges + clumps // 25]
    gaps = (after > _GAP * before + 1e-6) & (merges >= max(4, len(slab) / 50)) & (clumps**2 >= len(slab) / 2)
    gaps &= before < _WIDEST_CLUMP * np.sqrt(x[pilot.sample].var(axis=0).sum())
    if not gaps.any():
        return None
    widest = np.flatnonzero(gaps)[-1]
    radius = max(np.sqrt(before[widest] * after[widest]), 1e-6)
    # Columns with few values give equal rows by chance, and will give new rows that equal the old ones.
    shuffled = np.take_along_axis(
        slab, np.argsort(rng.random((len(slab), source.max() + 1)), axis=0)[:, source], 0
    )
    if np.sum(_merge_heights(shuffled) <= radius) > np.sum(heights <= radius) / 4:
        return None
    labels = _clumps(x, radius)
    first, second = _pairs(labels)
    loose = np.mean((x[first] - x[second]) ** 2, axis=0) > 0.5 * x[pilot.sample].var(axis=0) + 1e-12
    return labels if not loose.any() and _shared_error(pilot, labels, 2) else None


def _merge_heights(points: Floats) -> Floats:
    """The rising distances at which single linkage joins the rows."""
    points = points - points.mean(axis=0)
    squares = points @ points.T
    norms = squares.diagonal() / 2
    squares -= norms
    squares -= norms[:, None]
    return np.sqrt(2 * linkage(np.maximum(-squareform(squares, checks=False), 0), "single")[:, 2])


def _clumps(x: Floats, radius: float) -> Indices:
    _, first, copies = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    near = KDTree(x[first]).query(x[first], k=8, distance_upper_bound=radius)[1]
    rows, places = np.nonzero(near < len(first))
    graph = coo_array((np.ones(len(rows)), (rows, near[rows, places])), shape=(len(first),) * 2)
    labels = connected_components(graph, directed=False)[1][copies]
    # Numbered by their first rows, which a change of units leaves as they are.
    return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]
