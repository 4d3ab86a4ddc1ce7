"""CPU time and memory of reading a table, beside pandas.read_csv, which leaves dates and amounts as text.

python benchmarks/reading.py [--rows 1000000] [FORM ...]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from widelimit.tables.inference import fit_schema
from widelimit.tables.settings import Settings
from widelimit.tables.training import Roles, read_training

FORMS = ("csv", "german", "parquet")


def write(path: Path, form: str, rows: int) -> None:
    """Twenty columns: 15 of numbers, one with gaps; three of categories; dates; and the target."""
    rng = np.random.default_rng(0)
    columns = {f"x{at}": (rng.normal(size=rows) * 10 ** (at % 4)).round(at % 5 + 1) for at in range(15)}
    columns["x0"] = pa.array(columns["x0"], mask=rng.random(rows) < 0.1)
    columns |= {
        f"c{size}": pa.array([f"level {i}" for i in range(size)]).take(rng.integers(0, size, rows))
        for size in (2, 5, 12)
    }
    columns |= {"day": pa.array(np.datetime64("2020-01-01") + rng.integers(0, 1500, rows))}
    table = pa.table(columns | {"y": rng.normal(size=rows).round(4)})
    if form == "parquet":
        parquet.write_table(table, path)
    elif form == "csv":
        csv.write_csv(table, path)
    else:
        text = [pc.replace_substring(column.cast("str"), ".", ",") for column in table.columns]
        text[-2] = pc.replace_substring_regex(text[-2], r"(\d+)-(\d+)-(\d+)", r"\3.\2.\1")
        options = csv.WriteOptions(delimiter=";", quoting_style="none")
        csv.write_csv(pa.table(text, table.column_names), path, options)


def to_fit(path: Path, form: str) -> tuple:
    data = read_training(path, Roles("y"), Settings())
    return data.file, fit_schema(data.frame, data.weights, data.target)[0]


def to_predict(path: Path, file, schema) -> None:
    with file.open_rows(path, schema, Settings()) as table:
        for frame in table.batches:
            schema.encode(schema.values(frame))


def by_pandas(path: Path, form: str) -> None:
    if form == "parquet":
        pd.read_parquet(path)
    else:
        pd.read_csv(path, **({"sep": ";", "decimal": ","} if form == "german" else {}))


def measured(job, *arguments) -> tuple:
    start = time.process_time()
    result = job(*arguments)
    return result, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_a_new_process(job, *arguments) -> tuple:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measured, (job, *arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS, help=", ".join(FORMS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| File | To fit | To predict | pandas alone |\n|---|---|---|---|")
    for form in options.forms:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"table.{form}")
            in_a_new_process(write, path, form, options.rows)
            fit = in_a_new_process(to_fit, path, form)
            runs = fit, in_a_new_process(to_predict, path, *fit[0]), in_a_new_process(by_pandas, path, form)
        print(f"| {form} |", *(f"{seconds:.1f} s, {memory:,.0f} MB |" for _, seconds, memory in runs))


if __name__ == "__main__":
    main()
