"""Without a GPU, the kernels are lowered for CUDA, and run in Pallas's interpreter."""

import contextlib
import functools

import jax
import pytest

from jaxnn.core import mosaic, substitution
from jaxnn.recurrent.kernels import mailbox, products, tiles
from tests.kernels import emulation

ON_A_GPU = mosaic.has_a_hopper_gpu()


@pytest.fixture(autouse=True)
def _as_if_on_a_gpu(monkeypatch):
    monkeypatch.setattr(mosaic, "has_a_hopper_gpu", lambda: True)
    if found := mosaic.platform_obstacle():
        pytest.skip(found)
    with jax.default_matmul_precision(None):
        yield


@pytest.fixture
def kernels_in():
    """How many kernels a function has when it is lowered for CUDA."""

    def count(function, *arguments):
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
        return lowered.as_text().count("custom_call @mosaic_gpu")

    return count


@pytest.fixture
def running(monkeypatch, capsys):
    """A context in which the kernels run: on the device, or else in the interpreter."""
    if ON_A_GPU:
        yield contextlib.nullcontext
        return
    if jax.__version_info__ < (0, 12):
        pytest.skip("the interpreter needs jax 0.12")
    _, plgpu = mosaic.pallas()
    bind = substitution._either.bind

    def as_on_cuda(*operands, **params):
        is_a_kernel = params["platform"] == "cuda"
        return params["special"](*operands) if is_a_kernel else bind(*operands, **params)

    monkeypatch.setattr(substitution._either, "bind", as_on_cuda)
    monkeypatch.setattr(plgpu, "mma", emulation.mma)
    monkeypatch.setattr(tiles, "from_product", emulation.from_product)
    monkeypatch.setattr(products, "_synchronize", lambda: None)  # it runs a block as one thread
    monkeypatch.setattr(mailbox.Mailbox, "open", mailbox.Mailbox.meet)
    stand_in = emulation.Mailbox()
    for name in ("send", "wait", "total"):
        monkeypatch.setattr(
            mailbox.Mailbox,
            name,
            functools.partialmethod(functools.partial(getattr(stand_in, name))),
        )
    yield lambda: plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True))
    assert "RACE DETECTED" not in capsys.readouterr().out
