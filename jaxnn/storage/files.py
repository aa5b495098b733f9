"""One safetensors file that holds a model, its parameters and its metadata."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from jaxnn.core import PyTree
from jaxnn.core.checks import check_finite_params, check_params_like
from jaxnn.storage.descriptions import NeedsTemplateError, decode, encode

FORMAT = 1
MOST_DESCRIPTION_BYTES = 2**18


class Saved(NamedTuple):
    """What a model file holds."""

    model: Any
    params: PyTree
    metadata: dict[str, Any]


def save(
    path: str | os.PathLike, model: Any, params: PyTree, metadata: Mapping[str, Any] | None = None
) -> None:
    """Write a model file. If anything fails, a file that was there stays whole.

    Args:
        model: any model, or a tuple, list or dict of models.
        params: shaped as its `init` returns them, and finite.
        metadata: what is needed to use it: numbers, text, arrays, a `Vocabulary` or a `Scaling`,
            in any lists, tuples and dicts.

    >>> import tempfile
    >>> from jaxnn import MLP
    >>> mlp = MLP((2, 8, 1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/xor.safetensors", mlp, mlp.init(jax.random.key(0)), {"task": "xor"})
    ...     saved = load(f"{folder}/xor.safetensors")
    >>> saved.model, saved.metadata
    (MLP(sizes=(2, 8, 1)), {'task': 'xor'})
    """
    check_params_like(_shapes(model), params, "the model")
    check_finite_params(params)
    arrays: dict[str, np.ndarray] = {}
    try:
        header = {"model": encode(model, arrays, allow_own=True)}
        header["metadata"] = encode(dict(metadata or {}), arrays, allow_own=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Cannot save {path}: {error}.") from error
    texts = {name: json.dumps(part) for name, part in header.items()}
    if len(texts["model"]) > MOST_DESCRIPTION_BYTES:
        raise ValueError(f"Cannot save {path}: the model has too many parts.")
    arrays |= dict(zip(_names(params), jax.tree.leaves(params), strict=True))
    # safetensors would silently scramble an array that is not in C order.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    texts |= {"jaxnn_format": str(FORMAT), "checksum": _checksum(texts, arrays)}
    _replace(Path(path).resolve(), safetensors.numpy.save(arrays, texts))


def load(path: str | os.PathLike, *, like: Any = None) -> Saved:
    """Read a model file. Nothing in it is ever imported or run.

    Args:
        like: the model, if it holds a class or function of your own. It must be the one saved.
    """
    with open(path, "rb"):  # for the usual errors, which name the file
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _read(file, like)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Cannot load {path}: it is cut short, or not a safetensors file ({error})."
        ) from error
    except NeedsTemplateError as error:
        raise ValueError(
            f"Cannot load {path}: its model holds your own {error}. Build that model, and pass it "
            "as like=."
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def _read(file: Any, like: Any) -> Saved:
    header = file.metadata() or {}
    if "jaxnn_format" not in header:
        raise ValueError("it is a safetensors file, but not one that jaxnn.save wrote")
    if header["jaxnn_format"] != str(FORMAT):
        raise ValueError(
            f"it has format {header['jaxnn_format']:.20}, and this jaxnn reads format {FORMAT}: "
            "upgrade it"
        )
    texts = {name: header[name] for name in ("model", "metadata")}
    if len(texts["model"]) > MOST_DESCRIPTION_BYTES:
        raise ValueError("its model has too many parts")
    description = json.loads(texts["model"])
    if like is None:
        model = decode(description, file.get_tensor)
    else:
        own: dict[str, np.ndarray] = {}
        model, same = like, _agrees(description, encode(like, own, allow_own=True))
        if not same or not all(np.array_equal(a, file.get_tensor(n)) for n, a in own.items()):
            raise ValueError(f"like={like} is not the model that was saved: {texts['model']:.400}")

    # Tracing gives the shapes without allocating them, and the file bounds what is then read.
    shapes = _shapes(model)
    names, stored = _names(shapes), file.keys()
    if set(names) != {name for name in stored if name.startswith("params")}:
        raise ValueError("its parameters are not those of its model")
    arrays = {name: file.get_tensor(name) for name in stored}
    params = jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in names])
    check_params_like(shapes, params, "its model")
    metadata = decode(json.loads(texts["metadata"]), arrays.__getitem__)
    if header.get("checksum") != _checksum(texts, arrays):
        raise ValueError("it is damaged: its checksum is wrong")
    return Saved(model, jax.tree.map(_to_device, params), metadata)


def _agrees(saved: Any, given: Any) -> bool:
    """Whether two descriptions are equal, but for options that were added after the saving."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return all(name in given and _agrees(part, given[name]) for name, part in saved.items())
    if isinstance(saved, list) and isinstance(given, list):
        return len(saved) == len(given) and all(map(_agrees, saved, given))
    return bool(saved == given)


def _shapes(models: Any) -> PyTree:
    def of_one(model: Any) -> PyTree:
        if isinstance(model, type) or not hasattr(model, "init"):
            raise TypeError(f"A model must be an instance with an init method, got {model!r:.60}.")
        return jax.eval_shape(lambda: model.init(jax.random.key(0)))

    return jax.tree.map(of_one, models, is_leaf=lambda node: hasattr(node, "init"))


def _names(params: PyTree) -> list[str]:
    return ["params" + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]


def _checksum(texts: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32((texts["model"] + texts["metadata"]).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def _to_device(array: np.ndarray) -> Any:
    """Where JAX has float64 turned off, such an array stays NumPy's, and keeps every bit."""
    return (
        jnp.asarray(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array
    )


def _replace(path: Path, content: bytes) -> None:
    """Write beside the file, make sure that it is on the disk, and only then take its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
