"""Losses and metrics, averaged over the real targets so that padding changes nothing."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Mean
from jaxnn.core.arrays import zero_masked
from jaxnn.core.checks import as_flags, as_indices, check_values, is_concrete

Per: TypeAlias = Literal["target", "row"]


def squared_error(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    per: Per = "target",
) -> Mean:
    """The mean of `(prediction − target)²` over all real entries.

    `mask` spans the targets' leading axes, or all of them. Masked entries may be NaN. With
    `per="row"`, the errors within each row of the first axis are summed instead of averaged.

    >>> float(squared_error(jnp.array([1.0, 5.0]), jnp.array([3.0, jnp.nan]), [True, False]))
    4.0
    """
    predictions, targets = _at_least_float32(predictions), jnp.asarray(targets)
    _check_targets("targets", targets, predictions.shape, "that of the predictions")
    mask = _checked_mask(mask, targets)
    errors = zero_masked(mask, predictions - targets.astype(predictions.dtype))
    return _mean(errors**2, mask, per)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    per: Per = "target",
    smoothing: float = 0.0,
) -> Mean:
    """The mean of `−log softmax(logits)[label]`, in nats.

    `logits` is `[..., classes]` and `labels` holds integers `[...]`. `mask` spans the labels'
    leading axes, or all of them; masked labels may hold anything. Any other label out of range
    is an error, or gives NaN under `jit`, where it cannot be seen. `per` is as in
    `squared_error`. `smoothing` is the share of each label that is spread over all classes
    (Szegedy et al. 2016).

    >>> round(float(cross_entropy(jnp.zeros((5, 2)), jnp.array([0, 1, 1, 0, 1]))), 4)
    0.6931
    """
    check_values("smoothing", smoothing, lambda s: (s >= 0) & (s <= 1), "it lies in [0, 1]")

    def nats(logits: Array) -> Array:
        own = -jax.nn.log_softmax(logits)
        if is_concrete(smoothing) and not smoothing:  # so that a logit may be −∞
            return own
        return own + smoothing * (own.mean(-1, keepdims=True) - own)

    return _score_labels(nats, logits, labels, mask, per)


def accuracy(logits: ArrayLike, labels: ArrayLike, mask: ArrayLike | None = None) -> Mean:
    """The share of real labels that have the highest logit, with arguments as in `cross_entropy`.

    >>> float(accuracy(jnp.eye(3), jnp.array([0, 0, 7]), jnp.array([True, True, False])))
    0.5
    """

    def is_best(logits: Array) -> Array:
        best = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1], dtype=logits.dtype)
        return jnp.where(jnp.isnan(logits).any(-1, keepdims=True), jnp.nan, best)

    return _score_labels(is_best, logits, labels, mask, "target")


def perplexity(logits: ArrayLike, labels: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """`exp(cross_entropy)`; NaN if no label is real. Over batches, merge the nats first.

    >>> round(float(perplexity(jnp.zeros((5, 8)), jnp.arange(5))), 4)
    8.0
    """
    nats = cross_entropy(logits, labels, mask)
    return jnp.exp(jnp.divide(nats.total, nats.count))


def rmse(predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """`√squared_error`; NaN if no target is real. Over batches, merge the squared errors first.

    >>> float(rmse(jnp.array([1.0, 7.0]), jnp.zeros(2)))
    5.0
    """
    squares = squared_error(predictions, targets, mask)
    return jnp.sqrt(jnp.divide(squares.total, squares.count))


def _score_labels(
    score: Callable[[Array], Array],
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None,
    per: Per,
) -> Mean:
    """The mean of `score(logits)[label]`."""
    logits, labels = _at_least_float32(logits), jnp.asarray(labels)
    _check_targets("labels", labels, logits.shape[:-1], "one class number for each row of logits")
    mask = _checked_mask(mask, labels)
    classes = logits.shape[-1]
    labels = as_indices("labels", zero_masked(mask, labels), classes)
    scores = score(zero_masked(mask, logits))
    chosen = jnp.where(jax.nn.one_hot(labels, classes, dtype=bool), scores, 0).sum(-1)
    return _mean(jnp.where((labels >= 0) & (labels < classes), chosen, jnp.nan), mask, per)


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


def _mean(losses: Array, mask: Array | None, per: Per) -> Mean:
    if per not in ("target", "row"):
        raise ValueError(f'per must be "target" or "row", got {per!r}.')
    total = zero_masked(mask, losses).sum()
    real = zero_masked(mask, jnp.ones_like(losses, bool))
    if per == "row":
        return Mean(total, real.any(tuple(range(1, real.ndim))).sum())
    return Mean(total, losses.size if mask is None else real.sum())
