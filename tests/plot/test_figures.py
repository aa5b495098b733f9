import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxnn import plot

AWKWARD = r"_$\notmath$"


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())  # a label that is parsed as mathematics fails here


def test_gradient_by_lag_leaves_out_steps_beyond_a_sequence(ax):
    assert plot.gradient_by_lag({AWKWARD: [[4.0, 2.0], [2.0, 0.0]]}, ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [3, 2]
    assert "notmath" in ax.get_legend().get_texts()[0].get_text()


def test_gate_values_put_time_across(ax):
    plot.gate_values(np.arange(6).reshape(2, 3) / 6, [AWKWARD, "\n"], ax)
    assert ax.images[0].get_array().shape == (3, 2)
    assert ax.get_xticklabels()[1].get_text() == "↵"
