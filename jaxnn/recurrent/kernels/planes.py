"""Between arrays `[..., batch, hidden]` and the kernel's planes, padded to whole tiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnn.recurrent.kernels.persistent_loop import SEQUENCES, UNITS


class Planes(NamedTuple):
    """The padding repeats the last sequence and the last unit, since gates may fail on zeros.

    Nothing reads those units. Gradients are padded with zeros instead.
    """

    batch: int
    hidden: int

    @property
    def padded(self) -> tuple[int, int]:
        """The sequences and the units. A cluster has a power of two of blocks."""
        units = max(UNITS, 1 << (self.hidden - 1).bit_length())
        return self.batch + -self.batch % SEQUENCES, units

    def stack(self, arrays: Sequence[Array], dtype: Any, mode: str = "edge") -> Array:
        """`[planes, units, time × sequences]`, from arrays `[time, batch, hidden]` or less."""
        sequences, units = self.padded
        if not arrays:
            return jnp.zeros((0, units, sequences), dtype)
        full = [jnp.broadcast_to(a, (*a.shape[:-2], self.batch, self.hidden)) for a in arrays]
        stacked = jnp.stack([a.reshape(-1, self.batch, self.hidden).astype(dtype) for a in full])
        widths = (0, 0), (0, 0), (0, sequences - self.batch), (0, units - self.hidden)
        return jnp.pad(stacked, widths, mode).reshape(len(arrays), -1, units).swapaxes(1, 2)

    def unstack(self, planes: Array) -> list[Array]:
        """The inverse, as arrays `[time, batch, hidden]` of float32."""
        by_time = planes.swapaxes(1, 2).reshape(len(planes), -1, *self.padded)
        return list(by_time[..., : self.batch, : self.hidden].astype(jnp.float32))

    def flags(self, flags: Sequence[Array], dtype: Any) -> list[Array]:
        """One stack of the flags `[time, batch]`, which is one tile high; or none."""
        columns = [own[..., None] for own in flags]
        return [Planes(self.batch, UNITS).stack(columns, dtype)] if flags else []

    def weights(self, hidden_weights: Array, dtype: Any, transposed: bool) -> Array:
        """`[gates, to, from]`, for the product `h·U` or for the one that carries δ back."""
        by_gate = hidden_weights.reshape(self.hidden, -1, self.hidden).astype(dtype)
        more = 0, self.padded[1] - self.hidden
        if transposed:
            return jnp.pad(by_gate.transpose(1, 0, 2), ((0, 0), more, more))
        repeated = jnp.pad(by_gate.transpose(1, 2, 0), ((0, 0), more, (0, 0)), "edge")
        return jnp.pad(repeated, ((0, 0), (0, 0), more))
