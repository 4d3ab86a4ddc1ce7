"""The minimiser of the free energy: where noisy training of a very wide network ends."""

from collections.abc import Callable
from functools import partial
from typing import Literal, cast

import numpy as np

from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.dual import Dual
from widelimit.equilibrium.given import Field, GivenField, sample_given_field
from widelimit.equilibrium.lattice import MOST_HIDDEN, solve_on_lattice
from widelimit.equilibrium.measure import Gibbs
from widelimit.equilibrium.objective import Objective, Potential
from widelimit.equilibrium.particles import solve_with_particles
from widelimit.problem.data import Data, Rule
from widelimit.problem.functions import Watched
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.smoothness import require_smooth
from widelimit.runtime.checks import checked_seed, real_number

_TIGHTEST, _PARTICLE_TOLERANCE = 1e-10, 0.05
_FIELD_PROBES = 64
_POPULATION_ROWS = 1024  # For the loss of a given field's particles.


def gibbs(
    data: Data,
    *,
    amplitude_decay: float,
    hidden_decay: float | None = None,
    temperature: float,
    neuron: AnyNeuron | None = None,
    potential: Potential | None = None,
    field: Field | None = None,
    method: Literal["auto", "lattice", "particles"] = "auto",
    tolerance: float | None = None,
    seed: int = 0,
) -> Gibbs:
    """The law ρ* of one neuron (a, z) that minimises ½E(ŷ − y)² + β·KL(ρ ‖ prior).

    The prior is proportional to exp(−(λa²/2 + V(z))/β). `langevin` tends to ρ* as width and time grow.

    Args:
        data: A `Table` or a `Population`. Nothing is rescaled.
        amplitude_decay: λ, above 0.
        hidden_decay: κ in V(z) = κ|z|²/2, above 0.
        temperature: β, above 0. For β = 0, see `stationary`.
        neuron: `Dense("tanh")` by default. It must be smooth, and its first parameter an amplitude.
        potential: Any confining V, as a JAX function of one vector z = (w, b), in place of `hidden_decay`.
        field: Any bounded function s from rows z, of shape (points, inputs + 1), to values (points,), such as
            another result's `field`. The result is then not the minimiser but the measure ρ_s, proportional
            to exp(−a·s(z)/β) times the prior; `data` only sets its loss. Rows are (w, b) of act(w·x + b).
        method: `"lattice"` is quadrature, for z of up to three numbers: one or two inputs. `"particles"`
            anneals interacting particles. `"auto"` takes the lattice where it can.
        tolerance: The wanted `error`, relative to the standard deviation of y. By default a lattice aims
            at 1e-6 and accepts 1e-4 when it reaches its size limit, and particles aim at 0.05. With
            `field`, it is relative to the largest |s|/λ if that is more, and a lattice accepts 0.01.
        seed: Chooses the particles. A lattice is not random.

    Returns:
        The measure, with its predictions, densities, kernel and fluctuations.

    Raises:
        UnresolvedError: The problem is too cold or too large to resolve to the tolerance.

    Example:
        ```python
        x = np.linspace(-1, 1, 32)
        limit = gibbs(Table(x, x**3), amplitude_decay=0.01, hidden_decay=0.001, temperature=0.001)
        limit.predict([0.5]), limit.error
        ```
    """
    objective = Objective.checked(data, neuron, amplitude_decay, hidden_decay, potential)
    temperature = real_number("temperature", temperature, positive=True)
    seed, size = checked_seed(seed), objective.hidden_size
    if tolerance is not None and (tolerance := real_number("tolerance", tolerance, most=1.0)) < _TIGHTEST:
        raise ValueError(f"tolerance must be at least {_TIGHTEST:g}, for rounding's sake; got {tolerance!r}.")
    if method not in ("auto", "lattice", "particles"):
        raise ValueError(f"method must be 'auto', 'lattice' or 'particles'; got {method!r}.")
    if method == "lattice" and size > MOST_HIDDEN:
        raise ValueError(
            f"A lattice serves at most {MOST_HIDDEN} hidden parameters, and this neuron has {size}; "
            "use method='particles'."
        )
    if not (field is None or callable(field)):
        raise ValueError(f"field must be a function of rows z = (w, b); got {type(field).__name__}.")
    require_smooth(objective.form.neuron, data.dim)
    rng = np.random.default_rng(seed)
    dual_on: Callable[[Rule], Dual] = partial(Dual.on, objective, temperature=temperature)
    if field is not None:
        field = Watched.of("field", field, np.random.default_rng(0).standard_normal((_FIELD_PROBES, size)))
        dual_on = partial(GivenField.on, objective, temperature=temperature, function=field)
    with double_precision():
        if method != "particles" and size <= MOST_HIDDEN:
            return Gibbs.of(solve_on_lattice(dual_on, objective.data, tolerance))
        tolerance = tolerance or _PARTICLE_TOLERANCE
        if field is None:
            return Gibbs.of(solve_with_particles(objective, temperature, tolerance, rng))
        given = cast(GivenField, dual_on(objective.data.rule(_POPULATION_ROWS, rng)))
        return Gibbs.of(sample_given_field(given, tolerance, rng))
