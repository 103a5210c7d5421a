"""The usual recipe for retrieval: rank chunks, turns or tools, and take the best until the budget is full."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from langchain_text_splitters import RecursiveCharacterTextSplitter

from ..data.questions import Sitting
from ..messages import Tool
from ..scoring import wire

T = TypeVar("T")
Index = Callable[[list[str]], Callable[[str], Iterable[int]]]
"""From texts to a function that gives the places of the best for a query, best first."""

CANDIDATES = 200
_CHUNK_TOKENS = 160


def turns(sittings: list[Sitting]) -> list[str]:
    return [f"{turn.get('name', turn['role'])}: {turn['content']}" for _, said in sittings for turn in said]


def joined(ranked: Iterable[str], budget: int) -> str:
    return "\n".join(_filled(ranked, budget, lambda text: wire.tokens(text) + 1))


def documents(index: Index, texts: list[str], budget: int) -> AbstractContextManager[Callable[[str], str]]:
    splitter = RecursiveCharacterTextSplitter(
        ["\n\n", "\n", ". ", "。", " ", ""],
        keep_separator="end",
        chunk_size=_CHUNK_TOKENS,
        chunk_overlap=0,
        length_function=wire.tokens,
    )
    return _searching(index, [chunk for text in texts for chunk in splitter.split_text(text)], budget)


def memory(index: Index, sittings: list[Sitting], budget: int) -> AbstractContextManager[Callable[[str], str]]:
    return _searching(index, turns(sittings), budget)


@contextmanager
def toolbox(index: Index, catalogue: list[Tool], budget: int) -> Iterator[Callable[[str], list[Tool]]]:
    def size(tool: Tool) -> int:
        return wire.tokens(json.dumps(tool, separators=(",", ":"), ensure_ascii=False))

    rank = index([f"{tool['function']['name']}: {tool['function']['description']}" for tool in catalogue])
    yield lambda task: _filled((catalogue[n] for n in rank(task)), budget, size)


@contextmanager
def _searching(index: Index, texts: list[str], budget: int) -> Iterator[Callable[[str], str]]:
    rank = index(texts)
    yield lambda question: joined((texts[n] for n in rank(question)), budget)


def _filled(ranked: Iterable[T], room: int, size: Callable[[T], int]) -> list[T]:
    kept = []
    for item in ranked:
        if (needed := size(item)) <= room:
            kept.append(item)
            room -= needed
    return kept
