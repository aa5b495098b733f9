"""Public data sets: from the folder that `JAXNN_DATA` names, or else downloaded once."""

import gzip
import os
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

SOURCES = tomllib.loads(Path(__file__).with_name("sources.toml").read_text("utf-8"))


class Labelled(NamedTuple):
    """Examples and their classes."""

    inputs: np.ndarray
    labels: np.ndarray


def mnist(part: str) -> Labelled:
    """The "train" or "t10k" digits (LeCun, Cortes and Burges), as 784 pixels from 0 to 1."""

    def read(name: str, header: int) -> np.ndarray:
        path = locate(f"mnist/{part}-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    pixels = read("images-idx3", header=16).reshape(-1, 784)
    return Labelled(pixels / np.float32(255), read("labels-idx1", header=8).astype(np.int32))


def read_text(path: Path) -> str:
    """A UTF-8 file, which a name that ends in .gz says is compressed."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise SystemExit(f"Could not read {path} as UTF-8 text: {error}") from error


def locate(name: str) -> Path:
    """The file `folder/file` of a data set. Under `JAXNN_DATA`, it may be gzipped."""
    url, sha256 = SOURCES[name]["url"], SOURCES[name].get("sha256")
    origin = f"{'inside ' * url.endswith('.zip')}{url}"
    if root := os.environ.get("JAXNN_DATA"):
        for path in (Path(root, name), Path(root, f"{name}.gz")):
            if path.is_file():
                return path
        raise SystemExit(
            f"JAXNN_DATA is set, but {Path(root, name)} is missing. Get it from {origin}"
        )

    import pooch

    unzip = pooch.Unzip([name]) if url.endswith(".zip") else None
    cache = pooch.os_cache("jaxnn") / Path(name).parent
    try:
        found = pooch.retrieve(url, sha256, url.rsplit("/")[-1], cache, unzip)
    except (OSError, ValueError) as error:  # the second means that the file has changed
        raise SystemExit(
            f"Could not download {Path(name).name} from {origin} ({type(error).__name__}). "
            f"Put that file at DIR/{name}, set JAXNN_DATA=DIR and run again."
        ) from error
    return Path(found[0] if unzip else found)
