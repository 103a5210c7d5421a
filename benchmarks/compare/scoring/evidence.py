"""Score how much of each question's evidence a subject put in view."""

import re
from collections.abc import Sequence
from statistics import fmean

from ..data.questions import Question
from ..messages import Messages, Tool
from . import Figures, wire

_ENOUGH = 0.8


def words(text: str) -> list[str]:
    """In lower case, with each Chinese character as a word."""
    return re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", text.lower())


def in_texts(contexts: list[str], questions: list[Question], budget: int) -> Figures:
    return {
        "questions": len(questions),
        "over_budget": sum(wire.tokens(context) > budget for context in contexts),
        "recall": fmean(map(_recall, contexts, questions)),
    }


def in_requests(requests: Sequence[Messages | None], questions: list[Question], budget: int) -> Figures:
    made = [request for request in requests if request is not None]
    return {
        "questions": len(questions),
        "over_budget": sum(wire.size(request) > budget for request in made),
        "invalid": sum(not wire.is_valid(request) for request in made),
        "failed": len(requests) - len(made),
        "recall": fmean(map(_recall, (wire.visible(request or []) for request in requests), questions)),
    }


def in_tools(choices: list[list[Tool]], tasks: list[Question], budget: int) -> Figures:
    def recall(tools: list[Tool], task: Question) -> float:
        names = {tool["function"]["name"] for tool in tools}
        return fmean(name in names for name in task.evidence)

    return {
        "questions": len(tasks),
        "over_budget": sum(sum(map(wire.tokens, wire.strings(tools))) > budget for tools in choices),
        "recall": fmean(map(recall, choices, tasks)),
    }


def _recall(context: str, question: Question) -> float:
    """The share of the passages of evidence that are there whole, or with most of their word triples."""
    flat, present = " ".join(context.split()), _triples(context)

    def is_there(passage: str) -> bool:
        triples = _triples(passage)
        return " ".join(passage.split()) in flat or len(triples & present) >= _ENOUGH * len(triples)

    return fmean(map(is_there, question.evidence))


def _triples(text: str) -> set[tuple[str, ...]]:
    split = words(text)
    return {tuple(split[n : n + 3]) for n in range(max(1, len(split) - 2))}
