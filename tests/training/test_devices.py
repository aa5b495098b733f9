"""Several devices and processes give what one device does."""

import functools
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.helpers import assert_close
from tests.training import worker


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.parametrize(("devices", "processes"), [(4, 1), (1, 2)])
def test_results_match_and_the_checkpoint_resumes_on_one_device(devices, processes, tmp_path):
    command, port = (
        [sys.executable, worker.__file__, "devices", tmp_path, devices, processes],
        free_port(),
    )
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
    started = [
        subprocess.Popen(list(map(str, [*command, process, port])), env=environment)
        for process in range(processes)
    ]
    try:
        expected = worker.sample_and_train(tmp_path / "alone", None)
        assert [process.wait(timeout=300) for process in started] == [0] * processes
    finally:
        for process in started:
            process.kill()
    for process in range(processes):
        assert_close(list(np.load(tmp_path / f"results-{process}.npz").values()), expected)

    for job in ("streams", "chains"):
        epochs = []
        train = functools.partial(worker.train, job, worker.MOMENTUM, epochs=3)
        resumed = train(checkpoints=tmp_path / job, callback=epochs.append)
        assert [row["epoch"] for row in epochs] == [3]
        assert_close(*jax.tree.map(worker.arrays_of, (resumed, train())), 1e-4)
