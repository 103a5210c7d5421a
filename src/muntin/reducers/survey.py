"""What a kind of output says about the worth of its passages, whatever the question."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat
from operator import contains
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ranks: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]


class Survey:
    """Each ranking orders the passages for one reason to keep them: higher goes first, and 0 is no reason."""

    def __init__(self, size: int, *, neighbours: float = 0.0, parent: float = 0.0) -> None:
        self.frame = np.zeros(size)  # What the rest cannot be read without: a header, a return code.
        self.named = np.zeros(size)  # The whole of something that the query names.
        self.errors = np.zeros(size)
        self.rare = np.zeros(size)
        self.outline = np.zeros(size)
        place = np.arange(size)
        self.filler: Ranks = 1 / (1 + np.minimum(place, 2 * place[::-1] + 0.5))  # From both ends, the start faster.

        self.neighbours, self.parent = neighbours, parent  # How much relevance is borrowed; see `Index.scores`.
        self.discount: Ranks = np.ones(size)  # What each passage's relevance is multiplied by.
        self.parents: Indices = np.zeros(size, np.int64)
        self.leads: Indices = np.full(size, -1)  # A passage that must be shown with this one, such as its heading.
        self.sentences: list[range] = []  # Runs of passages that score as one. Two runs may share a passage.
        self.notes: dict[int, str] = {}  # What to say below a passage when it is shown.
        self.numbered = False  # The lines carry line numbers of their own.

    def needs(self, passage: int) -> list[int]:
        chain = {passage: None}
        while (passage := int(self.leads[passage])) >= 0 and passage not in chain:
            chain[passage] = None
        return list(chain)

    def include(self, inner: "Survey", start: int) -> None:
        """Adopt the survey of a text that is embedded at `start`."""
        part = slice(start, start + len(inner.leads))
        self.named[part], self.errors[part], self.rare[part] = inner.named, inner.errors, inner.rare
        self.outline[part] = np.maximum(inner.outline, inner.frame) / 2
        self.filler[part] = inner.filler * self.filler[part].max(initial=0)
        self.parents[part] = start + np.unique(inner.parents, return_inverse=True)[1]
        self.discount[part] = inner.discount
        self.sentences += [range(start + run.start, start + run.stop) for run in inner.sentences]
        self.leads[part] = np.where(inner.leads < 0, self.leads[part], start + inner.leads)


def containing(passages: Sequence[str], needle: str) -> NDArray[np.bool_]:
    return np.fromiter(map(contains, passages, repeat(needle)), np.bool_, len(passages))


def groups(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of equal keys, in order of first appearance."""
    found: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return list(found.values())


def latest(flags: Sequence[bool]) -> Indices:
    """For each position, the last flagged one up to it, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))
