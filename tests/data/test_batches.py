import itertools

import jax
import numpy as np
import pytest

from jaxnn import data, recurrent
from tests.helpers import assert_close, normal, random_params

RNG = np.random.default_rng(0)
SEQUENCES = [np.full(length, i) for i, length in enumerate(RNG.geometric(0.15, 200))]


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_keeps_order_and_type(side):
    values, mask = data.pad([[1, 2], [], [3]], 3, side=side)
    assert values.dtype.kind == "i"
    assert [row[real].tolist() for row, real in zip(values, mask, strict=True)] == [[1, 2], [], [3]]
    assert mask[0].tolist() == [side == "right", True, side == "left"]


def test_packing_loses_nothing_and_wastes_little():
    packed = data.pack([[], *SEQUENCES], 50)
    assert packed.mask.mean() > 0.95
    assert packed.reset.sum() == len(SEQUENCES)
    assert (packed.values[packed.mask] == packed.source[packed.mask] - 1).all()
    assert np.bincount(packed.values[packed.mask]).tolist() == list(map(len, SEQUENCES))


def test_packed_rows_unroll_as_separate_sequences():
    sequences = [normal(i, length, 2) for i, length in enumerate([3, 1, 4, 2, 2])]
    layer = recurrent.Bidirectional(recurrent.GRU(2, 2), recurrent.GRU(2, 2))
    params, packed, padded = random_params(layer), data.pack(sequences, 7), data.pad(sequences)
    _, together = recurrent.unroll(layer, params, packed.values, None, packed.mask, packed.reset)
    _, apart = recurrent.unroll(layer, params, padded.values, mask=padded.mask)
    for i in range(5):
        assert_close(together[packed.source == i], apart[i, padded.mask[i]])


@pytest.mark.parametrize("length", [5, 13, 14])
def test_streams_predict_every_step_once(length):
    inputs, targets, mask = data.streams(np.arange(length), 4)
    assert targets[mask].tolist() == list(range(1, length))
    assert (targets - inputs)[mask].tolist() == [1] * (length - 1)


def test_buckets_hold_every_example_once_in_few_shapes():
    buckets = data.Buckets(SEQUENCES, range(200), batch_size=16, count=3)
    orders = []
    for key in (None, jax.random.key(0), jax.random.key(1)):
        batches = list(buckets.batches(key))
        assert len(batches) == len(buckets)
        assert len({steps.values.shape for steps, _ in batches}) == 3
        orders.append([int(i) for _, numbers in batches for i in numbers.values[numbers.mask]])
        rows = [(v[m]) for s, _ in batches for v, m in zip(*s, strict=True) if m.any()]
        assert [row.tolist() for row in rows] == [SEQUENCES[i].tolist() for i in orders[-1]]
        assert sorted(orders[-1]) == list(range(200))
    assert orders[0] != orders[1] != orders[2]


def test_no_other_boundaries_need_less_padding():
    lengths = np.array(list(map(len, SEQUENCES)))
    batches = data.Buckets(SEQUENCES, batch_size=1, count=3).batches()
    choices = [[*pair, lengths.max()] for pair in itertools.combinations(np.unique(lengths), 2)]
    least = min(np.take(c, np.searchsorted(c, lengths)).sum() for c in choices)
    assert sum(steps.values.size for (steps,) in batches) == least


def test_windows_are_scaled_by_the_training_part_and_keep_the_parts_apart():
    series = np.stack([1e9 + np.arange(100.0), np.full(100, 0.1)], axis=1)
    *parts, scaling = data.forecast_windows(series, window=5, horizon=3)
    assert scaling.mean[0] == 1e9 + 34.5
    assert scaling.deviation == pytest.approx((np.arange(70).std(), 1))
    for part, first, last in zip(parts, (5, 70, 80), (69, 79, 99), strict=True):
        steps = scaling.undo(np.concatenate([part.inputs, part.targets], 1))[..., 0] - 1e9
        expected = np.arange(first - 5, last - 6)[:, None] + np.arange(8)
        np.testing.assert_allclose(steps, expected, atol=1e-3)


def test_sliding_windows_fill_gaps_from_the_past_alone_and_reach_the_future():
    series = np.array([[np.nan, 5], [1, np.nan], [np.nan, 7], [3, 8]])
    windows = data.sliding_windows(series, window=3, horizon=2, fill_gaps=True)
    assert windows.inputs.tolist() == [[[0, 5], [1, 5], [1, 7]], [[1, 5], [1, 7], [3, 8]]]
    assert windows.mask.all()
    np.testing.assert_equal(windows.targets[..., 0], [[3, np.nan], [np.nan, np.nan]])
    assert windows.target_mask.sum() == 2


def test_missing_values_are_masked():
    series = normal(0, 8, 2)
    series[3, 1] = np.nan
    train, validation, _, scaling = data.forecast_windows(series, 2, validation=0, test=0)
    assert np.argwhere(~train.mask).tolist() == [[2, 1], [3, 0]]
    assert np.argwhere(~train.target_mask).tolist() == [[1, 0, 1]]
    assert scaling.mean[1] == pytest.approx(np.delete(series[:, 1], 3).mean())
    assert len(validation.inputs) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.pad([]), "no sequences"),
        (lambda: data.pad([[1], [1, 2, 3]], 2), "Sequence 1 has 3 steps"),
        (lambda: data.pack([[1], [1, 2, 3]], 2), "Sequence 1 has 3 steps"),
        (lambda: data.pad(["text"]), "Vocabulary"),
        (lambda: data.pad([np.ones((2, 3)), np.ones((2, 4))]), r"sequence 1 has shape \[2, 4\]"),
        (lambda: data.streams(np.arange(4), 4), "over 4 steps"),
        (lambda: data.Buckets([[1]], [1, 2], batch_size=1), r"lengths \[1, 2\]"),
        (lambda: data.forecast_windows(np.arange(20), 5, 3), "validation part would have no"),
        (lambda: data.forecast_windows([1, np.inf] * 9, 2), "written as NaN"),
        (lambda: data.Scaling.fit([[1, np.nan]]), "Column 1"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
