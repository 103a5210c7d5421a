"""The work that the subjects are given."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median
from time import process_time
from types import ModuleType
from typing import Any, Generic, TypeVar

from .data import questions, runs
from .data.folder import DataError, Folder
from .data.questions import Question, Quiz, Sitting
from .messages import Messages, step
from .scoring import Figures, anthropic, evidence, replay

T = TypeVar("T")
_PAPERS_IN_A_RESULT = 7


@dataclass(frozen=True)
class Suite(Generic[T]):
    work: str
    """The function that a subject needs, to take part."""
    budget: int
    read: Callable[[Folder], list[T]]
    measure: Callable[[Any, list[T], int], Figures]
    """Of that function, what was read, and the budget."""

    def material(self, folder: Folder) -> list[T]:
        if usable := [item for item in self.read(folder) if not isinstance(item, Quiz) or item.questions]:
            return usable
        raise DataError(f"its data in {folder.path} holds no run, and no question with evidence.")

    def run(self, subject: ModuleType, folder: Folder) -> Figures:
        return self.measure(getattr(subject, self.work), self.material(folder), self.budget)


def _replay(play: Callable[[Messages, int], list[Messages | None]], recorded: list[Messages], budget: int) -> Figures:
    return replay.score(recorded, [play(deepcopy(run), budget) for run in recorded], budget)


def _replay_as_anthropic(fitter: Callable[[int], Any], recorded: list[Messages], budget: int) -> Figures:
    faults = Counter[str]()
    for run in recorded:
        with fitter(budget) as fit:
            faults.update(anthropic.faults(run, fit, budget))
    return dict(faults)


def _read_results(
    play: Callable[[Messages, int], list[Messages | None]], shelves: list[Quiz[str]], budget: int
) -> Figures:
    """Each question is a run of its own, in which one tool result holds the answer."""
    sent = []
    for n, shelf in enumerate(shelves):
        reading = step(None, [("read_papers", {"shelf": n * _PAPERS_IN_A_RESULT}, shelf.material)], 0)
        for question in shelf.questions:
            run = [{"role": "user", "content": question.text}, *reading, {"role": "assistant", "content": "Done."}]
            sent.append(play(deepcopy(run), budget)[-1])
    return evidence.in_requests(sent, _questions(shelves), budget)


def _continue_chats(fitter: Callable[[int], Any], chats: list[Quiz[list[Sitting]]], budget: int) -> Figures:
    """Each question follows the whole of its chat, which is sent as plain history."""
    sent = []
    for chat in chats:
        history = [message for _, said in chat.material for message in said]
        with fitter(budget) as fit:
            sent += [deepcopy(fit([*history, {"role": "user", "content": q.text}])) for q in chat.questions]
    return evidence.in_requests(sent, _questions(chats), budget)


def _retrieve(
    score: Callable[[list[T], list[Question], int], Figures],
    take_in: Callable[[Any, int], AbstractContextManager[Callable[[str], T]]],
    quizzes: list[Quiz[Any]],
    budget: int,
) -> Figures:
    """Ingestion is timed up to the first answer, so that work which a subject puts off is counted."""
    answers, ingesting, asking = [], 0.0, []
    for quiz in quizzes:
        clock = [process_time()]
        with take_in(quiz.material, budget) as ask:
            for question in quiz.questions:
                answers.append(ask(question.text))
                clock.append(process_time())
        ingesting += clock[1] - clock[0]
        asking += [after - before for before, after in pairwise(clock[1:])]
    times = {"ingest_s": ingesting} | ({"question_ms": 1000 * median(asking)} if asking else {})
    return score(answers, _questions(quizzes), budget) | times


def _questions(quizzes: list[Quiz[T]]) -> list[Question]:
    return [question for quiz in quizzes for question in quiz.questions]


def _library(documents: list[Quiz[str]]) -> Quiz[list[str]]:
    return Quiz([document.material for document in documents], _questions(documents)[::2])


def _shelves(folder: Folder) -> list[Quiz[str]]:
    papers = questions.covidqa(folder)
    groups = (papers[n : n + _PAPERS_IN_A_RESULT] for n in range(0, len(papers), _PAPERS_IN_A_RESULT))
    return [Quiz("\n\n".join(paper.material for paper in group), _questions(group)[::6]) for group in groups]


def _chats(folder: Folder) -> list[Quiz[list[Sitting]]]:
    return [Quiz(chat.material, chat.questions[::3]) for chat in questions.locomo(folder)]


_find_text = partial(_retrieve, evidence.in_texts)
_find_tools = partial(_retrieve, evidence.in_tools)

SUITES: dict[str, Suite[Any]] = {
    "support": Suite("replay", 4_000, runs.support, _replay),
    "coding": Suite("replay", 12_000, runs.coding, _replay),
    "marathon": Suite("replay", 32_000, runs.marathon, _replay),
    "anthropic-support": Suite("anthropic", 4_000, lambda f: runs.support(f)[:5], _replay_as_anthropic),
    "anthropic-coding": Suite("anthropic", 12_000, lambda f: runs.coding(f)[:8], _replay_as_anthropic),
    "outputs": Suite("replay", 4_000, _shelves, _read_results),
    "chat": Suite("fitter", 4_000, _chats, _continue_chats),
    "tools": Suite("toolbox", 8_000, lambda f: [questions.mcp(f)], _find_tools),
    "documents": Suite("documents", 1_000, lambda f: [_library(questions.covidqa(f))], _find_text),
    "languages": Suite("documents", 500, lambda f: [_library(questions.xquad(f, x)) for x in ("de", "zh")], _find_text),
    "locomo": Suite("memory", 1_500, questions.locomo, _find_text),
    "longmemeval": Suite("memory", 2_000, questions.longmemeval, _find_text),
}
