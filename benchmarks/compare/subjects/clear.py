"""LangChain's `ClearToolUsesEdit`, applied to each request as `ContextEditingMiddleware` applies it."""

from typing import Any

from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages.utils import count_tokens_approximately

from ..messages import Messages, histories
from ._langchain import from_langchain, to_langchain

_TRIGGER = 0.85  # Of the budget, as in Strands and deepagents. Its default is 100,000 tokens.


def replay(run: Messages, budget: int) -> list[Messages | None]:
    edit = ClearToolUsesEdit(trigger=int(_TRIGGER * budget))

    def fit(history: Messages) -> Messages:
        messages: list[Any] = to_langchain(history)
        edit.apply(messages, count_tokens=count_tokens_approximately)
        return from_langchain(messages)

    return [fit(history) for history in histories(run)]
