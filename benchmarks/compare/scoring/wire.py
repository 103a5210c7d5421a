"""What a provider sees in a request: its text, a floor on its tokens, and whether it is valid."""

import json
from collections.abc import Container
from functools import cache

import toktok

from ..messages import Message, Messages, calls_of

_UNSEEN = frozenset({"type", "id", "tool_call_id", "tool_use_id", "signature", "cache_control", "role"})
_FRAMING = 4


@cache
def tokens(text: str) -> int:
    return int(toktok.truncate(text, 10**9, "o200k_base")[1])


def strings(value: object, unseen: Container[str] = _UNSEEN) -> list[str]:
    """Every string that the model reads in a JSON value."""
    if isinstance(value, dict):
        seen = ((key, item) for key, item in value.items() if key not in unseen)
        return [text for key, item in seen for text in strings(item, () if key == "input" else unseen)]
    if isinstance(value, list):
        return [text for item in value for text in strings(item, unseen)]
    return [value] if isinstance(value, str) else []


def size(messages: Messages) -> int:
    return _FRAMING * len(messages) + sum(map(tokens, strings(messages)))


def visible(messages: Messages) -> str:
    """All the text of a request, with the arguments of its calls also unescaped."""
    texts = strings([[message.get("name"), message.get("content"), calls_of(message)] for message in messages])
    arguments = [_parsed(call["function"]["arguments"]) for message in messages for call in calls_of(message)]
    return "\n".join(texts + strings(arguments, ()))


def is_valid(messages: Messages) -> bool:
    """Whether calls and results pair up, arguments are JSON, no message is empty, and it is the model's turn."""
    waiting: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting or not _is_well_formed(message):
            return False
        else:
            waiting = {call["id"] for call in calls_of(message)}
    return not waiting and bool(messages) and messages[-1]["role"] in ("user", "tool")


def _is_well_formed(message: Message) -> bool:
    if calls := calls_of(message):
        return all(_parsed(call["function"]["arguments"]) is not None for call in calls)
    return bool(message.get("content"))


def _parsed(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return None
