"""BM25, in which a passage also borrows score from its neighbours and from its parent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from math import log
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from muntin.text.words import terms

Scores: TypeAlias = NDArray[np.float64]

_K1 = 1.2
_B = 0.8
_REACH = 3  # Passages on each side that lend score.
_FADE = 0.6  # What each further step leaves of the loan.


class Index:
    """Passages as term lists, in reading order. `parents` gives the document or sitting that each belongs to."""

    def __init__(self, documents: Sequence[Sequence[str]], parents: Sequence[int] | None = None) -> None:
        self._size = size = len(documents)
        lengths = np.fromiter(map(len, documents), np.int64, size)
        numbering: defaultdict[str, int] = defaultdict(count().__next__)
        numbers = np.fromiter(map(numbering.__getitem__, chain.from_iterable(documents)), np.int64, lengths.sum())
        self._numbers: Mapping[str, int] = numbering

        # One sort lays out every posting list: by term, then by passage.
        pairs, self._counts = np.unique(numbers * size + np.repeat(np.arange(size), lengths), return_counts=True)
        self._starts = np.searchsorted(pairs, np.arange(len(numbering) + 1) * size)
        self._passages = pairs % max(size, 1)
        self._weights = _saturate(self._counts, _damping(lengths)[self._passages])

        self._parents = np.zeros(size, np.int64) if parents is None else np.unique(parents, return_inverse=True)[1]
        self._parent_damping = _damping(np.bincount(self._parents, lengths))
        self._siblings = [self._parents[step:] == self._parents[:-step] for step in range(1, _REACH + 1)]

    def rarity(self, term: str) -> float:
        """The term's inverse document frequency, or 0 if no passage has it."""
        postings = self._postings(term)
        return _idf(postings.stop - postings.start, self._size) if postings.stop else 0.0

    def scores(self, query: str | Mapping[str, float], *, neighbours: float = 0.3, parent: float = 0.5) -> Scores:
        """A score for each passage, for a text or for weighted terms. With both loans at 0 it is plain BM25."""
        weights = dict.fromkeys(terms(query), 1.0) if isinstance(query, str) else query
        families = len(self._parent_damping)
        own, inherited = np.zeros(self._size), np.zeros(families)
        for term, weight in weights.items():
            postings = self._postings(term)
            if not postings.stop:
                continue
            passages = self._passages[postings]
            own[passages] += weight * _idf(len(passages), self._size) * self._weights[postings]
            if parent and families > 1:
                counts = np.bincount(self._parents[passages], self._counts[postings], families)
                rarity = _idf(int(np.count_nonzero(counts)), families)
                inherited += weight * rarity * _saturate(counts, self._parent_damping)

        total = own.copy()
        for step, siblings in enumerate(self._siblings if neighbours else (), 1):
            share = neighbours * _FADE ** (step - 1) * siblings
            total[step:] += share * own[:-step]
            total[:-step] += share * own[step:]
        if inherited.any():
            total += (parent * own.max() / inherited.max() * inherited)[self._parents]
        return total

    def _postings(self, term: str) -> slice:
        number = self._numbers.get(term)
        return slice(0, 0) if number is None else slice(int(self._starts[number]), int(self._starts[number + 1]))


def _idf(having: int, among: int) -> float:
    return log(1 + (among - having + 0.5) / (having + 0.5))


def _damping(lengths: NDArray[np.number]) -> Scores:
    mean = float(lengths.mean()) if lengths.any() else 1.0
    return np.asarray(_K1 * (1 - _B + _B * lengths / mean), np.float64)


def _saturate(counts: NDArray[np.number], damping: Scores) -> Scores:
    return np.asarray(counts * (_K1 + 1) / (counts + damping), np.float64)
