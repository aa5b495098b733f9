"""Models to and from other libraries, which are imported only when called for."""

from jaxnn.interop.flax import as_linen, from_flax
from jaxnn.interop.onnx_export import to_onnx
from jaxnn.interop.onnx_import import from_onnx
from jaxnn.interop.optimization import from_dimod, read_gset
from jaxnn.interop.pytorch import from_torch, to_torch

__all__ = [
    "as_linen",
    "from_dimod",
    "from_flax",
    "from_onnx",
    "from_torch",
    "read_gset",
    "to_onnx",
    "to_torch",
]
