"""Speeds up searches within runs of non-blank characters, of which a text has few that are new."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

_MOST = 100_000
_LONGEST = 64


class ByChunk(dict[str, tuple[str, ...]]):
    """Remembers what `find` finds in each run. A hit runs no Python code."""

    def __init__(self, find: Callable[[str], Iterable[str]]) -> None:
        self._find = find

    def within(self, text: str) -> Iterator[str]:
        return chain.from_iterable(map(self.__getitem__, text.split()))

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        found = tuple(self._find(chunk))
        if len(chunk) <= _LONGEST:
            if len(self) >= _MOST:
                self.clear()
            self[chunk] = found
        return found
