"""A sampler against enumeration."""

import itertools

import jax
import numpy as np

from jaxnn.core import PyTree, Sampler
from jaxnn.energy import RBM, Boltzmann, sample
from jaxnn.energy.units import off_value

_MOST_UNITS = 10
_CHAINS = 20_000
_FALSE_ALARM = 1e-5


def check_sampler(
    sampler: Sampler,
    model: Boltzmann | RBM | None = None,
    params: PyTree = None,
    *,
    sweeps: int = 100,
) -> None:
    """Raise `AssertionError` unless a sampler's chains reach the exact distribution.

    All chains start in one state. After `sweeps`, their frequencies face a chi-squared test, free
    and clamped and at two temperatures. A sampler that is right fails about once in 10,000 times.

    Args:
        model: one of at most 10 two-state units; by default a spin machine and a binary one.
        params: by default at random.

    >>> class Idle:
    ...     def step(self, key, model, params, state, temperature, clamp):
    ...         return state, None
    >>> check_sampler(Idle())
    Traceback (most recent call last):
    AssertionError: Free chains of Boltzmann(visible=3, hidden=2) at T = 1.0 are not ...
    """
    if model is None:
        for default in (Boltzmann(3, 2, "spin"), Boltzmann(3, 2, "binary")):
            check_sampler(sampler, default, sweeps=sweeps)
        return
    if model.size > _MOST_UNITS or model.units not in ("spin", "binary"):
        raise ValueError(f"model must have at most {_MOST_UNITS} two-state units, got {model}.")
    if params is None:
        rng, shapes = np.random.default_rng(0), jax.eval_shape(model.init, jax.random.key(0))
        params = jax.tree.map(lambda p: rng.normal(0, 0.5, p.shape).astype(p.dtype), shapes)

    off = off_value("spin" if model.units == "spin" else "binary")
    states = np.array(list(itertools.product([off, 1], repeat=model.size)))
    energies = np.asarray(model.energy(params, states), float)
    start = np.where(np.arange(model.size) % 2, off, 1)
    clamps = {"Free": None, "Clamped": np.arange(model.size) % 3 == 0}
    for seed, (name, temperature) in enumerate(itertools.product(clamps, (1.0, 2.5))):
        key, clamp = jax.random.key(seed), clamps[name]
        subject = f"{name} chains of {model} at T = {temperature}"
        drawn = sample(
            key, model, params, _CHAINS, sweeps, temperature, start, clamp, sampler=sampler
        )
        ends = np.asarray(drawn)
        if not np.isin(ends, (off, 1)).all():
            raise AssertionError(f"{subject} hold values other than {off} and 1.")
        if clamp is not None and (ends != start)[:, clamp].any():
            raise AssertionError(f"{subject} changed a clamped unit.")
        allowed = (
            np.full(len(states), True) if clamp is None else (states == start)[:, clamp].all(1)
        )
        weights = np.exp((energies[allowed].min() - energies[allowed]) / temperature)
        counts = np.bincount((ends == 1) @ 2 ** np.arange(model.size)[::-1], minlength=len(states))
        if (
            chance := _chance_of(counts[allowed], _CHAINS * weights / weights.sum())
        ) < _FALSE_ALARM:
            raise AssertionError(
                f"{subject} are not at the Boltzmann distribution after {sweeps} sweeps "
                f"(p = {chance:.1g}). The transition is wrong, or needs more sweeps."
            )


def _chance_of(seen: np.ndarray, expected: np.ndarray) -> float:
    """The p-value of a chi-squared test, with the rarest states pooled until 10 are expected."""
    from scipy import stats

    order = np.argsort(expected)
    pooled = max(np.sum(expected < 10), np.searchsorted(np.cumsum(expected[order]), 10) + 1)
    seen, expected = (
        np.append(a[order[pooled:]], a[order[:pooled]].sum()) for a in (seen, expected)
    )
    return float(stats.chisquare(seen, expected).pvalue) if len(seen) > 1 else 1.0
