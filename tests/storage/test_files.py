import errno
import json
import resource
from dataclasses import dataclass
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import jaxnn
from jaxnn import MLP, Dense, energy, load, recurrent, save
from jaxnn.storage.descriptions import TYPES
from tests.helpers import random_params
from tests.recurrent.cells import Peephole
from tests.storage.models import FORMAT_1, METADATA, counting_params

EVERY_KIND = {
    **FORMAT_1,
    "many to one": recurrent.ManyToOne(
        recurrent.Stack([jaxnn.OneHot(3), recurrent.MinGRU(3, 2, chrono=5), jaxnn.Dropout(0.1)]),
        -1,
        Dense(2, 1),
    ),
    "one to many": recurrent.OneToMany(recurrent.Reversed(recurrent.Jordan(1, 2, 3, decay=0.5)), 4),
    "others": [
        recurrent.LSTM(2, 3, projection=2, layer_norm=True, zoneout=0.1, activation=jax.nn.silu),
        recurrent.NARX(0, 2, 1, 2).teacher_forced(),
        recurrent.FullyRecurrent(2),
        recurrent.DelayLine(1, 3),
        energy.Hopfield(3),
        energy.Boltzmann(1),
    ],
}
MODEL = MLP((20, 30))
PARAMS = random_params(MODEL)


@pytest.fixture
def path(tmp_path):
    save(path := tmp_path / "model.safetensors", MODEL, PARAMS)
    return path


def test_every_built_in_model_comes_back_bit_for_bit(path):
    save(path, EVERY_KIND, params := counting_params(EVERY_KIND))
    saved = load(path)
    assert saved.model == EVERY_KIND
    chex.assert_trees_all_equal(saved.params, params, strict=True)


def test_no_built_in_model_is_missing_from_the_table_or_from_that_test(path):
    public = {name: getattr(m, name) for m in (jaxnn, recurrent, energy) for name in m.__all__}
    models = {
        name
        for name, kind in public.items()
        if hasattr(kind, "init") and not hasattr(kind, "check_data")
    }
    models -= {"Cell", "FunctionCell", "GatedCell", "LinearCell", "Objective", "TruncatedBPTT"}
    assert models <= set(TYPES)
    assert all(f"{name}(" in repr(EVERY_KIND) for name in models)


@pytest.mark.parametrize("family", FORMAT_1)
def test_files_of_format_1_load(family):
    saved = load(Path(__file__).parent / "format_1" / f"{family}.safetensors")
    assert (saved.model, saved.metadata) == (FORMAT_1[family], METADATA)
    chex.assert_trees_all_equal(saved.params, counting_params(FORMAT_1[family]), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_types_and_memory_orders_keep_their_bits(dtype, path):
    params = jax.tree.map(
        lambda p: np.asfortranarray((np.asarray(p, float) / 3).astype(dtype)), PARAMS
    )
    save(path, MODEL, params)
    chex.assert_trees_all_equal(load(path).params, params, strict=True)


def test_metadata_keeps_its_types(path):
    metadata = {
        "a": (1, [2.5, None, "\ud800</"]),
        "b": {3: True, "type": -np.inf},
        "c": np.eye(2)[:, ::-1],
    }
    save(path, MODEL, PARAMS, metadata)
    np.testing.assert_equal(loaded := load(path).metadata, metadata)
    assert loaded["a"] == metadata["a"]


@dataclass(frozen=True, eq=False)
class Scaled(Peephole):
    scale: float = 1.0


def test_a_users_class_loads_with_like_and_only_with_the_same_model(path):
    def model(scale):
        return recurrent.Stack([Scaled(2, 3, scale), MLP((3, 1), lambda v: v)])

    save(path, model(2.0), params := random_params(model(2.0)))
    chex.assert_trees_all_equal(load(path, like=model(2.0)).params, params)
    with pytest.raises(ValueError, match=r"your own Scaled.*like="):
        load(path)
    with pytest.raises(ValueError, match="is not the model that was saved"):
        load(path, like=model(3.0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MLP((30, 20)), PARAMS), "must have shape"),
        ((MODEL, jax.tree.map(lambda p: p * np.nan, PARAMS)), "must be finite"),
        ((MODEL, PARAMS, {"f": print}), "metadata may hold"),
        ((PARAMS, MODEL), "with an init method"),
    ],
)
def test_a_refused_save_leaves_the_old_file(arguments, message, path):
    before = path.read_bytes()
    with pytest.raises((ValueError, TypeError), match=message):
        save(path, *arguments)
    assert path.read_bytes() == before


def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_nothing_else(path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as raised:
            save(path, MODEL, PARAMS, {"new": 1})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: b"PK\x03\x04" + content, "not a safetensors file"),
        (
            lambda content: safetensors.numpy.save({"w": np.ones(2)}),
            "not one that jaxnn.save wrote",
        ),
        (lambda content: content.replace(b'_format":"1"', b'_format":"2"'), "format 2.*upgrade"),
        (lambda content: content[:-1] + b"\x01", "checksum"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(spoil, message, path):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        load(path)


def described(kind, **fields):
    return json.dumps({"type": kind, "fields": fields})


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (described("MLP", sizes={"tuple": [10**9, 10**9]}), "must have shape"),
        (described("DelayLine", inputs=1, window=10**15), "is above"),
        (described("Boltzmann", visible=10**6), "at most 16,384 units"),
        (described("Boltzmann", visible=16_000), "not those of its model"),
        (described("MLP", sizes={"tuple": [1] * 200_000}), "too many parts"),
        (described("Popen", args="true"), "something unknown"),
        (described("MLP", sizes={"tuple": [20, 30]}, activation={"function": "eval"}), "unknown"),
        ('{"list": [' * 100 + "]}" * 100, "nested more than"),
        ("[" * 100_000, "recursion"),
    ],
    ids=lambda text: text[:40],
)
def test_absurd_or_foreign_descriptions_are_refused(description, message, path):
    header = {"jaxnn_format": "1", "model": description, "metadata": "null"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, header)
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        load(path)
