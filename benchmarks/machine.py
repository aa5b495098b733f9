"""What the figures were measured on."""

import importlib.metadata
import os
import platform
import statistics
import subprocess
import sys

from benchmarks.harness import Case, Job, jax_job, normal, race

_PACKAGES = "jax", "flax", "equinox", "torch", "scikit-learn", "thrml", "hamon", "dwave-samplers"
_CPU_SIDE, _GPU_SIDE, _PRODUCTS = 768, 4096, 20
# Virtual machines give several generations one brand, so the widest vectors are named too.
_HARDWARE = """
import cpuinfo, jax
cpu = cpuinfo.get_cpu_info()
print(cpu["brand_raw"] + " with AVX-512" * ("avx512f" in cpu.get("flags", ())))
print(jax.devices()[0].device_kind)
"""
_IMPORT = "import time, jax, optax; t = time.time(); import jaxnn; print(time.time() - t)"


def describe() -> dict[str, str]:
    """The hardware, and the versions of all contenders."""
    cores, device = subprocess.check_output(
        [sys.executable, "-c", _HARDWARE], text=True
    ).splitlines()
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    versions = {name: installed.get(name, "not installed") for name in _PACKAGES}
    hardware = f"{os.cpu_count()} cores of {cores}" + f" and {device}" * (device != "cpu")
    return {"hardware": hardware, "Python": platform.python_version()} | versions


def matrix_rate(on_a_gpu: bool) -> float:
    """The floating-point operations a second of large products in XLA, at their best."""
    side = _GPU_SIDE if on_a_gpu else _CPU_SIDE
    case = Case("Product", "", (side,), {"jaxnn": _products})
    return 2 * _PRODUCTS * side**3 / min(race(case, turns=3)["jaxnn"].seconds for _ in range(3))


def import_seconds() -> float:
    """What importing jaxnn adds to JAX and Optax."""
    command = [sys.executable, "-c", _IMPORT]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5))


def _products(side: int) -> Job:
    import jax

    # In a loop, so that getting memory for the result does not count.
    power = jax.jit(lambda w: jax.lax.fori_loop(0, _PRODUCTS, lambda _, x: w @ x, w))
    return jax_job(power, normal(side, side) / side**0.5)
