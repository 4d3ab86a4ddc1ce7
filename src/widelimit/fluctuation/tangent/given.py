"""`linearise`: the tangent form of networks that are trained already."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from widelimit.fluctuation.tangent.agreement import FEWEST_TO_CHECK, contradiction
from widelimit.fluctuation.tangent.calibration import calibrate
from widelimit.fluctuation.tangent.effort import affordable_runs, usual_rank
from widelimit.fluctuation.tangent.form import TangentForm
from widelimit.fluctuation.tangent.probed import Probed, probe_count
from widelimit.fluctuation.tangent.probes import probe_rows
from widelimit.fluctuation.tangent.runs import Run, nearby_steps, predict_run, train_runs
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.interop.networks import InPlace, UserNetworks, as_list, read_networks
from widelimit.law.outliers import announce, counted_runs, outlying_runs
from widelimit.law.predictions import Predictions
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Data
from widelimit.problem.recipes import Recipe
from widelimit.problem.spec import LossName, Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import whole_number
from widelimit.runtime.errors import DivergenceError

_REPLAY_SHARE = 0.6  # Of the time of one run in PyTorch.
_REPLAY_SEED = 2**40 + 1  # Not one that the user's own networks from `train` are likely to have.
_WORST_LEVEL = 5.0  # Training settings that miss a level by more than this factor are not believed.
_ROUGH_LEVEL = 0.9  # The error of the level past which the reason asks for more networks.


def form_of(problem: Problem, runs: Sequence[Run], rank: int, probes: Floats | None = None) -> TangentForm:
    """That of these `runs`. Mean-field training that they contradict is left out."""
    theory = Theory.of(problem, runs, rank)
    scales = calibrate(theory, runs, probes)
    levels = scales.sources[0] ** 2, scales.fast
    if problem.mean_field and not 1 / _WORST_LEVEL < min(levels) <= max(levels) < _WORST_LEVEL:
        return form_of(replace(problem, training=None), runs, rank, probes)
    return TangentForm.of(theory, runs, scales, probes)


def _replays(users: UserNetworks, rank: int, *, stated: bool) -> tuple[list[Run], str]:
    """Runs of the recipe that the networks agree with, or else why there are none."""
    problem, networks = users.problem, users.networks
    if problem.training is None:
        return [], "there are no training settings"
    if users.departure:
        return [], f"we cannot replay {users.departure}"
    count = affordable_runs(problem, rank, _REPLAY_SHARE)
    if count < FEWEST_TO_CHECK and len(networks) > 1:
        return [], "checking the settings would cost more than another run"
    try:
        runs = list(
            train_runs(problem, _REPLAY_SEED, range(max(count, FEWEST_TO_CHECK)), nearby_steps(problem), None)
        )
        how = contradiction(problem, networks, [run[0] for run in runs])
    except DivergenceError:
        how = "training with these settings diverges"
    if not how:
        return runs, ""
    why = f"the networks contradict the training settings: {how}"
    if stated and len(networks) > 1:
        warnings.warn(f"The settings were left out, since {why}.", stacklevel=3)
    return [], why


def linearise(
    network: Any,
    data: Data,
    training: Recipe | None = None,
    *,
    loss: LossName | None = None,
    probes: ArrayLike | None = None,
    others: Sequence[Any] = (),
    rank: int | None = None,
) -> TangentForm:
    """How much the predictions of networks that you have trained would change with another seed.

    Args:
        network: A list of networks, trained alike from different seeds: any PyTorch modules, scikit-learn
            MLPs, `TrainedMLP`s or `TrainedNetwork`s. Three are usual. One needs `training`.
        data: What they were trained on, scaled as they saw it.
        training: How they were trained, if `Adam`, `Momentum` or `SGD` describes it; scikit-learn's models
            say so themselves. The recipe is then replayed for part of the time of one run in PyTorch, and
            the replays count if your networks agree with them. A `TrainedNetwork` under `SGD` and squared
            loss needs no replay, and none is trained.
        loss: `"squared"` or `"cross_entropy"`. By default it is worked out from the networks and the data.
        probes: Unlabelled rows like those that you will ask about, (rows, inputs). The level is set there,
            and else at rows that are made from the table's.
        others: More networks, as if they were in the list.
        rank: How many training rows span the kernel; by default 384, or 512 for a `TrainedNetwork` under
            `SGD`, which uses a table of up to twice as many whole. Time per query grows in proportion.

    Returns:
        The form, whose `law(x)` answers at any queries.

    Raises:
        ValueError: The networks are copies, differ in architecture, or do no better than a constant on
            `data`; or there is one network, and nothing to set the level of its spread.

    Example:
        ```python
        law = linearise([model_a, model_b, model_c], Table(X, y)).law(X_new)
        law.std, law.error
        ```
    """
    users = read_networks([*as_list(network), *others], data, training, loss)
    problem = users.problem
    between = predict_run(problem, users.networks, probe_rows(problem.data, probe_count(problem)))
    outlying = outlying_runs(
        Predictions(between, problem.output_kind, "logits" if problem.classifies else "values")
    )
    warning, kept = announce(outlying, len(between)), counted_runs(outlying, len(between))
    users, count = replace(users, networks=tuple(users.networks[run] for run in kept)), len(kept)
    if isinstance(problem.network, InPlace):
        problem = replace(problem, network=replace(problem.network, networks=users.networks))
    rank = usual_rank(problem) if rank is None else whole_number("rank", rank)
    given = None if probes is None else users.rows("probes", probes)
    with single_blas_thread():
        replays, why = ([], "") if problem.mean_field else _replays(users, rank, stated=training is not None)
        if why and count == 1:
            raise ValueError(
                f"One network cannot show how far retrainings differ, and {why}. Train a second with another "
                "seed, and give both in a list."
            )
        runs = [(each,) * (len(replays[0]) if replays else 1) for each in users.networks] + replays
        form = form_of(replace(problem, training=None) if why else problem, runs, rank, given)
    if problem.mean_field and form.problem.training is None:
        why = "the spread of the networks contradicts the training settings"
    reason = f"It rests on {count} given network{'s' * (count > 1)}"
    if replays:
        reason += f" and {len(replays)} replays of the recipe."
    else:
        reason += f" alone, since {why}." if why else "."
    if isinstance(form.accuracy, Probed) and form.accuracy.fit.modes.level_error > _ROUGH_LEVEL:
        reason += " A few modes carry the spread, so only more networks can tell its size well."
    return replace(form, reason=reason + warning, users=users, outlying=outlying)
