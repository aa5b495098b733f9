"""The baseline for language models: counts of what followed each context."""

import math
from collections import Counter
from collections.abc import Sequence


class NGrams:
    """Each order is smoothed toward the one below, by Witten and Bell's rule (1991).

    p(x | context) = (count(context, x) + kinds·p(x | shorter context)) / (count(context) + kinds)
    """

    def __init__(self, tokens: Sequence[int], size: int, longest: int) -> None:
        self.size = size
        self.counts: Counter = Counter()
        for order in range(1, longest + 1):
            self.counts.update(zip(*(tokens[start:] for start in range(order)), strict=False))
        self.kinds = Counter(gram[:-1] for gram in self.counts)
        self.totals: Counter = Counter()
        for gram, count in self.counts.items():
            self.totals[gram[:-1]] += count

    def chance(self, gram: tuple[int, ...]) -> float:
        """Of the last token, after those before it."""
        if not gram:
            return 1 / self.size
        kinds, shorter = self.kinds[gram[:-1]], self.chance(gram[1:])
        if not kinds:
            return shorter
        return (self.counts[gram] + kinds * shorter) / (self.totals[gram[:-1]] + kinds)

    def nats(self, tokens: Sequence[int], order: int) -> float:
        """The mean loss over every token but the first."""
        grams = (tuple(tokens[max(0, end - order) : end]) for end in range(2, len(tokens) + 1))
        return -sum(math.log(self.chance(gram)) for gram in grams) / (len(tokens) - 1)
