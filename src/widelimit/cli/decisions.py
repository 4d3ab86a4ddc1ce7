"""`widelimit stability`, `compare` and `changes`, on predictions that any framework saved."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import widelimit as wl
from widelimit.cli.output import open_output, print_json, save_figure
from widelimit.cli.run_options import Metric, Options, reads_runs
from widelimit.tables.names import tidy

if TYPE_CHECKING:
    import pandas as pd

    from widelimit.cli.saved_runs import SavedRuns

WORSE = 3
_PRINTED_ROWS = 10


@reads_runs
def stability(
    runs: Annotated[list[Path], Argument(metavar="RUNS...", help="Two or more runs of one recipe.")],
    metric: Metric = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Report each slice of the rows.")] = None,
    *,
    given: Options,
) -> None:
    """From saved runs: what another seed would change, and whether a run is broken."""
    if metric and not (given.truth or given.target):
        raise BadParameter("it needs --truth or --target.", param_hint="--metric")
    from widelimit.cli.saved_runs import SavedRuns

    with SavedRuns([runs], given, by) as saved:
        law, lines, facts = _law(saved)
        table, measure = law.to_frame().reset_index(), "std"
        table.index = saved.ids[table.pop("query")]
        if saved.outputs == "values":
            facts |= law.by_slice([0] * len(saved.ids)).iloc[0][["std", "std_error"]].to_dict()
            lines.append("Over seeds, a prediction's std is {std:.3g} ± {std_error:.2g}.".format_map(facts))
        else:
            table, measure = table[["label", "flip_probability"]], "flip_probability"
            facts |= {"churn": law.churn, "churn_error": law.churn_error}
            lines.append(f"Two retrainings disagree on {law.churn:.2%} ± {law.churn_error:.2%} of the rows.")
        if scored := () if saved.y is None else (metric or saved.usual_metric, saved.y):
            facts |= {"metric": scored[0], "spread": asdict(spread := law.spread(*scored))}
            lines.append(f"Over seeds, {scored[0]} is {spread}.")
        if by is not None:
            facts["slices"] = slices = law.by_slice(saved.groups, *scored)
            lines += ["Least stable slices:", _printed(slices)]
    facts["least_stable"] = worst = table.nlargest(_PRINTED_ROWS, measure)
    lines += ["Least stable rows:", _printed(worst)]
    _report(saved, lines, facts, table, lambda: wl.plot_stability(law, names=saved.ids.tolist()))


@reads_runs
def compare(
    a: Annotated[list[Path], Option("--a", metavar="RUNS...", help="Runs of the old recipe.")],
    b: Annotated[list[Path], Option("--b", metavar="RUNS...", help="Runs of the new recipe.")],
    metric: Metric = None,
    groups: Annotated[str | None, Option(metavar="COLUMN", help="Names rows that belong together.")] = None,
    level: Annotated[float, Option(help="That of the intervals, and of the verdict.")] = 0.95,
    fail: Annotated[bool, Option("--fail-if-worse", help=f"Exit with {WORSE} if B is worse.")] = False,
    *,
    given: Options,
) -> None:
    """From saved runs: whether B is better than A, or it was luck."""
    if not (given.truth or given.target):
        raise BadParameter("give it, or name a column of the runs with --target.", param_hint="--truth")
    import pandas as pd

    from widelimit.cli.saved_runs import SavedRuns

    with SavedRuns([a, b], given, groups) as saved:
        (old, new), y, kind, named = saved.runs, saved.y, saved.outputs, metric or saved.usual_metric
        result = wl.compare(old, new, y, metric=named, outputs=kind, level=level, groups=saved.groups)
    if fail and math.isinf(result.interval.low):  # Such a check could never fail.
        raise ValueError("--fail-if-worse needs runs that show how far seeds move the metric; give more.")
    result = replace(result, notes=tuple(map(saved.by_file, result.notes)))
    scores = {"recipe": ["a"] * len(old) + ["b"] * len(new), named: [*result.a.scores, *result.b.scores]}
    table = pd.DataFrame(scores, pd.Index(saved.names[0] + saved.names[1], name="run"))
    names = "metric level difference interval interval_over_rows p_value winner runs_needed verdict notes"
    facts = {name: getattr(result, name) for name in names.split()}
    facts |= {"mean_a": result.a.mean, "mean_b": result.b.mean, "runs": table}
    _report(saved, [str(result)], facts, table, lambda: wl.plot_comparison(result))
    if fail and result.winner == "a":
        raise Exit(WORSE)


@reads_runs
def changes(
    runs: Annotated[list[Path], Option(metavar="RUNS...", help="Two or more runs of the old recipe.")],
    new: Annotated[list[Path], Option(metavar="RUNS...", help="One or more runs of the updated model.")],
    *,
    given: Options,
) -> None:
    """From saved runs: the rows that an update changed beyond luck."""
    from widelimit.cli.saved_runs import SavedRuns

    with SavedRuns([runs, new], given) as saved:
        law, lines, facts = _law(saved)
        result = wl.changes(law, saved.runs[1], saved.y)
    table = facts["changed"] = result.to_frame()
    table.index = saved.ids[table.index]
    facts |= {name: getattr(result, name) for name in ("seen", "expected", "expected_error", "note")}
    facts |= {name: None if saved.y is None else len(getattr(result, name)) for name in ("fixed", "broken")}
    lines += str(result).splitlines()[:2] + [_printed(table)] * (len(table) > 0)
    _report(saved, lines, facts, table, lambda: wl.plot_changes(result))


def _law(saved: "SavedRuns") -> tuple[Any, list[str], dict[str, Any]]:
    """That of the first set of runs, with what the report and the JSON say of a broken one."""
    from widelimit.law.outliers import described

    if len(names := saved.names[0]) < 2:
        raise ValueError("give two or more runs: a file each, or one .npy of shape (runs, rows, outputs).")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Run \d+ ")
        law = wl.stability(saved.runs[0], outputs=saved.outputs)
    broken = {names[run]: why for run, why in law.outlying_runs.items()}
    lines = [described(name, why, len(names)) for name, why in broken.items()]
    return law, lines, {"runs": names, "outlying_runs": broken}


def _printed(table: "pd.DataFrame") -> str:
    top = table.head(_PRINTED_ROWS).reset_index(allow_duplicates=True).rename(columns=tidy)
    top = top.map(lambda it: tidy(it) if isinstance(it, str) else it)
    rest = f"\n... and {len(table) - len(top):,} more" * (len(table) > len(top))
    return str(top.to_string(index=False, float_format="{:.4g}".format)) + rest


def _report(
    saved: "SavedRuns",
    lines: list[str],
    facts: dict[str, Any],
    table: "pd.DataFrame",
    draw: Callable[[], Any],
) -> None:
    if saved.given.output:
        from widelimit.cli.writing import text_cells, write_header, write_rows
        from widelimit.tables.arrow import as_text, to_arrow

        rows = table.reset_index(allow_duplicates=True)
        with open_output(saved.given.output) as file:
            write_header(file, list(rows))
            write_rows(file, [text_cells(as_text(to_arrow(it)).fill_null("")) for _, it in rows.items()])
    if saved.given.plot:
        save_figure(draw(), saved.given.plot)
    if saved.given.json:  # A table becomes a list of rows, and infinity null.
        facts = {"outputs": saved.outputs, "rows": len(saved.ids), "reading": saved.reading} | facts
        text = json.dumps(
            facts, default=lambda it: it.reset_index().to_dict("records") if it.ndim else it.item()
        )
        print_json(json.loads(text, parse_constant=lambda _: None))
    else:
        print(saved.reading, *lines, sep="\n")
