"""Functions from text to its number of tokens."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import toktok

Count: TypeAlias = Callable[[str], int]

_UNLIMITED = 10**12


@cache
def counter(encoding: str = "o200k_base") -> Count:
    """The exact counter of a public encoding. Text such as <|endoftext|> is counted as ordinary text."""

    def count(text: str) -> int:
        try:
            return int(toktok.truncate(text, _UNLIMITED, encoding)[1])
        except UnicodeEncodeError:  # A lone surrogate reaches the model as a replacement character.
            return count(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    return count
