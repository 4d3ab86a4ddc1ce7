"""`widelimit stability`, `compare` and `changes`, on predictions that any framework saved."""

import glob
import json as json_format
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option
from typer.core import TyperCommand

import widelimit as wl
from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, open_output, print_json, save_figure
from widelimit.tables.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

    from widelimit.cli.saved_runs import SavedRuns

WORSE = 3
_PRINTED_ROWS = 10

Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="Match rows by this, not by position.")]
Truth = Annotated[Path | None, Option(metavar="FILE", help="The true label or value of each row.")]
Target = Annotated[str, Option(metavar="COLUMNS", help="The truth's column, in --truth or else in the runs.")]
Outputs = Annotated[
    Literal["values", "logits", "probabilities", "labels"] | None, Option(help="What the predictions are.")
]
Columns = Annotated[str, Option(metavar="NAMES", help="The columns of predictions, as in p_cat,p_dog.")]
Classes = Annotated[str, Option(metavar="NAMES", help="Each column's class; for one column, as in no,yes.")]
Metric = Annotated[
    Literal["accuracy", "log_loss", "auc", "f1", "rmse", "mae"] | None,
    Option(help="By default, accuracy for classes and rmse for values."),
]
Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the rows as CSV.")]
Json, Plot = options.Json, options.Plot


class SeveralFiles(TyperCommand):
    """A command in which one flag takes all the files that a shell's pattern expands to."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, flag = list[str](), ""
        for word in args:
            if word.startswith("-") and word != "-":
                flag = word.partition("=")[0]
            elif flag in ("--a", "--b", "--runs", "--new") and words[-1] != flag:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)


@options.reads_a_table
def stability(
    runs: Annotated[list[Path], Argument(metavar="RUNS...", help="Two or more runs of one recipe.")],
    key: Id = None,
    outputs: Outputs = None,
    truth: Truth = None,
    target: Target = "",
    metric: Metric = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Report each slice of the rows.")] = None,
    columns: Columns = "",
    classes: Classes = "",
    output: Output = None,
    plot: Plot = None,
    json: Json = False,
    *,
    settings: Settings,
) -> None:
    """From saved runs: what another seed would change, and whether a run is broken."""
    if metric and not (truth or target):
        raise BadParameter("it needs --truth or --target.", param_hint="--metric")
    with _saved([runs], [output, plot], settings, truth, key, by, outputs, target, columns, classes) as saved:
        law, lines = _law(saved)
        facts = {"runs": saved.names[0], "outlying_runs": _outlying(law, saved)}
        table, measure = law.to_frame().reset_index(), "std"
        table.index = saved.ids[table.pop("query")]
        if saved.outputs == "values":
            whole = law.by_slice([0] * len(saved.ids)).iloc[0]
            facts |= {"std": whole["std"], "std_error": whole["std_error"]}
            lines.append("Over seeds, a prediction's std is {std:.3g} ± {std_error:.2g}.".format_map(facts))
        else:
            table, measure = table[["label", "flip_probability"]], "flip_probability"
            facts |= {"churn": law.churn, "churn_error": law.churn_error}
            lines.append(f"Two retrainings disagree on {law.churn:.2%} ± {law.churn_error:.2%} of the rows.")
        scored = () if saved.y is None else (metric or saved.usual_metric, saved.y)
        if scored:
            facts |= {"metric": scored[0], "spread": asdict(spread := law.spread(*scored))}
            lines.append(f"Over seeds, {scored[0]} is {spread}.")
        if by is not None:
            facts["slices"] = slices = law.by_slice(saved.groups, *scored)
            lines += ["Least stable slices:", _printed(slices)]
    facts["least_stable"] = worst = table.nlargest(_PRINTED_ROWS, measure)
    lines += ["Least stable rows:", _printed(worst)]
    _report(
        saved,
        lines,
        facts,
        json,
        table,
        output,
        plot,
        lambda: wl.plot_stability(law, names=saved.ids.tolist()),
    )


@options.reads_a_table
def compare(
    a: Annotated[list[Path], Option("--a", metavar="RUNS...", help="Runs of the old recipe.")],
    b: Annotated[list[Path], Option("--b", metavar="RUNS...", help="Runs of the new recipe.")],
    key: Id = None,
    outputs: Outputs = None,
    truth: Truth = None,
    target: Target = "",
    metric: Metric = None,
    groups: Annotated[str | None, Option(metavar="COLUMN", help="Names rows that belong together.")] = None,
    level: Annotated[float, Option(help="That of the intervals, and of the verdict.")] = 0.95,
    fail: Annotated[
        bool, Option("--fail-if-worse", help=f"Exit with {WORSE} if B is worse beyond luck.")
    ] = False,
    columns: Columns = "",
    classes: Classes = "",
    output: Output = None,
    plot: Plot = None,
    json: Json = False,
    *,
    settings: Settings,
) -> None:
    """From saved runs: whether B is better than A, or it was luck."""
    if not (truth or target):
        raise BadParameter(
            "give it, or name the runs' own column of true values with --target.", param_hint="--truth"
        )
    import pandas as pd

    with _saved(
        [a, b], [output, plot], settings, truth, key, groups, outputs, target, columns, classes
    ) as saved:
        metric = metric or saved.usual_metric
        result = wl.compare(
            *saved.runs, saved.y, metric=metric, outputs=saved.outputs, level=level, groups=saved.groups
        )
    if fail and result.interval.low == -float("inf"):  # Such a check could never fail.
        raise ValueError("--fail-if-worse needs runs that show how far seeds move the metric; give more.")
    result = replace(result, notes=tuple(map(saved.by_file, result.notes)))
    sides = [side for side, names in zip("ab", saved.names, strict=True) for _ in names]
    files = pd.Index(saved.names[0] + saved.names[1], name="run")
    table = pd.DataFrame({"recipe": sides, metric: [*result.a.scores, *result.b.scores]}, files)
    names = "metric level difference interval interval_over_rows p_value winner runs_needed verdict notes"
    facts = {name: getattr(result, name) for name in names.split()}
    facts |= {"mean_a": result.a.mean, "mean_b": result.b.mean, "runs": table}
    _report(saved, [str(result)], facts, json, table, output, plot, lambda: wl.plot_comparison(result))
    if fail and result.winner == "a":
        raise Exit(WORSE)


@options.reads_a_table
def changes(
    runs: Annotated[list[Path], Option(metavar="RUNS...", help="Two or more runs of the old recipe.")],
    new: Annotated[list[Path], Option(metavar="RUNS...", help="One or more runs of the updated model.")],
    key: Id = None,
    outputs: Outputs = None,
    truth: Truth = None,
    target: Target = "",
    columns: Columns = "",
    classes: Classes = "",
    output: Output = None,
    plot: Plot = None,
    json: Json = False,
    *,
    settings: Settings,
) -> None:
    """From saved runs: the rows that an update changed beyond luck."""
    with _saved(
        [runs, new], [output, plot], settings, truth, key, None, outputs, target, columns, classes
    ) as saved:
        law, lines = _law(saved)
        result = wl.changes(law, saved.runs[1], saved.y)
    table = result.to_frame()
    table.index = saved.ids[table.index]
    facts = {name: getattr(result, name) for name in ("seen", "expected", "expected_error", "note")}
    for name, rows in (("fixed", result.fixed), ("broken", result.broken)):
        facts[name] = None if rows is None else len(rows)
    facts |= {"outlying_runs": _outlying(law, saved), "changed": table}
    lines += [*str(result).splitlines()[:2], *[_printed(table)][: len(table)]]
    _report(saved, lines, facts, json, table, output, plot, lambda: wl.plot_changes(result))


@contextmanager
def _saved(
    sets: list[list[Path]], written: list[Path | None], settings: Settings, truth: Path | None, *given: Any
) -> Iterator["SavedRuns"]:
    """Read the runs. Within the block, the library's refusals name files in place of runs' numbers."""
    # Windows' shells leave patterns as they are.
    sets = [[it for path in paths for it in _expanded(path)] for paths in sets]
    (output, plot), inputs = written, [path for paths in sets for path in paths]
    check_figure(plot)
    check_outputs(written, [*inputs, *filter(None, [truth])])
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".tsv", ".json", ".npy"):
        raise ValueError(f"rows are written as CSV; name the output {output.stem}.csv.")
    from widelimit.cli.saved_runs import read_runs

    saved = read_runs(sets, settings, truth, *given)
    try:
        yield saved
    except ValueError as error:
        error.args = (saved.by_file(str(error)),)
        raise


def _expanded(path: Path) -> list[Path]:
    return [path] if path.exists() else [*map(Path, sorted(glob.glob(str(path))))] or [path]


def _law(saved: "SavedRuns") -> tuple[Any, list[str]]:
    """That of the first set of runs, and what to say of a broken one."""
    if len(saved.runs[0]) < 2:
        raise ValueError("give two or more runs: a file each, or one .npy of shape (runs, rows, outputs).")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Run \d+ ")
        law = wl.stability(saved.runs[0], outputs=saved.outputs)
    return law, [f"{name} was left out as broken: it {why}." for name, why in _outlying(law, saved).items()]


def _outlying(law: Any, saved: "SavedRuns") -> dict[str, str]:
    return {saved.names[0][run]: why for run, why in law.outlying_runs.items()}


def _printed(table: "pd.DataFrame") -> str:
    from widelimit.tables.names import tidy

    top = table.head(_PRINTED_ROWS).reset_index(allow_duplicates=True).rename(columns=tidy)
    text = top.map(lambda it: tidy(it) if isinstance(it, str) else it).to_string(
        index=False, float_format="{:.4g}".format
    )
    return text + f"\n... and {len(table) - len(top):,} more" * (len(table) > len(top))


def _plain(value: Any) -> Any:
    """For JSON, in which a table is a list of rows and infinity is null."""
    return value.reset_index().to_dict("records") if hasattr(value, "columns") else value.item()


def _report(
    saved: "SavedRuns",
    lines: list[str],
    facts: dict[str, Any],
    json: bool,
    table: "pd.DataFrame",
    output: Path | None,
    plot: Path | None,
    draw: Callable[[], Any],
) -> None:
    if output:
        from widelimit.cli.writing import text_cells, write_header, write_rows
        from widelimit.tables.arrow import as_text, to_arrow

        rows = table.reset_index()
        with open_output(output) as file:
            write_header(file, list(rows))
            write_rows(file, [text_cells(as_text(to_arrow(it)).fill_null("")) for _, it in rows.items()])
    if plot:
        save_figure(draw(), plot)
    if json:
        facts = {"outputs": saved.outputs, "rows": len(saved.ids), "reading": saved.reading} | facts
        print_json(json_format.loads(json_format.dumps(facts, default=_plain), parse_constant=lambda _: None))
    else:
        print(saved.reading, *lines, sep="\n")
