import re
import tracemalloc

import numpy as np
import pytest

from jaxnn import energy


@pytest.mark.parametrize("units", ["binary", "spin", "gaussian"])
@pytest.mark.parametrize("place", [(0, 0), (1501, 7), (3000, 299)])
def test_one_bad_entry_of_a_large_data_set_is_found_and_placed(units, place):
    data = np.ones((3001, 300), np.float32)
    data[place] = np.inf
    with pytest.raises(ValueError, match=re.escape(f"holds inf at {list(place)}")):
        energy.ContrastiveDivergence(energy.RBM(300, 2, units=units)).check_data(data)


def test_checking_a_data_set_takes_little_memory():
    rule, data = energy.ContrastiveDivergence(energy.RBM(1000, 2)), np.ones((8000, 1000), np.uint8)
    tracemalloc.start()
    try:
        rule.check_data(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < data.nbytes / 4
