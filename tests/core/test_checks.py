import re
import tracemalloc

import numpy as np
import pytest

from jaxnn import energy
from jaxnn.energy.patterns import column_deviations


@pytest.mark.parametrize("units", ["binary", "spin", "gaussian"])
@pytest.mark.parametrize("place", [(0, 0), (1501, 7), (3000, 299)])
def test_one_bad_entry_of_a_large_data_set_is_found_and_placed(units, place):
    data = np.ones((3001, 300), np.float32)
    data[place] = np.inf
    with pytest.raises(ValueError, match=re.escape(f"holds inf at {list(place)}")):
        energy.ContrastiveDivergence(energy.RBM(300, 2, units=units)).check_data(data)


def test_a_bad_entry_is_placed_among_unknown_ones():
    data = np.ones((3001, 300), np.float32)
    data[::7, ::3], data[2999, 4] = np.nan, 2
    with pytest.raises(ValueError, match=re.escape("holds 2.0 at [2999, 4]")):
        energy.ContrastiveDivergence(energy.RBM(300, 2)).check_data((data, ~np.isnan(data)))


def test_column_deviations_are_those_of_the_known_values():
    random = np.random.default_rng(0)
    data = np.float32(1e4 + random.normal(size=(3001, 300)) + np.linspace(0, 9, 3001)[:, None])
    np.testing.assert_allclose(column_deviations(data), data.std(0, np.float64), rtol=1e-6)
    data[random.random(data.shape) < 0.3] = data[:, 0] = np.nan
    want = [0, *np.nanstd(np.float64(data[:, 1:]), 0)]
    np.testing.assert_allclose(column_deviations((data, ~np.isnan(data))), want, rtol=1e-6)


def test_a_constant_column_has_no_deviation_however_large_it_is():
    assert column_deviations(np.tile(np.geomspace(1, 1e10, 300), (3001, 1))).max() < 1e-3


@pytest.mark.parametrize("units", ["binary", "gaussian"])
@pytest.mark.parametrize("has_flags", [False, True])
def test_checking_a_data_set_takes_little_memory(units, has_flags):
    rule = energy.ContrastiveDivergence(energy.RBM(1000, 2, units=units))
    data = np.ones((8000, 1000), np.float32)
    given = (data, data > 0) if has_flags else data
    tracemalloc.start()
    try:
        rule.check_data(given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < data.nbytes / 4
