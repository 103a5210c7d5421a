"""Choosing what is worth most within a budget."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

_BRIDGE = 4  # The most items that are measured to see whether a gap is worth its cost.
_PATIENCE = 200  # Misfits in a row after which the budget counts as spent.


def pack(
    values: ArrayLike,
    sizes: Sequence[int] | Callable[[int], int],
    budget: float,
    *,
    gap: float = 0,
    needs: Callable[[int], Sequence[int]] | None = None,
) -> list[int]:
    """The indices, ascending, of the most valuable items that fit. One whose value is not positive is never chosen.

    Items are tried by falling value, earliest first; to pack by density, divide the values by the sizes. `sizes` may
    be a function, so that only the items tried are measured. Each run of items left out costs `gap`. An item comes
    with those that it `needs`, or not at all.
    """
    worth = np.asarray(values, np.float64)
    size = sizes if callable(sizes) else sizes.__getitem__
    chosen = {-1, len(worth)}  # With both edges chosen, the first and last items are no special case.
    room = budget - gap
    misfits = 0
    for best in map(int, np.argsort(-worth, kind="stable")[: np.count_nonzero(worth > 0)]):
        if best in chosen:
            continue
        group = {best, *(needs(best) if needs else ())} - chosen
        cost = 0.0
        for item in group:
            cost += size(item) + gap * (1 - (item - 1 in chosen) - (item + 1 in chosen))
            chosen.add(item)
        if cost <= room:
            room -= cost
            misfits = 0
        else:
            chosen -= group
            misfits += 1
            if misfits >= _PATIENCE and callable(sizes):
                break
    for before, after in pairwise(sorted(chosen)) if gap else ():
        between = range(before + 1, after)
        if 0 < len(between) <= _BRIDGE and worth[between].min() > 0 and sum(map(size, between)) <= gap:
            chosen.update(between)  # They cost less than saying that they are missing.
    return sorted(chosen)[1:-1]
