import chex
import jax
import numpy as np


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def random_like(tree, seed=0, scale=0.5):
    """Random leaves, biases too, since zeros would hide a misplaced one."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: (scale * rng.standard_normal(a.shape)).astype(a.dtype), tree)


def random_params(model, seed=0, scale=0.5):
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    return jax.device_put(random_like(shapes, seed, scale))


def assert_close(actual, expected, tolerance=1e-5):
    chex.assert_tree_all_finite(actual)
    chex.assert_trees_all_equal_shapes(*jax.tree.map(np.asarray, (actual, expected)))
    chex.assert_trees_all_close(actual, expected, rtol=tolerance, atol=tolerance)
