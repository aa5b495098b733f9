import jax
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Dense, Embedding, data, recurrent
from jaxnn.recurrent import GRU, LSTM, Bidirectional, EncoderDecoder, ManyToOne, Stack, read_out
from tests.helpers import assert_close, normal, random_params

MASK = np.array([[1, 0, 1, 1, 0], [0, 1, 1, 0, 1], [0] * 5], bool)
YS = np.where(MASK[..., None], normal(0, 3, 5, 2) - 3, np.nan)
READOUTS = {
    "last": lambda real: real[-1],
    "first": lambda real: real[0],
    "ends": lambda real: np.hstack([real[-1], real[0]]),
    "mean": lambda real: real.mean(0),
    "max": lambda real: real.max(0),
    1: lambda real: real[1],
    -2: lambda real: real[-2],
}


@pytest.mark.parametrize("how", READOUTS)
def test_a_readout_sees_real_steps_alone(how):
    expected = [READOUTS[how](YS[row, MASK[row]]) for row in (0, 1)]
    assert_close(read_out(YS, how, MASK), np.stack([*expected, 0 * expected[0]]))
    assert_close(read_out(YS[0, MASK[0]], how), expected[0])
    slope = jax.grad(lambda ys: read_out(ys, how, MASK).sum())(YS)
    assert np.isfinite(slope).all()
    assert not slope[~MASK].any()


def test_positions_may_differ_by_row_but_must_exist():
    assert_close(read_out(YS[:2], np.array([2, 0]), MASK[:2]), YS[[0, 1], [3, 1]])
    with pytest.raises(ValueError, match=r"holds 3 at \[0\], but that row has too few"):
        read_out(YS, 3, MASK)
    assert np.isnan(jax.jit(read_out)(YS, 3, MASK)[:2]).all()


def test_many_to_one_ignores_padding_and_refuses_a_half_blind_readout():
    both_ways = Bidirectional(GRU(2, 3), GRU(2, 3))
    model = ManyToOne(both_ways, "ends", Dense(12, 2))
    params = random_params(model)
    assert_close(model.apply(params, YS, MASK)[1], model.apply(params, YS[1, MASK[1]]))
    with pytest.raises(ValueError, match='"ends"'):
        ManyToOne(both_ways, "last", Dense(6, 2))


def test_one_to_many_repeats_its_input():
    total = recurrent.FunctionCell(lambda _, h, x: (h + x,) * 2, state=1)
    assert recurrent.OneToMany(total, 3).apply(None, [[2.0]]).tolist() == [[[2], [4], [6]]]


def translator(attention):
    encoder = Stack([Embedding(6, 8), Bidirectional(GRU(8, 12), GRU(8, 12))])
    return EncoderDecoder(
        encoder, Stack([Embedding(6, 8), LSTM(8, 24)]), end=1, attention=attention
    )


@pytest.mark.parametrize("attention", [False, True])
def test_padding_changes_nothing_in_an_encoder_decoder(attention):
    model = translator(attention)
    params = random_params(model, scale=0.3)
    source = np.where(MASK, np.arange(15).reshape(3, 5) % 6, 99)
    target = np.array([[9, 4, 9, 2], [3, 1, 9, 9], [2, 2, 2, 2]])  # the second brings its own end
    forced = model.apply(params, source, target, MASK, target != 9)
    assert forced.labels[forced.mask].tolist() == [4, 2, 1, 3, 1]
    alone = model.apply(params, source[0, MASK[0]], np.array([4, 2]))
    assert_close(forced.logits[0, :3], alone.logits)
    assert_close(forced.attention[0, :3][:, MASK[0]], alone.attention)
    assert_close(forced.attention.sum(-1), forced.mask * float(attention))
    slope = jax.grad(lambda p: model.loss(p, source, target, MASK, target != 9).value)(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slope))


@pytest.mark.parametrize("attention", [False, True])
def test_decoding_scores_a_target_as_teacher_forcing_does(attention):
    model, source = translator(attention), np.array([[2, 3, 0], [5, 4, 4]])
    params, mask = random_params(model, scale=0.3), source != 0
    beams = recurrent.beam_search(model, params, source, 3, width=40, mask=mask)
    for row in (0, 1):
        beam = np.flatnonzero(beams.ended[row] & beams.mask[row, :, 1])[0]
        nats = model.loss(params, source[row, mask[row]], beams.tokens[row, beam, :2])
        assert_close(-nats.total, beams.log_probability[row, beam])


def test_an_encoder_decoder_learns_outputs_of_another_length(key):
    rng, model = np.random.default_rng(0), translator(attention=True)
    sources = [rng.integers(2, 6, rng.integers(1, 4)) for _ in range(256)]
    source, target = data.pad(sources), data.pad([np.repeat(s[::-1], 2) for s in sources])

    def loss(params, batch, key):
        source, target = batch
        return model.loss(params, source.values, target.values, source.mask, target.mask, key)

    options = {"optimizer": optax.adam(0.02), "batch_size": 32, "epochs": 30}
    run = jaxnn.fit(key, loss, random_params(model, scale=0.2), (source, target), **options)
    out = recurrent.generate(
        None, model, run.params, source.values, 7, mask=source.mask, temperature=0
    )
    assert out.ended.all()
    assert (out.mask[:, :6] == target.mask).all()
    assert (out.tokens[:, :6] == target.values)[target.mask].all()
