"""The way of training that the experiments on real data share."""

from dataclasses import dataclass
from typing import Any

import jax
import optax
from jax import Array

import jaxnn
from experiments.runs import Options

QUICK_STEPS = 30
# Beyond this, orthogonalising a matrix would take a CPU a large part of each step.
_WIDEST_FOR_MUON = 400


@dataclass(frozen=True, kw_only=True)
class Training(Options):
    """Warm-up, cosine decay, clipping at 1, and the epoch that validates best."""

    epochs: int = 10
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    muon: bool = False
    """Orthogonalise the matrices' updates (Jordan et al. 2024), where AdamW would rescale them."""


def train(
    config: Training,
    loss: Any,
    model: Any,
    data: Any,
    validation: Any,
    batches: int,
    **options: Any,
) -> jaxnn.Run:
    """Fit a model or a dict of them, from the option `params` if given. An epoch has `batches`."""
    if config.epochs < 1:
        raise SystemExit(f"--epochs must be at least 1, got {config.epochs}.")
    init_key, key = jax.random.split(jax.random.key(config.seed))
    params = options.pop("params", None) or _init(model, init_key)
    steps = QUICK_STEPS if config.quick else config.epochs * batches
    rate = optax.warmup_cosine_decay_schedule(0, config.learning_rate, steps // 25, steps)
    decay, matrices = config.weight_decay, jax.tree.map(lambda p: p.ndim == 2, params)
    rule = optax.adamw(rate, b2=0.99, weight_decay=decay, mask=matrices)
    if config.muon:
        rule = optax.contrib.muon(
            rate, weight_decay=decay, consistent_rms=0.2, muon_weight_dimension_numbers=_for_muon
        )
    optimizer = optax.chain(optax.clip_by_global_norm(1), rule)
    return jaxnn.fit(
        key, loss, params, data, optimizer=optimizer, steps=steps, validation=validation, **options
    )


def nats_or_errors(key: Any, logits: Array, labels: Any, mask: Any, smoothing: float = 0) -> Any:
    """Cross-entropy in training; in validation the share of errors, which falls for longer."""
    if key is not None:
        return jaxnn.cross_entropy(logits, labels, mask, smoothing=smoothing)
    right: Any = jaxnn.accuracy(logits, labels, mask)
    return jaxnn.Mean(right.count - right.total, right.count)


def _init(model: Any, key: Array) -> Any:
    if isinstance(model, dict):
        keys = jax.random.split(key, len(model))
        return {
            name: _init(part, key) for (name, part), key in zip(model.items(), keys, strict=True)
        }
    return jax.jit(model.init)(key)


def _for_muon(params: Any) -> Any:
    """The matrices, but no embedding, whose rows have nothing to do with each other."""

    def choose(path: Any, leaf: Any) -> Any:
        is_map = leaf.ndim == 2 and "table" not in jax.tree_util.keystr(path)
        pays = is_map and min(leaf.shape) <= _WIDEST_FOR_MUON
        return optax.contrib.MuonDimensionNumbers() if pays else None

    return jax.tree.map_with_path(choose, params)
