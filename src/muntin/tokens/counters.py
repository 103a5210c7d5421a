"""Functions from text to its number of tokens."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import toktok

Count: TypeAlias = Callable[[str], int]

_UNLIMITED = 10**12

_loading = threading.Lock()
_loaded: set[str] = set()


@cache
def counter(encoding: str = "o200k_base") -> Count:
    """The exact counter of a public encoding. Text such as <|endoftext|> is counted as ordinary text."""

    def count(text: str) -> int:
        if encoding not in _loaded:
            with _loading:  # Or each of a server's first calls would load the vocabulary, at 100 MB a time.
                toktok.truncate("", 1, encoding)
                _loaded.add(encoding)
        try:
            return int(toktok.truncate(text, _UNLIMITED, encoding)[1])
        except UnicodeEncodeError:  # A lone surrogate reaches the model as a replacement character.
            return count(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    return count
