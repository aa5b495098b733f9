"""A small recurrent run, of which the repository holds a checkpoint."""

import jax
import numpy as np
import optax

import jaxnn
from jaxnn.recurrent import LSTM, unroll


def recurrent_run(folder, epochs, rate=0.03):
    cell, key, xs = LSTM(2, 3), jax.random.key(0), np.sin(np.arange(240.0)).reshape(30, 4, 2)

    def loss(params, batch, key):
        return (unroll(cell, params, batch)[1] ** 2).mean()

    options = {"optimizer": optax.adam(rate), "checkpoints": folder, "progress": False}
    return jaxnn.fit(key, loss, cell.init(key), xs, epochs=epochs, **options)
