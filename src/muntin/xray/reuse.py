"""The values that a model's reply took from its history, and so needed to see."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from muntin.core.data import strings
from muntin.core.messages import Message, Text, ToolCall, ToolResult

_WORD = re.compile(r"[\w./#-]{5,}")
_NOT_PROSE = re.compile(r"[\d_/]|\w\.\w|[a-z][A-Z]")
_SHORTEST_LINE = 25


class Values(NamedTuple):
    identifiers: set[str]
    lines: set[str]

    def within(self, text: str) -> "Values":
        return Values(*({value for value in values if value in text} for values in self))

    def outside(self, text: str) -> "Values":
        return Values(*({value for value in values if value not in text} for values in self))


def spelled_out(reply: Iterable[Message]) -> Values:
    """The identifiers (ids, paths, names from code) and the whole lines in a reply's text and tool arguments."""
    texts = [legible(message) for message in reply]
    words = {word.strip(".-") for text in texts for word in _WORD.findall(text)}
    lines = {line.strip() for text in texts for line in text.split("\n")}
    return Values(
        {word for word in words if _NOT_PROSE.search(word)}, {line for line in lines if len(line) >= _SHORTEST_LINE}
    )


def legible(message: Message) -> str:
    """What a message says, with its tool arguments unescaped."""
    return "\n".join(_texts(message))


def _texts(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text | ToolResult):
            yield part.text
        elif isinstance(part, ToolCall):
            try:
                yield from strings(json.loads(part.arguments))
            except (ValueError, RecursionError):  # Models do write arguments that are not JSON.
                yield part.arguments
