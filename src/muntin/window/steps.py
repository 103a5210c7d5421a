"""A tool call with its result, and what can be told about the pair."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import TypeAlias

from muntin.core.data import Json, dumps
from muntin.core.history import Entry, once_per_entry
from muntin.core.messages import ToolCall, ToolResult
from muntin.core.quoting import inline
from muntin.reducers import failure
from muntin.window.view import parse_arguments

_Made: TypeAlias = tuple[tuple[int, int], ToolCall]  # A call, after its message and part.

REPLACED = re.compile(r"^(?:old|search|find|before)", re.I)  # An argument that holds the text to take out.
_REPLACEMENT = re.compile(r"^(?:new|replace(?!_all)|after)", re.I)
_LOOK_BACK = 200
_MOST_ARGUMENTS = 8
_PATH_KEY = re.compile(r"(?:^|_)(?:file_?)?(?:path|file|filename)$", re.I)
_COMMAND_KEY = re.compile(r"command|cmd|script", re.I)
_CHANGES = re.compile(
    r"(?:^|[\W_])(?:add|append|apply|book|cancel|charge|commit|create|delete|deploy|edit|insert|modify|move|patch|pay"
    r"|post|put|refund|remove|rename|replace|save|send|set|submit|transfer|update|upload|write)(?:[\W_]|$)"
)
_PATH = r"([\w~./-]{0,200}\w\.[A-Za-z]\w{0,7})\b"
_SHELL_WRITES = re.compile(
    rf"(?:(?<![-=\d<>])>>?|\btee(?: -a)?) ?{_PATH}|\bsed -i\b[^\n]{{0,500}} {_PATH} *(?:$|&&|;)", re.M
)
_SHELL_READS = re.compile(rf"(?:^|&& |; )(?:cat|head|tail|nl|sed -n|less) (?:[^\s|<>;&]{{1,60}} ){{0,3}}?{_PATH}")


@dataclass(frozen=True, eq=False)
class Step:
    call: ToolCall
    call_at: tuple[int, int]  # Message and part.
    result: ToolResult
    result_at: tuple[int, int]

    @cached_property
    def arguments(self) -> dict[str, Json]:
        return parse_arguments(self.call)

    @cached_property
    def failure(self) -> str | None:
        text = self.result.text
        if self.result.failed:
            return failure(text) or text[:300] or "error"
        found = failure(text)
        no_match = found and found.startswith("exit code 1") and len(text) < 80 and "grep" in self._command
        return None if no_match else found

    def headline(self, limit: int = 100) -> str:
        """The call on one line, with each long argument cut short."""
        shown = [f"{inline(name, 30)}={_brief(value, limit)}" for name, value in self._shown_arguments]
        return f"{inline(self.call.name, 64)}({', '.join(shown)})"

    @cached_property
    def changes_state(self) -> bool:
        return self._named_as_change or bool(self.changed_files)

    @cached_property
    def changed_files(self) -> list[str]:
        named = self._paths if self._named_as_change else []
        return named + [found[1] or found[2] for found in _SHELL_WRITES.finditer(self._command)]

    @cached_property
    def read_files(self) -> list[str]:
        return ([] if self._named_as_change else self._paths) + _SHELL_READS.findall(self._command)

    @cached_property
    def _shown_arguments(self) -> list[tuple[str, Json]]:
        return list(islice(_without_context(self.arguments).items(), _MOST_ARGUMENTS))

    @cached_property
    def _named_as_change(self) -> bool:
        verb = self._command if self._command.isidentifier() else ""  # Editors take a sub-command.
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", verb or self.call.name).lower()
        return _CHANGES.search(name) is not None

    @cached_property
    def _paths(self) -> list[str]:
        return [path for path in self._texts(_PATH_KEY) if 0 < len(path) < 300 and "\n" not in path]

    @cached_property
    def _command(self) -> str:
        """A shell command, without the documents that it feeds to programs."""
        command = "\n".join(self._texts(_COMMAND_KEY))[:4000]
        here = command.find("<<")
        return command if here < 0 else command[:here] + command[here:].partition("\n")[0]

    def _texts(self, key: re.Pattern[str]) -> list[str]:
        return [value for name, value in self.arguments.items() if isinstance(value, str) and key.search(name)]


def _without_context(arguments: dict[str, Json]) -> dict[str, Json]:
    """An edit of several lines as the lines that it adds, since both its texts tend to open alike."""
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    old = next((name for name in texts if REPLACED.search(name) and "\n" in texts[name]), None)
    new = next((name for name in texts if _REPLACEMENT.search(name)), None)
    if old is None or new is None:
        return arguments
    known = set(texts[old].split("\n"))
    added = [line.strip() for line in texts[new].split("\n") if line.strip() and line not in known]
    rest = {name: value for name, value in arguments.items() if name != old}
    return rest | {new: "…" + "\n".join(added)} if added else arguments


def _brief(value: Json, limit: int) -> str:
    if not isinstance(value, str):
        return inline(dumps(value), limit)
    first, _, rest = value.strip().partition("\n")
    return f'"{inline(first, limit).rstrip("…")}{"…" if rest or len(first) > limit else ""}"'


def file_key(path: str) -> str:
    """The same for an absolute and a relative spelling of a path."""
    return "/".join(path.replace("\\", "/").removeprefix("./").split("/")[-2:])


@once_per_entry
def steps_by_part(history: Sequence[Entry], index: int) -> dict[int, Step]:
    """A message's steps, by the part that is their result."""
    return {step.result_at[1]: step for step in steps_at(history, index)}


@once_per_entry
def steps_at(history: Sequence[Entry], index: int) -> list[Step]:
    """The steps whose results one message holds."""
    results = [(n, part) for n, part in enumerate(history[index].message.parts) if isinstance(part, ToolResult)]
    calls = _calls_before(history, index) if results else {}
    answered: Counter[str] = Counter()  # Gemini's calls to one tool share an id, and pair by order.
    steps = []
    for part, result in results:
        alike = calls.get(result.call_id) or _long_ago(history, index, result)
        call_at, call = alike[min(answered[result.call_id], len(alike) - 1)]
        answered[result.call_id] += 1
        steps.append(Step(call, call_at, result, (index, part)))
    return steps


def _calls_before(history: Sequence[Entry], index: int) -> dict[str, list[_Made]]:
    """The calls of the reply that a run of results follows, by id. The whole run shares the answer."""
    first = index
    while first and history[first - 1].message.role == "tool" and _calls_before not in history[first].memo:
        first -= 1
    calls: dict[str, list[_Made]] | None = history[first].memo.get(_calls_before)
    if calls is None:
        calls = {}
        reply = list(takewhile(lambda n: history[n].message.role == "assistant", reversed(range(first))))
        for made in _made_in(history, reversed(reply)):
            calls.setdefault(made[1].id, []).append(made)
    for n in range(first, index + 1):
        history[n].memo[_calls_before] = calls
    return calls


def _long_ago(history: Sequence[Entry], index: int, result: ToolResult) -> list[_Made]:
    """The call of a late result, or a stand-in for one that is missing."""
    earlier = _made_in(history, reversed(range(max(0, index - _LOOK_BACK), index)))
    missing = ((index, -1), ToolCall(result.call_id, result.name or "unknown_tool", "{}"))
    return [next((made for made in earlier if made[1].id == result.call_id), missing)]


def _made_in(history: Sequence[Entry], indices: Iterable[int]) -> Iterator[_Made]:
    for n in indices:
        if history[n].message.role == "assistant":
            yield from (((n, k), part) for k, part in enumerate(history[n].message.parts) if isinstance(part, ToolCall))
