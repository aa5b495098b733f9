"""Public data sets: from the folder that `JAXNN_DATA` names, or else downloaded once."""

import gzip
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

_MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_MNIST_SHA256 = {
    "t10k-images-idx3-ubyte.gz": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
    ),
    "t10k-labels-idx1-ubyte.gz": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
    ),
    "train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
}
_GSET_URL = "https://raw.githubusercontent.com/KULeuven-MICAS/openising/main/ising/benchmarks/G/"
_GSET_SHA256 = {
    "G1": "93c892bb40ec560c49a3a019367dfd1d593541ddc979b1a4f966a42a3bbacecb",
    "G11": "0a43666a1b64f5b0f48f9b0b8d2e450d97ce69173ec0119a7a9ef2a983dadb86",
    "G14": "86eb912316eaf53d0891df905d12a42d5ee1b786df100e391a62190cac5727ab",
}
_VOTES_URL = (
    "https://archive.ics.uci.edu/ml/machine-learning-databases/voting-records/house-votes-84.data"
)
_VOTES_SHA256 = "c87c14110a5ba91d4a1e313ec7392824458152bf071fa5f5452340488337936e"


class Labelled(NamedTuple):
    """Examples and their classes."""

    inputs: np.ndarray
    labels: np.ndarray


def mnist(part: str) -> Labelled:
    """The "train" or "t10k" digits (LeCun, Cortes and Burges), as 784 pixels from 0 to 1."""

    def read(name: str, header: int) -> np.ndarray:
        file = f"{part}-{name}-ubyte.gz"
        path = _locate("mnist", file, _MNIST_URL + file, _MNIST_SHA256[file])
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    pixels = read("images-idx3", header=16).reshape(-1, 784)
    return Labelled(pixels / np.float32(255), read("labels-idx1", header=8).astype(np.int32))


def gset(name: str) -> Path:
    """The file of a max-cut graph from the Gset collection: "G1", "G11" or "G14"."""
    return _locate("gset", f"{name}.txt", f"{_GSET_URL}{name}.txt", _GSET_SHA256[name])


def house_votes() -> Path:
    """The file of the 1984 House votes (Congressional Quarterly; Schlimmer)."""
    return _locate("house_votes", "house-votes-84.data", _VOTES_URL, _VOTES_SHA256)


def _locate(folder: str, file: str, url: str, sha256: str) -> Path:
    if root := os.environ.get("JAXNN_DATA"):
        path = Path(root, folder, file)
        if not path.is_file():
            raise SystemExit(f"JAXNN_DATA is set, but {path} is missing. Get it from {url}")
        return path

    import pooch

    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", file, pooch.os_cache("jaxnn") / folder))
    except OSError as error:
        raise SystemExit(
            f"Could not download {url}. Put that file at DIR/{folder}/{file}, set JAXNN_DATA=DIR "
            "and run again."
        ) from error
