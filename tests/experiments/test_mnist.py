import gzip
import re

import numpy as np
import pooch
import pytest

from experiments import datasets, mnist


def test_the_experiment_learns_from_idx_files(tmp_path, monkeypatch, capsys):
    (tmp_path / "mnist").mkdir()
    for part, rows in {"train": 5400, "t10k": 50}.items():
        labels = (np.arange(rows) % 10).astype(np.uint8)
        images = 255 * np.eye(10, dtype=np.uint8)[labels].repeat(80, axis=1)[:, :784]
        for name, header, array in [("images-idx3", 16, images), ("labels-idx1", 8, labels)]:
            content = gzip.compress(bytes(header) + array.tobytes())
            (tmp_path / "mnist" / f"{part}-{name}-ubyte.gz").write_bytes(content)
    monkeypatch.setenv("JAXNN_DATA", str(tmp_path))
    assert datasets.mnist("t10k").inputs.max() == 1
    mnist.main(mnist.Config(hidden=(32,), epochs=20))
    assert re.findall(r"test accuracy (\S+)", capsys.readouterr().out) == ["100.00%"] * 2


def test_missing_data_says_which_file_to_put_where(tmp_path, monkeypatch):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", offline)
    monkeypatch.delenv("JAXNN_DATA", raising=False)
    with pytest.raises(SystemExit, match=r"DIR/mnist/train-images-idx3-ubyte\.gz"):
        datasets.mnist("train")
    monkeypatch.setenv("JAXNN_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match=r"train-images-idx3-ubyte\.gz is missing"):
        datasets.mnist("train")
