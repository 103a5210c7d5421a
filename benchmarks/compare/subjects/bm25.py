"""Keyword retrieval with bm25s, in memory, on English stems and single Chinese characters."""

from collections.abc import Callable, Iterable
from functools import partial

import bm25s
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from ..scoring.evidence import words
from . import _ranked

_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)


def _index(texts: list[str]) -> Callable[[str], Iterable[int]]:
    stemmer = Stemmer.Stemmer("english")

    def terms(text: str) -> list[str]:
        return list(stemmer.stemWords([word for word in words(text) if word not in _STOP_WORDS]))

    retriever, most = bm25s.BM25(), min(_ranked.CANDIDATES, len(texts))
    retriever.index([terms(text) for text in texts], show_progress=False)
    return lambda query: retriever.retrieve([terms(query)], k=most, show_progress=False).documents[0]


documents = partial(_ranked.documents, _index)
memory = partial(_ranked.memory, _index)
toolbox = partial(_ranked.toolbox, _index)
