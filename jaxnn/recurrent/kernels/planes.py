"""Between arrays `[..., batch, hidden]` and the kernel's planes, padded to whole tiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnn.recurrent.kernels.tiles import SEQUENCES, UNITS, power_of_two


class Planes(NamedTuple):
    """The padding repeats the last sequence and the last unit, since gates may fail on zeros.

    Nothing reads those units. Gradients are padded with zeros instead.
    """

    batch: int
    hidden: int

    @property
    def padded(self) -> tuple[int, int]:
        """The sequences and the units."""
        return self.batch + -self.batch % SEQUENCES, self.hidden + -self.hidden % UNITS

    def stack(self, arrays: Sequence[Array], dtype: Any, mode: str = "edge") -> Array:
        """`[time, sequences, planes × units]`, from arrays `[time, batch, hidden]` or less."""
        full = [jnp.broadcast_to(a, (*a.shape[:-2], self.batch, self.hidden)) for a in arrays]
        joined = jnp.concatenate([a.reshape(-1, *a.shape[-2:]).astype(dtype) for a in full], -1)
        return self._pad_sequences(self._pad_units(joined, mode), mode)

    def trim(self, planes: Array) -> Array:
        """A stack without its padding."""
        by_plane = planes.reshape(*planes.shape[:2], -1, self.padded[1])
        return by_plane[:, : self.batch, :, : self.hidden].reshape(len(planes), self.batch, -1)

    def unstack(self, planes: Array) -> list[Array]:
        """The inverse of `stack`."""
        return jnp.split(self.trim(planes), planes.shape[-1] // self.padded[1], -1)

    def flags(self, flags: Sequence[Array]) -> list[Array]:
        """One stack of the flags `[time, batch]`, with planes one tile wide; or none."""
        columns = [own[..., None] for own in flags]
        return [Planes(self.batch, UNITS).stack(columns, jnp.float16)] if flags else []

    def product(self, factors: Sequence[Array], weights: Sequence[Array]) -> Array:
        """The stack of `Σ factor·weights`. It pads the operands, which are smaller."""
        matrix = self._pad_units(jnp.concatenate(weights))
        return self._pad_sequences(jnp.concatenate(factors, -1).astype(matrix.dtype)) @ matrix

    def weights(self, hidden_weights: Array, dtype: Any, mode: str) -> tuple[Array, Array]:
        """`[from, gates, to]`, near the top of float16's range; and the factor taken out."""
        size, inverse = power_of_two(jnp.abs(hidden_weights).max().astype(jnp.float32))
        rows = (0, self.padded[1] - self.hidden), (0, 0)
        padded = jnp.pad(self._pad_units((hidden_weights * inverse).astype(dtype), mode), rows)
        return padded.reshape(len(padded), -1, len(padded)), size

    def _pad_sequences(self, array: Array, mode: str = "edge") -> Array:
        """Of an array `[time, batch, features]`."""
        return jnp.pad(array, ((0, 0), (0, self.padded[0] - self.batch), (0, 0)), mode)

    def _pad_units(self, array: Array, mode: str = "edge") -> Array:
        """Of an array `[..., planes × hidden]`."""
        widths = [(0, 0)] * array.ndim + [(0, self.padded[1] - self.hidden)]
        by_plane = array.reshape(*array.shape[:-1], -1, self.hidden)
        return jnp.pad(by_plane, widths, mode).reshape(*array.shape[:-1], -1)
