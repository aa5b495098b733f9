"""Mosaic GPU, JAX's language for kernels, which is slow to import and needs a Hopper GPU."""

import importlib
from typing import Any

import jax

_OLDEST_JAX = 0, 11, 2


def pallas() -> tuple[Any, Any]:
    """Pallas, and its Mosaic GPU backend."""
    name = "jax.experimental.pallas"
    return importlib.import_module(name), importlib.import_module(f"{name}.mosaic_gpu")


def low_level() -> Any:
    """The layer below Pallas, in which each thread's registers can be named."""
    return importlib.import_module("jax.experimental.mosaic.gpu")


def platform_obstacle() -> str | None:
    """Why no kernel of ours can run here, if none can."""
    if jax.__version_info__ < _OLDEST_JAX:
        return f"the kernels need jax {'.'.join(map(str, _OLDEST_JAX))} or newer"
    return None if has_a_hopper_gpu() else "the kernels need a Hopper GPU, such as the H100"


def has_a_hopper_gpu() -> bool:
    """Whether the default device is one."""
    return getattr(jax.local_devices()[0], "compute_capability", None) == "9.0"
