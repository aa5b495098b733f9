"""Is this at thermal equilibrium?"""

from typing import NamedTuple

import jax
import numpy as np

from jaxnn.energy.chains.driver import Trace
from jaxnn.energy.chains.tempering import Swaps

_MOST_R_HAT = 1.05
_FEWEST_EFFECTIVE_DRAWS = 100


class Diagnosis(NamedTuple):
    """The first two have an entry for the energy, and then one for each number recorded."""

    r_hat: np.ndarray
    """Split R-hat: how much more the half-chains differ than each varies. It is 1 at best."""
    effective_size: np.ndarray
    swap_rates: np.ndarray
    """Between neighbouring rungs of parallel tempering; otherwise empty."""
    in_equilibrium: bool
    """Whether the chains moved, no R-hat is above 1.05, and no effective size is below 100."""


def diagnose(trace: Trace) -> Diagnosis:
    """Compare the chains that `record` ran. It can show a failure, but never prove success.

    Start the chains at random: if all begin in one valley, all may stay there and agree.

    >>> from jaxnn.energy import Boltzmann, record
    >>> magnet, key = Boltzmann(visible=8), jax.random.key(0)
    >>> params = magnet.from_matrix(1 - np.eye(8), np.zeros(8))
    >>> [diagnose(record(key, magnet, params, temperature=t)).in_equilibrium for t in (20, 1)]
    [True, False]
    """
    from arviz_stats.base import array_stats  # late, because it takes a second to import

    chains, draws = trace.energies.shape
    if chains < 2 or draws < 4:
        raise ValueError(f"A diagnosis needs 2 chains of 4 draws, got {chains} of {draws}.")
    leaves = jax.tree.leaves((trace.energies, trace.draws))
    series = np.concatenate([np.reshape(x, (chains, draws, -1)) for x in leaves], 2).astype(float)
    varies = np.ptp(series, axis=(0, 1)) != 0  # a clamped unit does not, and has nothing to tell
    r_hat, size = np.ones(len(varies)), np.full(len(varies), float(chains * draws))
    if varies.any():
        options = {"ary": series[..., varies], "chain_axis": 0, "draw_axis": 1}
        with np.errstate(divide="ignore"):  # chains stuck apart have an R-hat of infinity
            r_hat[varies] = array_stats.rhat(method="split", **options)
        size[varies] = array_stats.ess(method="mean", **options)
    settled = r_hat.max() <= _MOST_R_HAT and size.min() >= _FEWEST_EFFECTIVE_DRAWS
    rates = np.asarray(trace.info.rates if isinstance(trace.info, Swaps) else [])
    return Diagnosis(r_hat, size, rates, bool(settled and varies.any()))
