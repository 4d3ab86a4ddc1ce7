"""How much each leading column matters to a model, and which way it moves the prediction."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from widelimit.estimators.model import TableModel
from widelimit.plots.colours import BLUE
from widelimit.runtime.arrays import Floats

_MOST_COLUMNS = 10


def plot_effects(model: TableModel, row: Floats, output: int, name: str) -> Figure:
    """Importances beside attributions: of one `row` of values, and of made-up rows that span each column."""
    importances, inputs = model.targets[0].importances, model.schema.inputs
    leading = np.argsort(-importances, kind="stable")[:_MOST_COLUMNS]
    values = np.vstack([row, model.schema.made_up_rows])
    own, *effects = model.attributions(values)[0][:, model.schema.positions, output]
    figure = Figure(figsize=(10, 2 + 0.4 * len(leading)), layout="constrained")
    bars, dots = figure.subplots(1, 2, sharey=True, width_ratios=[1, 2])
    bars.barh(range(len(leading)), importances[leading], color=BLUE)
    bars.set_yticks(range(len(leading)), [inputs[at].name for at in leading], parse_math=False)
    bars.set(title="Importance", xlabel="share of all effects", ylim=(len(leading) - 0.5, -0.5))
    for place, at in enumerate(leading):
        ranks = np.unique(values[1:, at], return_inverse=True)[1]
        ranks = ranks / max(ranks.max(), 1)
        colours = "grey" if inputs[at].kind == "category" else colormaps["coolwarm"](ranks)
        dots.scatter(np.array(effects)[:, at], place + 0.4 * (0.5 - ranks), c=colours)
    dots.plot(own[leading], range(len(leading)), "D", color="black", label="this row")
    dots.axvline(0, color="black", lw=0.5)
    dots.set_title("Direction: low values are blue, high ones red, categories grey")
    dots.set_xlabel(f"effect on {name}", parse_math=False)
    dots.legend(frameon=False, loc="lower right")
    return figure
