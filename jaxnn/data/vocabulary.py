"""Between text and token numbers."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.core.checks import check_count, check_values
from jaxnn.feedforward import Embedding, OneHot

Unit: TypeAlias = Literal["character", "word"]
Text: TypeAlias = str | Sequence[str]
"""A string to cut into tokens, or tokens that are already cut."""

_SPECIAL_SYMBOLS = "\N{REPLACEMENT CHARACTER}", ""


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """Numbers for characters or words: 0 is unknown, 1 ends a sequence, then come the `symbols`.

    Text is brought to Unicode's composed form, so both spellings of an accent are one token. A
    word is a run of letters and digits, with any inner apostrophes and hyphens, or one other sign.

    >>> vocabulary = Vocabulary.fit("the cat saw the dog.", "word")
    >>> tokens = vocabulary.encode("the dog barked.")
    >>> tokens.tolist(), vocabulary.decode(tokens)
    ([2, 5, 0, 3], 'the dog � .')
    """

    symbols: Sequence[str]
    unit: Unit
    rare: int = 0
    """How many of the last symbols stand in for the unknown token in training."""
    unknown: ClassVar[int] = 0
    end: ClassVar[int] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "symbols", tuple(self.symbols))
        _check_unit(self.unit)
        check_count("rare", self.rare, minimum=0)
        if len(self._numbers) != len(self.symbols):
            raise ValueError(f"symbols lists {Counter(self.symbols).most_common(1)[0][0]!r} twice.")

    @classmethod
    def fit(
        cls,
        texts: str | Iterable[Text],
        unit: Unit,
        *,
        min_count: int = 1,
        max_size: int | None = None,
    ) -> "Vocabulary":
        """The tokens of the training texts, the commonest first.

        Those seen fewer than `min_count` times, or beyond `max_size` numbers in all, are unknown,
        which trains that token. If none is, `embedding` and `one_hot` train it instead, by hiding
        the tokens that were seen just once.
        """
        _check_unit(unit)
        check_count("min_count", min_count)
        if max_size is not None:
            check_count("max_size", max_size, minimum=3)
        counts: Counter[str] = Counter()
        for text in [texts] if isinstance(texts, str) else texts:
            counts.update(tokenize(text, unit))
        kept = sorted((-count, token) for token, count in counts.items() if count >= min_count)
        kept = kept[: max_size and max_size - len(_SPECIAL_SYMBOLS)]
        if not kept:
            raise ValueError(f"The texts have no {unit} that occurs {min_count} or more times.")
        rare = sum(count == -1 for count, _ in kept) if len(kept) == len(counts) else 0
        return cls([token for _, token in kept], unit, rare)

    def encode(self, text: Text, *, end: bool = False) -> np.ndarray:
        """The tokens' numbers `[time]`, perhaps followed by the end token."""
        numbers = map(self._numbers.get, tokenize(text, self.unit), itertools.repeat(self.unknown))
        return np.fromiter(itertools.chain(numbers, [self.end] * end), np.int32)

    def decode(self, tokens: ArrayLike) -> str:
        """The text of `tokens: [time]`, up to the first end token. Words get spaces between."""
        return (" " if self.unit == "word" else "").join(self.spell(tokens))

    def spell(self, tokens: ArrayLike) -> list[str]:
        """What `decode` joins."""
        tokens = np.asarray(tokens)
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            raise ValueError(f"tokens must be integers [time], got {tokens.dtype} {tokens.shape}.")
        rule = f"the range is 0 to {len(self) - 1}"
        check_values("tokens", tokens, lambda t: (t >= 0) & (t < len(self)), rule)
        return [self._names[t] for t in itertools.takewhile(self.end.__ne__, tokens.tolist())]

    def embedding(self, features: int) -> Embedding:
        """A first layer that learns a vector for each token, the unknown one included."""
        return Embedding(len(self), features, rare=self.rare)

    def one_hot(self) -> OneHot:
        """A first layer with a unit for each token."""
        return OneHot(len(self), rare=self.rare)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.symbols):,} {self.unit}s, unknown and end)"

    @functools.cached_property
    def _names(self) -> tuple[str, ...]:
        return *_SPECIAL_SYMBOLS, *self.symbols

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self.symbols, itertools.count(len(_SPECIAL_SYMBOLS))))


def _check_unit(unit: str) -> None:
    if unit not in ("character", "word"):
        raise ValueError(f'unit must be "character" or "word", got {unit!r}.')


def tokenize(text: Text, unit: Unit) -> Sequence[str]:
    """The characters or the words of a text, as a `Vocabulary` sees them."""
    if isinstance(text, str):
        text = unicodedata.normalize("NFC", text)
        return text if unit == "character" else _word_pattern().findall(text)
    tokens = list(text) if isinstance(text, Iterable) else [text]
    if not all(isinstance(token, str) for token in tokens):
        raise TypeError(f"A text is a string or a list of strings, got {text!r:.60}.")
    return [unicodedata.normalize("NFC", token) for token in tokens]


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    # To Python's \w, the vowel signs of Hindi or Thai are no letters.
    marks = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[\w{marks}]+(?:['’-][\w{marks}]+)*|\S")
