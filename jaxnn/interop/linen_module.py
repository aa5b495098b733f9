"""The module that `as_linen` returns."""

import inspect
from functools import partial
from typing import Any

from flax import linen

from jaxnn.recurrent import unroll


class Wrapped(linen.Module):
    """One of our models as a Linen module."""

    layer: Any

    @linen.compact
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        params = self.param("layer", self.layer.init)
        run = partial(unroll, self.layer) if hasattr(self.layer, "step") else self.layer.apply
        if self.has_rng("dropout") and "key" in inspect.signature(run).parameters:
            options = {"key": self.make_rng("dropout")} | options
        return run(params, *arguments, **options)
