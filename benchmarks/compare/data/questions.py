"""Questions over chats, documents and tools, each with the evidence that its labellers marked."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from ..messages import Messages, Tool
from .folder import Folder, read_json

T = TypeVar("T")
Sitting = tuple[datetime, Messages]

_UNANSWERABLE = 5  # A category of LoCoMo's.
_MARGIN = r"[^.!?。！？।\n]{0,15}"  # A few characters of the same sentence.


@dataclass(frozen=True)
class Question:
    text: str
    evidence: list[str]


@dataclass(frozen=True)
class Quiz(Generic[T]):
    material: T
    questions: list[Question]


def locomo(folder: Folder) -> list[Quiz[list[Sitting]]]:
    with folder.reading("locomo.json") as path:
        chats = folder.subset("locomo.json", read_json(path), lambda chat: chat["sample_id"])
        return [_from_locomo(chat["conversation"], chat["qa"]) for chat in chats]


def longmemeval(folder: Folder) -> list[Quiz[list[Sitting]]]:
    """Each file in the folder is a list of questions, as published, or a single one."""
    with folder.reading("longmemeval") as path:
        files = map(read_json, sorted(path.glob("*.json")))
        items = [item for held in files for item in (held if isinstance(held, list) else [held])]
        return [_from_longmemeval(item) for item in folder.subset("longmemeval", items, lambda i: i["question_id"])]


def covidqa(folder: Folder) -> list[Quiz[str]]:
    with folder.reading("covidqa.json") as path:
        papers = folder.subset("covidqa.json", read_json(path)["data"], lambda p: p["paragraphs"][0]["document_id"])
        return [_from_squad(paper["paragraphs"]) for paper in papers]


def xquad(folder: Folder, language: str) -> list[Quiz[str]]:
    with folder.reading(f"xquad/{language}.json") as path:
        return [_from_squad(article["paragraphs"]) for article in read_json(path)["data"]]


def mcp(folder: Folder) -> Quiz[list[Tool]]:
    """One catalogue of every server's tools, and the tasks that it can serve. Evidence is the names of tools."""
    with folder.reading("mcp/tools.json") as path:
        listed = [tool for server in read_json(path) for group in server["tools"].values() for tool in group["tools"]]
        catalogue = {tool["name"]: _from_mcp(tool) for tool in listed}
    with folder.reading("mcp/tasks.json") as path:
        tasks = folder.subset("mcp/tasks.json", read_json(path), lambda task: task["task_id"][:8])
        questions = [Question(task["Question"], _numbered(task["Annotator Metadata"]["Tools"])) for task in tasks]
    return Quiz(list(catalogue.values()), [q for q in questions if q.evidence and set(q.evidence) <= set(catalogue)])


def _from_locomo(chat: dict[str, Any], labels: list[dict[str, Any]]) -> Quiz[list[Sitting]]:
    roles = {chat["speaker_a"]: "user", chat["speaker_b"]: "assistant"}
    sittings = []
    turns: dict[str, str] = {}
    for key in filter(re.compile(r"session_\d+").fullmatch, chat):
        when = datetime.strptime(chat[f"{key}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        said = [{"role": roles[t["speaker"]], "name": t["speaker"], "content": t["text"]} for t in chat[key]]
        sittings.append((when, said))
        turns |= {turn["dia_id"]: turn["text"] for turn in chat[key]}
    questions = [
        Question(label["question"], [turns[turn] for turn in label["evidence"]])
        for label in labels
        if label["category"] != _UNANSWERABLE and label["evidence"] and set(label["evidence"]) <= set(turns)
    ]
    return Quiz(sittings, questions)


def _from_longmemeval(item: dict[str, Any]) -> Quiz[list[Sitting]]:
    sittings, evidence = [], []
    for date, turns in zip(item["haystack_dates"], item["haystack_sessions"], strict=True):
        when = datetime.strptime(re.sub(r" \(\w+\)", "", date), "%Y/%m/%d %H:%M").replace(tzinfo=UTC)
        if said := [{"role": turn["role"], "content": turn["content"]} for turn in turns if turn["content"].strip()]:
            sittings.append((when, said))
        evidence += [turn["content"] for turn in turns if turn.get("has_answer")]
    sittings.sort(key=lambda sitting: sitting[0])
    return Quiz(sittings, [Question(item["question"], evidence)] if evidence else [])


def _from_squad(paragraphs: list[dict[str, Any]]) -> Quiz[str]:
    questions = [
        Question(label["question"], [_in_place(label["answers"][0], paragraph["context"])])
        for paragraph in paragraphs
        for label in paragraph["qas"]
    ]
    return Quiz("\n\n".join(paragraph["context"] for paragraph in paragraphs), questions)


def _in_place(answer: dict[str, Any], text: str) -> str:
    """An answer with a little text on each side, so that the same words elsewhere do not count."""
    words = answer["text"].strip()
    starts = [found.start() for found in re.finditer(re.escape(words), text)]
    if not starts:
        raise ValueError(f"the answer {words[:40]!r} is not in its document")
    start = min(starts, key=lambda at: abs(at - answer["answer_start"]))  # COVID-QA's offsets are a little out.
    before = re.findall(f"{_MARGIN}$", text[max(0, start - 15) : start])[0]
    after = "" if words[-1] in ".!?。" else re.findall(f"^{_MARGIN}", text[start + len(words) :])[0]
    return f"{before}{words}{after}"


def _from_mcp(tool: dict[str, Any]) -> Tool:
    function = {"name": tool["name"], "description": tool["description"] or "", "parameters": tool["inputSchema"]}
    return {"type": "function", "function": function}


def _numbered(lines: str) -> list[str]:
    return sorted(set(re.findall(r"^\d+\.\s*(\S+)", lines, re.M)))
