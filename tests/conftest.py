import jax
import pytest

# The library must never lean on an implicit broadcast.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Oracles are compared to 1e-5, which a GPU's default precision would not meet.
jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one with each XLA compilation."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 0)()
    assert seen, "JAX has renamed the event that this fixture counts"
    seen.clear()
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
