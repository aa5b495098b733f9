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


def test_learning_curves_name_a_missing_column(ax):
    history = {"step": [1, 2], "loss": [3, 4], AWKWARD: [5, 6]}
    assert plot.learning_curves(history, [AWKWARD], ax).lines[0].get_ydata().tolist() == [5, 6]
    with pytest.raises(ValueError, match="no column 'accuracy'"):
        plot.learning_curves(history, ["accuracy"], ax)


def test_a_hinton_square_has_its_entrys_place_area_and_sign(ax):
    squares = plot.hinton([[4.0, -1.0]], ax).collections[0]
    large, small = (path.get_extents() for path in squares.get_paths())
    assert (large.width / small.width, small.x0 + small.width / 2) == pytest.approx((2, 1))
    assert squares.get_facecolors()[:, 0].tolist() == [1, 0]


def test_images_fill_a_grid_row_by_row(ax):
    grid = plot.images(np.arange(3.0).reshape(3, 1, 1), ax).images[0].get_array()
    assert grid[1::3, 1::3].tolist() == [[0, 1], [2, None]]


def test_forecasts_line_up_with_the_end_and_labels_stay_text():
    ax = plot.forecasts(np.arange(9), {"$x^$": [7.5, 8.5]}, Figure().subplots())
    assert ax.lines[1].get_xydata().tolist() == [[7, 7.5], [8, 8.5]]
    ax.figure.savefig(io.BytesIO())  # it would fail on the label as mathematics


def test_each_distinct_state_is_a_point_at_its_chance_and_its_share():
    states, chances = [[1, 0], [0, 1], [1, 0], [1, 0]], [0.7, 0.3, 0.7, 0.7]
    ax = plot.sampled_against_exact(states, chances, Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[0.3, 0.25], [0.7, 0.75]]


def test_attention_has_a_row_for_each_target():
    ax = plot.attention(np.eye(3, 2), "ab", ["X", "Y", "end"], Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["X", "Y", "end"]
    with pytest.raises(ValueError, match="end token"):
        plot.attention(np.eye(3, 2), "ab", ["X", "Y"])
