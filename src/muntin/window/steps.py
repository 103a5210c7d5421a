"""A tool call with its result, and what can be told about the pair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from muntin.core.data import Json, dumps
from muntin.core.history import Entry, once_per_entry
from muntin.core.messages import ToolCall, ToolResult
from muntin.core.quoting import inline
from muntin.reducers import failure
from muntin.window.view import parse_arguments

_LOOK_BACK = 500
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
        shown = [f"{inline(name, 30)}={_brief(value, limit)}" for name, value in list(self.arguments.items())[:8]]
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


def _brief(value: Json, limit: int) -> str:
    if not isinstance(value, str):
        return inline(dumps(value), limit)
    first, _, rest = value.strip().partition("\n")
    return f'"{inline(first, limit).rstrip("…")}{"…" if rest or len(first) > limit else ""}"'


def file_key(path: str) -> str:
    """The same for an absolute and a relative spelling of a path."""
    return "/".join(path.replace("\\", "/").removeprefix("./").split("/")[-2:])


def step_at(history: Sequence[Entry], result_at: tuple[int, int]) -> Step:
    return next(step for step in steps_at(history, result_at[0]) if step.result_at == result_at)


@once_per_entry
def steps_at(history: Sequence[Entry], index: int) -> list[Step]:
    """The steps whose results one message holds."""
    unpaired = [(n, part) for n, part in enumerate(history[index].message.parts) if isinstance(part, ToolResult)]
    steps = []
    for earlier in reversed(range(max(0, index - _LOOK_BACK), index)):
        if not unpaired:
            break
        for position, call in enumerate(history[earlier].message.parts):
            if isinstance(call, ToolCall) and (found := next((u for u in unpaired if u[1].call_id == call.id), None)):
                unpaired.remove(found)
                steps.append(Step(call, (earlier, position), found[1], (index, found[0])))
    steps += [
        Step(ToolCall(r.call_id, r.name or "unknown_tool", "{}"), (index, -1), r, (index, n)) for n, r in unpaired
    ]
    return sorted(steps, key=lambda step: step.result_at)
