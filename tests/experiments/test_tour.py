import re

import numpy as np
import pytest

from experiments import tour

PROSE = "Capitu olhou para mim, e eu não disse nada.\n" * 60


def test_all_three_models_beat_their_baselines(tmp_path, capsys, optimized):
    figure = tmp_path / "new folder" / "tour.png"
    # The LSTM passes the trigram near step 300, on a text that differs between Python versions.
    tour.main(tour.Config(steps=400, figure=figure))
    scores = re.findall(r": ([\d.]+)%? \(.*: ([\d.]+)%?\)", capsys.readouterr().out)
    (mlp, nearest_mean), (lstm, trigram), (machine, majority) = np.array(scores, float)
    assert mlp > nearest_mean
    assert lstm < trigram
    assert machine > majority
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_a_file_with_a_bom_crlf_and_loose_accents_reads_as_the_clean_one(tmp_path):
    path = tmp_path / "prose.txt"
    path.write_text(PROSE.replace("ã", "a\u0303") + "\n\n", "utf-8-sig", newline="\r\n")
    assert tour.read_prose(path) == PROSE.replace("\n", " ").strip()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (PROSE.encode("latin-1"), "as UTF-8"), (b"Hi", "has 2 characters")],
    ids=["missing", "latin-1", "short"],
)
def test_an_unusable_file_is_named(content, message, tmp_path):
    path = tmp_path / "prose.txt"
    if content:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        tour.read_prose(path)
