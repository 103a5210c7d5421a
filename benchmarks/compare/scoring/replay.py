"""Score the requests that a subject sent for each call of recorded runs."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile

from ..messages import Message, Messages, calls_of, histories
from . import Figures, wire

CACHE_READ, CACHE_WRITE = 0.1, 1.25
_FEWEST = 50  # A share of fewer things than this says little.


def score(runs: list[Messages], sent: Sequence[Sequence[Messages | None]], budget: int) -> Figures:
    """A request of None is a call that the subject failed to make: it costs nothing, and keeps nothing."""
    faults = Counter(dict.fromkeys(("calls", "over_budget", "invalid", "task_lost", "failed"), 0))
    kept, needed = Counter[str](), Counter[str]()
    for run, requests in zip(runs, sent, strict=True):
        for history, request in zip(histories(run), requests, strict=True):
            text, whole = wire.visible(request or []), wire.visible(history)
            faults.update(calls=1, failed=request is None)
            if request is not None:
                faults.update(
                    over_budget=wire.size(request) > budget,
                    invalid=not wire.is_valid(request),
                    task_lost=not holds_task(text, history),
                )
            for kind, wanted in _wanted(history, run[len(history)]).items():
                known = [item for item in wanted if item in whole]
                needed[kind] += len(known)
                kept[kind] += sum(item in text for item in known)

    made = [[request for request in requests if request is not None] for requests in sent]
    everything = [histories(run) for run in runs]
    return {
        **faults,
        "cost": sum(map(_cost, made)) / sum(map(_cost, everything)),
        "tokens": sum(map(_tokens, made)) / sum(map(_tokens, everything)),
        **{kind: kept[kind] / count for kind, count in needed.items() if count >= _FEWEST},
    }


def holds_task(text: str, history: Messages) -> bool:
    """Whether the message that opens a history, its system prompt, and the newest user message are there verbatim."""
    return history[0]["content"] in text and _asks(history)[-1] in text


def _asks(history: Messages) -> list[str]:
    return [message["content"] for message in history if message["role"] == "user"]


def _wanted(history: Messages, reply: Message) -> dict[str, Collection[str]]:
    """What a call should be able to see, by kind. The recorded reply shows what it went on to use."""
    arguments = wire.strings([json.loads(call["function"]["arguments"]) for call in calls_of(reply)])
    words = {word.strip(".-") for text in arguments for word in re.findall(r"[\w./#-]{5,}", text)}
    lines = {line.strip() for text in arguments if "\n" in text for line in text.split("\n")}
    just_returned = takewhile(lambda message: message["role"] == "tool", reversed(history))
    return {
        "identifiers": {word for word in words if re.search(r"[\d_/]|\w\.\w|[a-z][A-Z]", word)},
        "lines": {line for line in lines if len(line) >= 25},
        "asks": _asks(history)[-6:-1],
        "fresh": {word for result in just_returned for word in re.findall(r"\w{3,}", result["content"])},
    }


def _tokens(requests: list[Messages]) -> int:
    return sum(map(wire.size, requests))


def _cost(requests: list[Messages]) -> float:
    """The leading messages that a request shares with the one before are read from the cache."""
    total = 0.0
    for before, now in pairwise([[], *requests]):
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, now, strict=False))))
        total += CACHE_READ * wire.size(now[:shared]) + CACHE_WRITE * wire.size(now[shared:])
    return total
