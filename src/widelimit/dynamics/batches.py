"""The rows of each step, drawn on the host a block of steps at a time.

The loop therefore compiles once for any table, target, seed and length, and a seed gives the same batches on
every device. A member's rows never depend on the members beside it.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import cast

import numpy as np

from widelimit.problem.data import Data, Population, Table
from widelimit.runtime.arrays import Floats, Indices


class Stream(IntEnum):
    """What each member draws. The numbers fix every seeded result, those in checkpoints too."""

    INITIAL_WEIGHTS, ROWS, KICKS, BOOTSTRAP = range(4)

    def of(self, seed: int, members: Sequence[int], order: int = 0) -> list[np.random.Generator]:
        """One generator for each member. Each `order` gives other ones."""
        key = (int(self), order) if order else (int(self),)
        return [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(k, *key))) for k in members]


def independent_rows(
    data: Sequence[Data], rngs: Sequence[np.random.Generator], steps: int, size: int, block: int
) -> Iterator[tuple[Floats, Floats, None]]:
    """Blocks of batches drawn with replacement: inputs (members, steps, size, inputs) and their targets.

    `steps` is `block`, or less for a run that ends within its first block.
    """
    while True:
        if isinstance(data[0], Population):
            x, y = data[0].draw_each(rngs, steps * size, of=block * size)
        else:
            tables = cast(Sequence[Table], data)
            rows = [table.draw_rows(rng, steps * size) for table, rng in zip(tables, rngs, strict=True)]
            x, y = data[0].take(np.array(rows))  # Bootstrap samples differ only in their weights.
        yield x.reshape(len(x), steps, size, -1), y.reshape(len(y), steps, size, *y.shape[2:]), None


def shuffled_rows(
    tables: Sequence[Table], rngs: Sequence[np.random.Generator], steps: int, size: int
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Blocks of batches from shuffled epochs, with each row's share of its batch's loss."""
    streams = [_epochs(table, rng, steps, size) for table, rng in zip(tables, rngs, strict=True)]
    for blocks in zip(*streams, strict=True):
        parts = []
        for table, rows in zip(tables, blocks, strict=True):
            real = rows >= 0
            shares = table.epoch_weights[rows] * real / real.sum(axis=1, keepdims=True)
            parts.append((*table.take(np.where(real, rows, rows[:, :1])), shares.astype(np.float32)))
        x, y, shares = map(np.array, zip(*parts, strict=True))
        yield x, y, shares


def _epochs(table: Table, rng: np.random.Generator, steps: int, size: int) -> Iterator[Indices]:
    """Row numbers (steps, size), where −1 pads the last batch of an epoch."""
    count, waiting = len(table.epoch), np.empty((0, size), np.intp)
    batches = -(-count // size)
    while True:
        if len(waiting) < steps:
            epochs = np.full((-(-(steps - len(waiting)) // batches), batches * size), -1)
            epochs[:, :count] = rng.permuted(np.broadcast_to(table.epoch, (len(epochs), count)), axis=1)
            waiting = np.concatenate([waiting, epochs.reshape(-1, size)])
        yield waiting[:steps]
        waiting = waiting[steps:]
