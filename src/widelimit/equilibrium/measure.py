"""The Gibbs minimiser as a result: predictions, densities, kernel, fluctuations and sampled networks."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve

from widelimit.dynamics.network import TrainedNetwork
from widelimit.equilibrium.bounds import Bound, amplitude_moments, gibbs_bounds
from widelimit.equilibrium.design import DesignMatrix, double_precision, potential_at
from widelimit.equilibrium.dual import Expansion, GibbsSolution
from widelimit.equilibrium.given import GivenField
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.checks import checked_seed, input_rows, whole_number
from widelimit.runtime.memory import require_memory

_NODES_PER_CHUNK = 2048
# Up to this many rows, the covariance conditions on them all, and beyond it on their stiff directions.
_EXACT_ROWS = 512


@dataclass(frozen=True, eq=False)
class Gibbs:
    """The minimiser ρ*(da, dz) = ν*(dz)·N(−s*(z)/λ, β/λ)(da), from `gibbs`.

    With `gibbs(field=s)` it is the measure ρ_s, and s takes the place of s* everywhere below.

    Methods take inputs `x` as (queries, inputs), and hidden parameters `z` as (points, inputs + 1), and give
    one number for each row unless they say otherwise. A row of `z` is (w, b) of φ_z(x) = act(w·x + b); negate
    b, going in and coming out, if your neuron is act(w·x − b).

    Attributes:
        loss: ½E(ŷ − y)². For a population, y is the target without its noise.
        free_energy: `loss` + β·KL(ρ* ‖ prior).
        log_partition: log Z*, where Z* is the mean of exp(s*²/(2λβ)) under the prior ν₀ of z.
        error: The estimated error of the predictions, as a root mean square over the data, in units of y.
        free_energy_error: The estimated error of `free_energy`; over β, that of `log_partition`.
        method: `"lattice"` or `"particles"`.
    """

    loss: float
    free_energy: float
    log_partition: float
    error: float
    free_energy_error: float
    method: str
    _solution: GibbsSolution = dataclasses.field(repr=False)

    @classmethod
    def of(cls, solution: GibbsSolution) -> "Gibbs":
        """The result for a solver's solution."""
        tilt, method = solution.tilt, "particles" if solution.replicates else "lattice"
        errors = solution.error, float(solution.free_energy_error)
        return cls(tilt.loss, tilt.free_energy, tilt.log_partition, *errors, method, solution)

    def _inputs(self, x: ArrayLike, name: str = "x") -> Floats:
        data = self._solution.dual.objective.data
        return input_rows(name, x, data.dim, data.columns)

    def _hidden(self, z: ArrayLike) -> Floats:
        return input_rows("z", z, self._solution.dual.objective.hidden_size).T

    def _predict(self, expansion: Expansion, x: Floats) -> Floats:
        with double_precision():
            return expansion.at(self._solution.dual.objective.form, x)

    def predict(self, x: ArrayLike) -> Floats:
        """ŷ(x) = ∫ a·φ_z(x) dρ* at each query."""
        return self._predict(Expansion.of(self._solution.tilt), self._inputs(x))

    def prediction_error(self, x: ArrayLike) -> Floats:
        """The estimated error of `predict` at each query. Far from the data it can be well above `error`."""
        queries, replicates, prediction = self._inputs(x), self._solution.replicates, self.predict(x)
        square = sum((self._predict(other, queries) - prediction) ** 2 for other in self._solution.others)
        if replicates:
            each = [self._predict(one, queries) for one in replicates]
            square += np.var(each, axis=0, ddof=1) / len(each)
        return np.asarray(np.sqrt(square))

    def field(self, z: ArrayLike) -> Floats:
        """s*(z) = E[(ŷ − y)·φ_z(x)]."""
        with double_precision():
            return self._solution.dual.field(self._solution.tilt.residual, self._hidden(z))

    def implied_field(self, z: ArrayLike) -> Floats:
        """−λ·E[α·φ_z(x)] with α = (K + λ)⁻¹y: the field of ridge regression with this measure's `kernel`.

        It equals `field` for the minimiser, and for no other bounded field.
        """
        dual, hidden = self._solution.dual, self._hidden(z)
        gram = self.kernel(dual.x) * np.outer(dual.root, dual.root)
        with double_precision():
            alpha = cho_solve(cho_factor(gram + dual.decay * np.eye(len(gram))), dual.target)
            return dual.design(hidden).over_rows(-dual.decay * dual.root * alpha)

    def amplitude_law(self, z: ArrayLike) -> tuple[Floats, float]:
        """The mean −s*(z)/λ, which is the ridgelet transform of y, and the variance β/λ of a given z."""
        dual = self._solution.dual
        return -self.field(z) / dual.decay, dual.amplitude_variance

    def log_density_ratio(self, z: ArrayLike) -> Floats:
        """log dν*/dν₀ = s*²/(2λβ) − log Z*."""
        return self._solution.dual.gain * self.field(z) ** 2 - self.log_partition

    def density(self, z: ArrayLike) -> Floats:
        """The density of the hidden law ν*."""
        dual, log_prior_mass = self._solution.dual, self._solution.log_prior_mass
        if log_prior_mass is None:
            raise ValueError(
                "Particles do not find the integral of exp(−V/β) for your own potential; use "
                "log_density_ratio, or nodes and weights."
            )
        with double_precision():
            log_prior = -potential_at(dual.objective, self._hidden(z)) / dual.temperature - log_prior_mass
        return np.exp(self.log_density_ratio(z) + log_prior)

    def coefficient_density(self, z: ArrayLike) -> Floats:
        """The density −s*·ν*/λ of the coefficient measure, whose integral against φ_z(x) is ŷ(x)."""
        return self.amplitude_law(z)[0] * self.density(z)

    @cached_property
    def nodes(self) -> Floats:
        """Points z, one a row, that with `weights` integrate smooth functions against ν*."""
        nodes = self._solution.tilt.nodes.T
        return np.vstack([nodes, -nodes]) if self._solution.mirrored else nodes.copy()

    @cached_property
    def weights(self) -> Floats:
        """The mass of ν* at each of `nodes`."""
        copies = 1 + self._solution.mirrored
        return np.tile(self._solution.tilt.weights, copies) / copies

    @property
    def moments(self) -> dict[str, float]:
        """`mean_absolute_amplitude` E|a|, `mean_square_amplitude` E a² and `mean_square_hidden` E|z|²."""
        absolute, square = amplitude_moments(self._solution)
        hidden = float(self.weights @ (self.nodes**2).sum(axis=1))
        return {
            "mean_absolute_amplitude": absolute,
            "mean_square_amplitude": square,
            "mean_square_hidden": hidden,
        }

    @property
    def bounds(self) -> dict[str, Bound]:
        """Each quantity that the theory bounds, as (`value`, `limit`).

        Largest values are taken over `nodes`. Limits that need a bounded activation are otherwise infinite.
        """
        with double_precision():
            return gibbs_bounds(self._solution)

    def kernel(self, x: ArrayLike, other: ArrayLike | None = None) -> Floats:
        """The learnt kernel ∫ φ_z(x)·φ_z(x') dν*, between the rows of `x` and those of `other`, or of `x`.

        ŷ is kernel ridge regression with this kernel and the penalty λ.
        """
        queries = self._inputs(x)
        others = queries if other is None else self._inputs(other, "other")
        form, tilt = self._solution.dual.objective.form, self._solution.tilt
        require_memory(32 * len(queries) * len(others), "The kernel", "use fewer inputs")
        total = np.zeros((len(queries), len(others)))
        with double_precision():
            for part in chunks(len(tilt.weights), _NODES_PER_CHUNK):
                left = DesignMatrix(form, queries, tilt.nodes[:, part]).dense()
                right = left if other is None else DesignMatrix(form, others, tilt.nodes[:, part]).dense()
                total += (left * tilt.weights[part]) @ right.T
        return total

    def covariance(self, x: ArrayLike, *, width: int) -> Floats:
        """The covariance of ŷ, of shape (queries, queries), in the equilibrium of a network of this width.

        To leading order it is (C − C_·N (C_NN + NβI)⁻¹ C_N·)/width, where C = Cov(a·φ_z(x), a·φ_z(x'))
        under ρ*: the loss holds the neurons together, so it is far below C/width.
        """
        queries, width = self._inputs(x), whole_number("width", width)
        dual, tilt = self._solution.dual, self._solution.tilt
        if isinstance(dual, GivenField):
            raise ValueError("Networks fluctuate round the minimiser only; call gibbs without field.")
        require_memory(32 * len(queries) ** 2, "The covariance", "use fewer queries")
        coefficients, deviations = Expansion.of(tilt).coefficients, np.sqrt(dual.square_masses(tilt))
        with double_precision():
            exact = len(dual.x) <= _EXACT_ROWS
            basis = (np.eye(len(dual.x)) if exact else dual.stiff_directions(tilt, 2048, 1e-6)) * dual.root
            # C of the directions in the rows and the queries together, from the moments of a·φ.
            size = len(basis)
            mean, joint = np.zeros(size + len(queries)), np.zeros((size + len(queries),) * 2)
            for part in chunks(len(deviations), _NODES_PER_CHUNK):
                z = tilt.nodes[:, part]
                asked = DesignMatrix(dual.objective.form, queries, z).dense()
                values = np.vstack([dual.design(z).over_rows(basis), asked])
                mean += values @ coefficients[part]
                values *= deviations[part]
                joint += values @ values.T
            joint -= np.outer(mean, mean)
            factor = cho_factor(joint[:size, :size] + dual.temperature * np.eye(size))
            covariance = joint[size:, size:] - joint[size:, :size] @ cho_solve(factor, joint[:size, size:])
        return (covariance + covariance.T) / (2 * width)

    def sample(self, width: int, *, seed: int = 0) -> TrainedNetwork:
        """A network of independent neurons a·act(w·x + b) from ρ*, with (w, b) drawn from `nodes`.

        Its error falls as 1/√width. Being independent, the neurons scatter ŷ more than `covariance` says.
        """
        width, rng = whole_number("width", width), np.random.default_rng(checked_seed(seed))
        require_memory(40 * width * (self.nodes.shape[1] + 1), "The sampled network", "reduce width")
        distinct, drawn = np.unique(rng.choice(len(self.weights), width, p=self.weights), return_inverse=True)
        means, variance = self.amplitude_law(self.nodes[distinct])
        amplitudes = rng.normal(means[drawn], variance**0.5)
        return self._solution.dual.objective.network(np.vstack([amplitudes, self.nodes[distinct[drawn]].T]))
