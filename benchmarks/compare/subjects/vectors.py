"""Nearest-vector retrieval with MiniLM, in memory."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from . import _ranked
from ._minilm import embed


def _index(texts: list[str]) -> Callable[[str], Iterable[int]]:
    matrix = np.stack([embed(text) for text in texts])
    return lambda query: np.argsort(-(matrix @ embed(query)))[: _ranked.CANDIDATES]


documents = partial(_ranked.documents, _index)
memory = partial(_ranked.memory, _index)
toolbox = partial(_ranked.toolbox, _index)
