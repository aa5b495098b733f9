"""Losses, averaged over the real targets so that padding changes nothing."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Mean
from jaxnn.core.arrays import zero_masked
from jaxnn.core.checks import as_flags, as_indices


def squared_error(
    predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None = None
) -> Mean:
    """The mean of `(prediction − target)²` over all real entries.

    `mask` spans the targets' leading axes, or all of them. Masked entries may be NaN.

    >>> float(squared_error(jnp.array([1.0, 5.0]), jnp.array([3.0, jnp.nan]), [True, False]))
    4.0
    """
    predictions, targets = _at_least_float32(predictions), jnp.asarray(targets)
    _check_targets("targets", targets, predictions.shape, "that of the predictions")
    mask = _checked_mask(mask, targets)
    errors = zero_masked(mask, predictions - targets.astype(predictions.dtype))
    return _mean(errors**2, mask)


def cross_entropy(logits: ArrayLike, labels: ArrayLike, mask: ArrayLike | None = None) -> Mean:
    """The mean of `−log softmax(logits)[label]`, in nats.

    `logits` is `[..., classes]` and `labels` holds integers `[...]`. `mask` spans the labels'
    leading axes, or all of them; masked labels may hold anything. Any other label out of range
    is an error, or gives NaN under `jit`, where it cannot be seen.

    >>> round(float(cross_entropy(jnp.zeros((5, 2)), jnp.array([0, 1, 1, 0, 1]))), 4)
    0.6931
    """
    logits, labels = _at_least_float32(logits), jnp.asarray(labels)
    _check_targets("labels", labels, logits.shape[:-1], "one class number for each row of logits")
    mask = _checked_mask(mask, labels)
    classes = logits.shape[-1]
    labels = as_indices("labels", zero_masked(mask, labels), classes)
    log_probabilities = jax.nn.log_softmax(zero_masked(mask, logits))
    chosen = jnp.where(jax.nn.one_hot(labels, classes, dtype=bool), log_probabilities, 0).sum(-1)
    return _mean(jnp.where((labels >= 0) & (labels < classes), -chosen, jnp.nan), mask)


def _at_least_float32(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def _check_targets(name: str, targets: Array, shape: tuple[int, ...], meaning: str) -> None:
    # Broadcasting [n] against [n, 1] would silently compare every row with every other.
    if targets.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)}, {meaning}, got {list(targets.shape)}."
        )


def _checked_mask(mask: ArrayLike | None, targets: Array) -> Array | None:
    if mask is None:
        return None
    mask = as_flags("mask", mask)
    if mask.shape != targets.shape[: mask.ndim]:
        raise ValueError(
            f"mask must span the leading axes of the targets, {list(targets.shape)}, "
            f"got {list(mask.shape)}."
        )
    return mask


def _mean(losses: Array, mask: Array | None) -> Mean:
    count = losses.size if mask is None else zero_masked(mask, jnp.ones_like(losses, int)).sum()
    return Mean(zero_masked(mask, losses).sum(), count)
