"""Parameters that print as shapes and counts, which say more than thousands of numbers do."""

import dataclasses
import math
from typing import Any

import jax
from flax import struct

from jaxnn.core.protocols import PyTree


class Parameters(struct.PyTreeNode):
    """A `flax.struct` dataclass of arrays. Print a field to see its values."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options, repr=False)

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields = (f"{name}={_brief(value)}" for name, value in values.items() if value is not None)
        count = f"; {_count(self):,} in all" if _count(self) else ""
        return f"{type(self).__name__}({', '.join(fields)}{count})"


class _Table(str):
    __repr__ = str.__str__  # so that a notebook shows its lines


def summary(params: PyTree) -> str:
    """A table of each array's place, shape and count, for parameters or for a model.

    >>> from jaxnn import MLP
    >>> summary(MLP((784, 100, 10)))
    layers.0.weights  float32[784, 100]  78,400
    layers.0.bias     float32[100]          100
    layers.1.weights  float32[100, 10]    1,000
    layers.1.bias     float32[10]            10
    in all                               79,510
    """
    if hasattr(model := params, "init"):
        params = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    rows = [
        (jax.tree_util.keystr(path, simple=True, separator="."), _brief(leaf), f"{_count(leaf):,}")
        for path, leaf in jax.tree.leaves_with_path(params)
    ]
    rows.append(("in all", "", f"{_count(params):,}"))
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    return _Table("\n".join(f"{a:{first}}  {b:{second}}  {c:>{third}}" for a, b, c in rows))


def _brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else repr(value)


def _count(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree) if hasattr(leaf, "shape"))
