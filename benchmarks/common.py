"""What the benchmarks share: the UCI tables, timing, and Markdown tables."""

import time
from pathlib import Path

import numpy as np

UCI = {
    "yacht": "yacht",
    "energy": "energy",
    "concrete": "concrete",
    "power-plant": "power-plant",
    "protein": "protein-tertiary-structure",
}


def uci_split(folder, name, split=0, *, standardise=False):
    """Training inputs and targets, then test inputs and targets, of one standard split."""
    root = Path(folder) / UCI[name] / "data"
    table = np.loadtxt(root / "data.txt")
    inputs, target, train, test = (
        np.loadtxt(root / f"index_{part}.txt", dtype=int)
        for part in ("features", "target", f"train_{split}", f"test_{split}")
    )
    if standardise:
        table = (table - table[train].mean(axis=0)) / table[train].std(axis=0)
    return table[train][:, inputs], table[train, target], table[test][:, inputs], table[test, target]


def cpu_seconds(function, repeats=3):
    """The least CPU time of `repeats` calls after one to warm up, and the last result."""
    result, times = function(), []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def seconds_of(function, least=0.1):
    """The mean CPU time of warm calls, over at `least` so many seconds."""
    start, calls = time.process_time(), 0
    while time.process_time() - start < least:
        function()
        calls += 1
    return (time.process_time() - start) / calls


def print_table(header, rows):
    """Print a Markdown table, a row as soon as it is known."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
