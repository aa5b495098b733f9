"""The work for a GPU, with the fused kernels asked for. On a CPU these jobs take the scans."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import annealing, gibbs, own_cells, perceptron, rbm, recurrent, sequence_training
from benchmarks.harness import Case, Job, normal
from benchmarks.recurrent import Shape

SHAPES = [
    *(Shape(1024, 16, 64, 64), Shape(784, 128, 128, 128), Shape(256, 64, 256, 256)),
    *(Shape(256, 64, 512, 512), Shape(128, 64, 1024, 1024), Shape(2000, 1, 10, 40)),
    *(Shape(500, 27, 50, 100), Shape(300, 200, 30, 150), Shape(64, 512, 100, 200)),
    Shape(150, 48, 300, 380),
]
_TIMED_CHAINS = 32


def with_jaxnn(kind: str, shape: Shape, **options: Any) -> Job:
    import jaxnn

    return recurrent.unrolled(getattr(jaxnn.recurrent, kind)(*shape[2:]), shape, True, **options)


def with_cudnn(kind: str, shape: Shape, dtype: str = "float32") -> Job:
    import torch

    layer = recurrent.torch_layer(kind, shape, dtype=getattr(torch, dtype))
    xs = torch.tensor(normal(*shape[:3]), dtype=getattr(torch, dtype))
    return recurrent.torch_job(lambda: layer(xs)[0], True, list(layer.parameters()))


def with_own_cell(kind: str, shape: Shape) -> Job:
    return own_cells.as_own_cell(own_cells.lstm, shape, schedule="fused")


def with_flashrnn(kind: str, shape: Shape) -> Job:
    import torch
    from flashrnn import flashrnn

    def drawn(*sizes: int) -> Any:
        return torch.tensor(0.05 * normal(*sizes), dtype=torch.bfloat16, requires_grad=True)

    (time, batch, inputs, hidden), gates = shape, recurrent.GATES[kind]
    xs = torch.tensor(normal(batch, time, inputs), dtype=torch.bfloat16)
    w, u, b = (
        drawn(inputs, gates * hidden),
        drawn(gates, 1, hidden, hidden),
        drawn(gates, 1, hidden),
    )

    def outputs() -> Any:
        projected = (xs @ w).view(batch, time, gates, 1, hidden)
        return flashrnn(projected, u, b, function=kind.lower(), backend="cuda_fused")[0][0]

    return recurrent.torch_job(outputs, True, [w, u, b])


def with_dwave_in_part(name: str, chains: int) -> Job:
    """It anneals one chain after another, so a few are timed."""
    job = annealing.with_dwave(name, _TIMED_CHAINS)
    job.share, job.note = _TIMED_CHAINS / chains, f"scaled from {_TIMED_CHAINS} chains"
    return job


def on_the_device(build: Callable[..., Job], *arguments: Any) -> Job:
    """A PyTorch job with its arrays on the GPU, which waits for it to finish."""
    import torch

    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_float32_matmul_precision("high")  # TF32, as in JAX
    job, device = build(*arguments), torch.get_device_module()
    return lambda: (job(), device.synchronize())


def _beside_torch(group: str, ours: Callable, theirs: Callable, *shapes: tuple) -> list[Case]:
    """Both have their data on the device before the clock starts."""
    contenders: dict = {
        "jaxnn": partial(ours, resident=True),
        "PyTorch": partial(on_the_device, theirs),
    }
    return [Case(f"GPU {group}", str(shape), shape, contenders) for shape in shapes]


_FUSED = partial(with_jaxnn, schedule="fused")
_FLOAT32: dict = {
    "jaxnn": _FUSED,
    "Flax": partial(recurrent.with_flax, gradient=True),
    "cuDNN": partial(on_the_device, with_cudnn),
}
_HALF: dict = {
    "jaxnn": partial(_FUSED, dtype="bfloat16"),
    "cuDNN": partial(on_the_device, partial(with_cudnn, dtype="float16")),
}
_FLASH: dict = {"jaxnn": _HALF["jaxnn"], "FlashRNN": partial(on_the_device, with_flashrnn)}
_OWN: dict = {"jaxnn": with_own_cell, "jaxnn's LSTM": _FUSED}
_LINEAR: dict = {"jaxnn": with_jaxnn, "jaxnn's plain scan": partial(with_jaxnn, schedule="plain")}
_GIBBS: dict = {
    "jaxnn": partial(gibbs.with_jaxnn, fused=True),
    "jaxnn without the kernel": gibbs.with_jaxnn,
}
_ANNEALING: dict = {"jaxnn": annealing.with_jaxnn, "dwave-samplers": with_dwave_in_part}

CASES = [
    *(
        Case(f"GPU {kind}{name}", str(shape), (kind, shape), contenders)
        for name, contenders in {"": _FLOAT32, " in half precision": _HALF}.items()
        for kind in ("LSTM", "GRU")
        for shape in SHAPES
    ),
    *(Case("GPU FlashRNN", str(shape), ("LSTM", shape), _FLASH) for shape in SHAPES[:5]),
    *(Case("GPU own LSTM", str(shape), ("LSTM", shape), _OWN) for shape in SHAPES[:3]),
    Case("GPU minGRU", "T=16384 B=8 I=64 H=64", ("MinGRU", Shape(16_384, 8, 64, 64)), _LINEAR),
    *(
        Case("GPU dense Gibbs", f"{n} units, 1024 chains", (n, 1024), _GIBBS)
        for n in (256, 600, 1024)
    ),
    Case("GPU annealing", "G1, 8192 chains", ("G1", 8192), _ANNEALING),
    *_beside_torch("RBM epoch", rbm.epoch_with_jaxnn, rbm.epoch_with_torch, (500, 100, 60_000)),
    *_beside_torch(
        "MLP epoch", perceptron.with_jaxnn, perceptron.with_torch, ((256,), 100, 60_000)
    ),
    *_beside_torch(
        "character LSTM epoch",
        sequence_training.characters_with_jaxnn,
        sequence_training.characters_with_torch,
        (64, 256, 100),
    ),
]
