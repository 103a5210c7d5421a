"""Rare values among common ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from string import ascii_letters

import numpy as np

from muntin.reducers.survey import Ranks

_FEWEST = 12  # Rows. Among fewer, nothing is common.
_RARE = 0.05
_UNITS = ascii_letters + "=_%$€£\"',;()[] "


def oddities(columns: Iterable[Sequence[str]], rows: int) -> Ranks:
    """For each row, from 0 to 1, how far its oddest cell stands out from its column."""
    ranks = np.zeros(rows)
    for column in columns if rows >= _FEWEST else ():
        tally = Counter(column)
        if len(tally) > 1:
            ranks = np.maximum(ranks, _rare(column, tally) if _is_category(tally, rows) else _outlying(column))
    return ranks


def _is_category(tally: Counter[str], rows: int) -> bool:
    """Whether a few values account for nearly all rows, unlike ids, names and measurements."""
    often = max(2, rows / 100)
    return sum(times for times in tally.values() if times > often) >= 0.9 * rows


def _rare(column: Sequence[str], tally: Counter[str]) -> Ranks:
    ranks = np.zeros(len(column))
    limit = min(max(1, _RARE * len(column)), max(tally.values()) / 10)
    if min(tally.values()) <= limit:
        seen: Counter[str] = Counter()
        for row, cell in enumerate(column):
            if tally[cell] <= limit:
                seen[cell] += 1  # One example of each rare value comes before a second of any.
                ranks[row] = (1 + 1 / tally[cell]) / 2 / seen[cell]
    return ranks


def _outlying(column: Sequence[str]) -> Ranks:
    """Numbers far outside the usual range, and cells that are no number where nearly all are."""
    sample = np.array([_number(cell) for cell in column[:: len(column) // 50 + 1]])
    if np.isnan(sample).mean() > 0.1:
        return np.zeros(len(column))
    numbers = np.fromiter(map(_number, column), np.float64, len(column)).clip(-1e150, 1e150)
    low, high = np.nanpercentile(numbers, [10, 90])
    distance = np.maximum(low - numbers, numbers - high) / max(high - low, 1e-9)
    return np.where(np.isnan(numbers), 0.4, np.where(distance > 3, 1 - 2 / np.maximum(distance, 3), 0))


def _number(cell: str) -> float:
    try:
        return float(cell.strip(_UNITS))
    except ValueError:
        return np.nan
