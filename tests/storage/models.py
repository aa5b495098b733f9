"""What the committed files of each format hold. Never change these, nor write the files again."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn import MLP, Dense, Embedding, data, energy, recurrent

ENCODER = recurrent.Stack(
    [Embedding(4, 2, rare=1), recurrent.Bidirectional(recurrent.GRU(2, 2), recurrent.Elman(2, 2))]
)
DECODER = recurrent.Stack([Embedding(4, 2), recurrent.LSTM(2, 3, peepholes=True), Dense(3, 2)])
FORMAT_1 = {
    "feedforward": MLP((2, 3, 1), jax.nn.tanh, dropout=0.1),
    "recurrent": recurrent.EncoderDecoder(ENCODER, DECODER, end=1, attention=True),
    "energy": (energy.layered((2, 2, 1)), energy.RBM(2, 2, "categorical", levels=3)),
}
METADATA = {"letters": data.Vocabulary("ãb", "character", 1), "scaling": data.Scaling([1.5], [2.0])}


def counting_params(models):
    """0, 1/8, 2/8, ... through all of the arrays, which no random generator can change."""
    shapes = jax.tree.map(lambda model: jax.eval_shape(model.init, jax.random.key(0)), models)
    leaves, structure = jax.tree.flatten(shapes)
    starts = np.cumsum([0, *(leaf.size for leaf in leaves)])
    filled = [
        (s + np.arange(a.size)).reshape(a.shape) / 8 for s, a in zip(starts, leaves, strict=False)
    ]
    return jax.tree.unflatten(structure, [jnp.asarray(a, jnp.float32) for a in filled])
