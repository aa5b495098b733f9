import jax
import numpy as np
import pytest
from scipy import stats

from jaxnn.core.random import draw_by_inversion


def uniform(key, shape):
    return draw_by_inversion(key, lambda u: u, shape, np.float32)


def test_the_words_are_those_that_threefrys_authors_publish():
    """Random123's known answer for Threefry-4x32 with 20 rounds, at a key and a counter of 0."""
    words = np.array([0x9C6CA96A, 0xE17EAE66, 0xFC10ECD4, 0x5256A7D8])
    drawn = jax.jit(uniform, static_argnums=1)(jax.random.key(0), (4,))
    assert drawn.tolist() == (((words >> 9) + 0.5) / 2**23).tolist()


@pytest.mark.parametrize("shape", [(), (0, 3), (37, 9)])
def test_every_way_of_drawing_gives_the_same_numbers(shape, key):
    by_blocks = jax.jit(uniform, static_argnums=1)(key, shape)
    in_place = jax.vmap(lambda key: uniform(key, shape))(key[None])[0]
    np.testing.assert_array_equal(by_blocks, in_place, strict=True)


def test_the_numbers_are_uniform_and_uncorrelated(key):
    u = np.asarray(jax.jit(uniform, static_argnums=1)(key, (2000, 64)))
    assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(u.T) - np.eye(64)).max() < 4.5 / np.sqrt(len(u))
