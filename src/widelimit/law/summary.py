"""A law or an ensemble as a table that people can read."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_ROWS = 20


def to_frame(result: Any, *, of_outputs: bool = True) -> "pd.DataFrame":
    """One row for each prediction. With classes, each query has one row, which describes its top logit."""
    import pandas as pd

    kind = result.output_kind
    columns = {name: getattr(result, name) for name in ("mean", "mean_error", "std", "error")}
    axes = ["query", "output"] if of_outputs and kind.count > 1 else ["query"]
    if of_outputs and kind.classes is not None:
        if kind.count > 1:
            top, axes = result.mean.argmax(axis=-1)[..., None], ["query"]
            columns = {name: np.take_along_axis(array, top, -1)[..., 0] for name, array in columns.items()}
        columns = {"label": result.labels, "flip_probability": result.flip_probability} | columns
    shape = columns["mean"].shape
    index = pd.MultiIndex.from_product(map(range, shape), names=["time", *axes][-len(shape) :])
    index = index if len(shape) > 1 else index.get_level_values(0)
    return pd.DataFrame({name: array.ravel() for name, array in columns.items()}, index)


def printed(result: Any, title: str, *, of_outputs: bool = True) -> str:
    """The title and the table. With classes, the least stable rows come first."""
    frame, lines = to_frame(result, of_outputs=of_outputs), [title]
    if "label" in frame:
        frame = frame.sort_values("flip_probability", ascending=False, kind="stable")
        if np.ndim(result.churn) == 0:
            doubt = f" ± {result.churn_error:.2%}" if hasattr(result, "churn_error") else ""
            lines.append(f"Two retrainings disagree on {result.churn:.2%}{doubt} of the queries.")
        lines.append("Least stable first; mean and std are those of the leading logit.")
    formats = {"flip_probability": "{:.1%}".format, "error": "{:.1%}".format}
    lines.append(frame.head(_PRINTED_ROWS).to_string(formatters=formats, float_format="{:.4g}".format))
    if len(frame) > _PRINTED_ROWS:
        lines.append(f"The other {len(frame) - _PRINTED_ROWS:,} rows are in to_frame().")
    return "\n".join([*lines, "error is the relative standard error of std², about twice that of std."])
