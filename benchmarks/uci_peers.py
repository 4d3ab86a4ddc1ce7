"""The peers of the UCI benchmark. Each is fitted on (X, y) and returns `predict(X)`.

`predict` gives the mean, the standard deviation (None where the method has none) and a 90% interval.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

MEMBERS, UNITS, BATCH, RATE, CHECKPOINTS = 5, 50, 128, 0.03, 60


def gaussian(mean, std):
    return mean, std, *norm.interval(0.9, mean, std)


def _heads(weights, x):
    hidden, bias, top, offset = weights
    mean, raw = (jax.nn.relu(x @ hidden + bias) @ top + offset).T
    return mean, jax.nn.softplus(raw) + 1e-6


def _loss(weights, x, y, beta):
    mean, variance = _heads(weights, x)
    nll = (jnp.log(variance) + (y - mean) ** 2 / variance) / 2
    return jnp.mean(nll * jax.lax.stop_gradient(variance) ** beta)


@jax.jit
def _train_member(weights, x, y, batches, held_x, held_y):
    """Adam with cosine decay on the β-NLL loss; returns the checkpoint with the best held-out NLL."""
    steps = batches.shape[0] * batches.shape[1]

    def step(state, rows):
        weights, first, second, count = state
        gradient = jax.grad(_loss)(weights, x[rows], y[rows], 0.5)
        first = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, first, gradient)
        second = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new**2, second, gradient)
        rate = RATE * (1 + jnp.cos(jnp.pi * count / steps)) / 2
        rate *= jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, first, second)
        return (weights, first, second, count + 1), None

    def stretch(state, rows):
        state, _ = jax.lax.scan(step, state, rows)
        return state, (state[0], _loss(state[0], held_x, held_y, 0.0))

    zeros = jax.tree.map(jnp.zeros_like, weights)
    _, (checkpoints, losses) = jax.lax.scan(stretch, (weights, zeros, zeros, 1.0), batches)
    return jax.tree.map(lambda stack: stack[jnp.nanargmin(losses)], checkpoints)


def deep_ensemble(X, y):
    """Five networks of 50 ReLU units with mean and variance heads; 6,000 steps, or 50 epochs if more."""
    rng, scaler, centre, scale = np.random.default_rng(0), StandardScaler().fit(X), y.mean(), y.std()
    x, target = scaler.transform(X), (y - centre) / scale
    held, kept = np.split(rng.permutation(len(y)), [len(y) // 10])
    steps, inputs = max(6000, 50 * len(kept) // BATCH), X.shape[1]
    layers = [((inputs, UNITS), inputs), ((UNITS,), inputs), ((UNITS, 2), UNITS), ((2,), UNITS)]
    members = []
    for _ in range(MEMBERS):
        start = [rng.uniform(-1, 1, shape) / np.sqrt(fan_in) for shape, fan_in in layers]
        batches = rng.choice(kept, (CHECKPOINTS, steps // CHECKPOINTS, BATCH))
        members.append(jax.block_until_ready(_train_member(start, x, target, batches, x[held], target[held])))

    def predict(X):
        means, variances = np.stack([_heads(member, scaler.transform(X)) for member in members], axis=1)
        return gaussian(centre + scale * means.mean(0), scale * np.sqrt(variances.mean(0) + means.var(0)))

    return predict


def gaussian_process(X, y):
    """Constant × Matérn 5/2 with a length per input, plus white noise."""
    scaler = StandardScaler().fit(X)
    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5) + WhiteKernel()
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit(scaler.transform(X), y)
    return lambda X: gaussian(*model.predict(scaler.transform(X), return_std=True))


def random_features(X, y):
    """Ridge regression on 128 fixed tanh features, with their scale and its penalty from leave-one-out."""
    scaler, inputs = StandardScaler().fit(X), X.shape[1] + 1
    weights = np.random.default_rng(0).normal(size=(inputs, 128)) / np.sqrt(inputs)

    def features(X, scale):
        return np.tanh(scale * (scaler.transform(X) @ weights[1:] + weights[0]))

    fits = {scale: RidgeCV(np.logspace(-8, 2, 21)).fit(features(X, scale), y) for scale in (0.25, 0.5, 1, 2)}
    scale = max(fits, key=lambda scale: fits[scale].best_score_)
    return lambda X: gaussian(fits[scale].predict(features(X, scale)), np.sqrt(-fits[scale].best_score_))


def ngboost(X, y):
    """NGBoost's defaults."""
    from ngboost import NGBRegressor

    model = NGBRegressor(verbose=False, random_state=0).fit(X, y)

    def predict(X):
        law = model.pred_dist(X)
        return gaussian(law.loc, law.scale)

    return predict


def mapie(X, y):
    """Five-fold cross-conformal intervals round default histogram boosting."""
    from mapie.regression import CrossConformalRegressor

    trees = HistGradientBoostingRegressor(random_state=0)
    model = CrossConformalRegressor(trees, confidence_level=0.9, cv=5, random_state=0).fit_conformalize(X, y)

    def predict(X):
        mean, bounds = model.predict_interval(X)
        return mean, None, bounds[:, 0, 0], bounds[:, 1, 0]

    return predict
