import jax
import numpy as np
import pytest

from jaxnn import recurrent
from jaxnn.data import Vocabulary
from tests.helpers import random_params


def test_characters_come_back_and_both_spellings_of_an_accent_are_one():
    vocabulary = Vocabulary.fit(["na\u0303o\n", "pão 🙂"], "character")
    assert len(vocabulary) == 2 + 7
    assert vocabulary.decode(vocabulary.encode("na\u0303o 🙂\nx")) == "não 🙂\n\ufffd"
    assert vocabulary.decode([*vocabulary.encode("pão", end=True), 2, 2]) == "pão"


def test_words_keep_their_apostrophes_hyphens_and_vowel_signs():
    text = "Don't dar-lhe, हिन्दी -- 3x!"
    vocabulary = Vocabulary.fit(text, "word")
    words = vocabulary.spell(vocabulary.encode(text))
    assert words == ["Don't", "dar-lhe", ",", "हिन्दी", "-", "-", "3x", "!"]


def test_tokens_already_cut_are_kept_and_never_taken_for_special_ones():
    tokens = ["New York", "", "\ufffd"]
    assert sorted(Vocabulary.fit([tokens], "word").encode(tokens)) == [2, 3, 4]


@pytest.mark.parametrize("limit", [{"min_count": 2}, {"max_size": 4}])
def test_a_limit_puts_the_unknown_token_in_the_training_data(limit):
    vocabulary = Vocabulary.fit("b a b c a b d", "word", **limit)
    assert vocabulary.encode("b a c d").tolist() == [2, 3, 0, 0]
    assert vocabulary.rare == 0


def test_otherwise_words_seen_once_train_the_unknown_token(key):
    vocabulary = Vocabulary.fit("b a b c a b d", "word")
    tokens = np.tile(vocabulary.encode("a b c d"), (1000, 1))
    hidden = vocabulary.one_hot().apply((), tokens, key)[..., vocabulary.unknown]
    assert hidden.mean(0) == pytest.approx([0, 0, 0.5, 0.5], abs=0.05)

    model = recurrent.Stack([vocabulary.embedding(3), recurrent.GRU(3, 4)])
    slope = jax.grad(lambda params, key: recurrent.unroll(model, params, tokens, key=key)[1].sum())
    assert slope(random_params(model), key)[0].table[vocabulary.unknown].all()
    assert not slope(random_params(model), None)[0].table[vocabulary.unknown].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Vocabulary.fit("a", "letter"), "unit must be"),
        (lambda: Vocabulary.fit(" ", "word"), "no word"),
        (lambda: Vocabulary.fit(["a", float("nan")], "word"), "got nan"),
        (lambda: Vocabulary("aba", "character"), "'a' twice"),
        (lambda: Vocabulary("ab", "character").decode([4]), "range is 0 to 3"),
        (lambda: Vocabulary("ab", "character").decode([[2]]), r"integers \[time\]"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
