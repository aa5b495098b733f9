"""Small stand-ins for the public data sets, in their formats, each with a rule to learn."""

import gzip
import json

import numpy as np
import pytest

WORDS = "alfa bravo carga delta eco fogo golfe hotel".split()  # noqa: SIM905


def digits(rows):
    """Digit d is a bar in rows 2d + 4 and 2d + 5."""
    labels, images = (np.arange(rows) % 10).astype(np.uint8), np.zeros((rows, 28, 28), np.uint8)
    for row in (4, 5):
        images[np.arange(rows), 2 * labels + row, 10:16] = 255
    return bytes(16) + images.tobytes(), bytes(8) + labels.tobytes()


def treebank(rng, unseen):
    """The words of the first half are nouns, and the others verbs."""
    blocks = []
    for length in rng.integers(1, 9, 60):
        chosen = enumerate(rng.integers(8, size=length), 1)
        lines = [f"{n}\t{WORDS[w]}\t_\t{'NOUN' if w < 4 else 'VERB'}\t_" for n, w in chosen]
        blocks.append("\n".join(["# text = ...", "1-2\tno\t_\t_\t_", *lines]))
    return "\n\n".join([*blocks, f"1\t{unseen}\t_\tNOUN\t_"]) + "\n\n"


def ratings(rng):
    """Half of the people like the even films, and the other half the odd ones."""
    pairs = [(person, film) for person in range(30) for film in range(40) if rng.random() < 0.8]
    rows = (f"{p},{f},{5 if (p + f) % 2 else 1},0" for p, f in pairs)
    return "\n".join(["userId,movieId,rating,timestamp", *rows])


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("data")
    spellings = {"".join(rng.choice(list("abcd"), 3)) + "abcd"[n % 4] for n in range(900)}
    scale = [[60 + step % 3, 72] for step in range(9)]
    months = np.arange("1900-01", "1933-05", dtype="M8[M]")
    wave = np.sin(np.arange(400) / 3) + 0.1 * rng.standard_normal(400)
    files = {
        "tinyshakespeare/input.txt": " ".join(WORDS * 200),
        "cmudict/cmudict.dict": "".join(f"{w} {w[0].upper()}1 Z # x\n" for w in sorted(spellings)),
        "jsb_chorales/jsb-chorales-quarter.json": json.dumps(
            {"train": [scale] * 8, "valid": [scale] * 8, "test": [scale] * 8}
        ),
        "ml-latest-small/ratings.csv": ratings(rng),
        "ml-latest-small/movies.csv": "movieId,title\n"
        + "".join(f'{n},"Film, {n}"\n' for n in range(40)),
        "timeseries/monthly-sunspots.csv": "Month,Sunspots\n"
        + "\n".join(map("{},{}".format, months, wave)),
    }
    files |= {
        f"ud_bosque/pt_bosque-ud-{p}.conllu": treebank(rng, word)
        for p, word in [("train", "alfa"), ("dev", "alfa"), ("test", "Alfa")]
    }
    for label, words in {"pos": WORDS[:4], "neg": WORDS[4:]}.items():
        lines = (" ".join(rng.choice(words, rng.integers(1, 6))) for _ in range(100))
        files[f"sentence_polarity/rt-polarity.{label}"] = "\n".join(lines) + "\n"
    files = {name: text.encode() for name, text in files.items()}
    for part, rows in {"train": 2400, "t10k": 200}.items():
        for name, content in zip(("images-idx3", "labels-idx1"), digits(rows), strict=True):
            files[f"mnist/{part}-{name}-ubyte.gz"] = gzip.compress(content)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def stand_ins(data_folder, monkeypatch):
    monkeypatch.setenv("JAXNN_DATA", str(data_folder))
