"""LangChain's `trim_messages`, given the counter that scores it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from langchain_core.messages import trim_messages

from ..messages import Messages
from ..scoring import wire
from . import Fit, replay_with
from ._langchain import from_langchain, to_langchain


@contextmanager
def fitter(budget: int) -> Iterator[Fit]:
    def fit(history: Messages) -> Messages:
        kept = trim_messages(
            to_langchain(history),
            max_tokens=budget,
            token_counter=lambda messages: wire.size(from_langchain(messages)),
            strategy="last",
            include_system=True,
            start_on=(
                "human",
                "ai",
            ),  # With "human" alone, as its docs show, a long turn leaves only the system prompt.
            end_on=("human", "tool"),
        )
        return from_langchain(kept)

    yield fit


replay = partial(replay_with, fitter)
