"""Sentences, as offsets into their text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import sentencex

# sentencex is quadratic in a paragraph's length, and one unclosed quote hides every boundary after it.
_WINDOW = 2_400
_SURROGATE = re.compile("[\ud800-\udfff]")
_BREAKS = (("\n",), (". ", "? ", "! ", "。"), ("; ", ", ", "，"), (" ", "\t"), (",", ";", ">"))


class Span(NamedTuple):
    start: int
    end: int


def sentences(text: str, longest: int = 600) -> list[Span]:
    """Spans in order that hold all of the text but the whitespace between them. One over `longest` is cut up."""
    spans = []
    start = 0
    for end in _boundaries(text, min(longest, _WINDOW // 2)):
        piece = text[start:end]
        if kept := piece.strip():
            start += len(piece) - len(piece.lstrip())
            spans.append(Span(start, start + len(kept)))
        start = end
    return spans


def _boundaries(text: str, longest: int) -> Iterator[int]:
    start = 0
    while start < len(text):
        base = start
        window = _SURROGATE.sub("\ufffd", text[base : base + _WINDOW])
        ends = [base + found["end_index"] for found in sentencex.get_sentence_boundaries("en", window)]
        stop = base + len(window)
        for end in [*ends, stop]:
            while end - start > longest:
                start = _best_break(text, start + longest // 4, start + longest)
                yield start
            # The window's edge is no boundary: what is left of its last sentence opens the next window.
            if end > start and (end < stop or stop == len(text)):
                start = end
                yield end


def _best_break(text: str, low: int, high: int) -> int:
    for marks in _BREAKS:
        if (at := max(text.rfind(mark, low, high) for mark in marks)) >= 0:
            return at + 1
    return high
