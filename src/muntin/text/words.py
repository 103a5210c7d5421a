"""The terms that a text is indexed and searched by."""

import re
import threading
import unicodedata
from collections.abc import Iterator

import Stemmer

from muntin.text.chunks import ByChunk

_STOP_WORDS = """
a about above after again against all also am an and any are aren as at be because been before being below between both
but by can could couldn d did didn do does doesn doing don down during each few for from further had hadn has hasn have
haven having he her here hers herself him himself his how i if in into is isn it its itself just ll m me more most my
myself no nor not of off on once only or other our ours ourselves out over own please re s same she should shouldn so
some such t than that the their theirs them themselves then there these they this those through to too under until up ve
very was wasn we were weren what when where which while who whom whose why will with would wouldn you your yours
yourself yourselves
"""
_STOP = frozenset(_STOP_WORDS.split())

_UNSPACED = "\u0e00-\u0eff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff"  # Thai, Lao, kana and Han.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # `\w` would cut words at these vowels.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W{_UNSPACED}]|[{_MARKS}]){{1,100}})")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_HASH = re.compile(r"(?:\d+[a-zA-Z]+){2}")  # Its parts would be noise.


class _Stemmers(threading.local):
    """A stemmer has state, so each thread gets its own."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english", 0)


_stemmers = _Stemmers()


def terms(text: str) -> list[str]:
    """Lower-case stems without stop words. An identifier gives itself and its parts; unspaced scripts give bigrams."""
    return list(_terms.within(text))


def _chunk_terms(chunk: str) -> Iterator[str]:
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", chunk)):
        if unspaced:
            yield from (unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1)))
            continue
        parts = _PART.findall(word) if word.isascii() and not _HASH.search(word) else [word]
        for part in map(str.lower, [word, *parts] if len(parts) > 1 else parts):
            if part not in _STOP:
                yield _stemmers.english.stemWord(part)


_terms = ByChunk(_chunk_terms)
