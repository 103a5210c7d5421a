"""Muntin with its default settings and its store in a file, through its public API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from muntin import BudgetError, Engine

from ..data.questions import Sitting
from ..messages import MODEL, Messages, Tool
from . import Fit, replay_with


@contextmanager
def _engine() -> Iterator[Engine]:
    with TemporaryDirectory() as folder, Engine(Path(folder) / "muntin.db") as engine:
        yield engine


@contextmanager
def fitter(budget: int) -> Iterator[Fit]:
    def fit(history: Messages) -> Messages | None:
        try:
            fitted = engine.fit({"model": MODEL, "messages": history}, budget=budget, format="openai-chat")
        except BudgetError:
            return None
        sent: Messages = fitted.request["messages"]
        return sent

    with _engine() as engine:
        yield fit


replay = partial(replay_with, fitter)


@contextmanager
def anthropic(budget: int) -> Iterator[Callable[[dict[str, Any]], dict[str, Any]]]:
    with _engine() as engine:
        yield lambda body: engine.fit(body, budget=budget, format="anthropic").request


@contextmanager
def documents(texts: list[str], budget: int) -> Iterator[Callable[[str], str]]:
    with _engine() as engine:
        for n, text in enumerate(texts):
            engine.documents.add_text(text, source=f"doc{n}.txt")
        yield lambda question: engine.documents.context(question, role="fact_checker", budget=budget).text


@contextmanager
def memory(sittings: list[Sitting], budget: int) -> Iterator[Callable[[str], str]]:
    with _engine() as engine:
        for when, messages in sittings:
            engine.memory.observe(messages, user="u", at=when)
        engine.memory.flush()
        yield lambda question: engine.memory.context(question, user="u", budget=budget).text


@contextmanager
def toolbox(catalogue: list[Tool], budget: int) -> Iterator[Callable[[str], list[Tool]]]:
    with _engine() as engine:
        yield lambda task: engine.select_tools(task, catalogue, budget=budget)
