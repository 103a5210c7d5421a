"""How likely each fact that is leaving the window is to be needed again."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from muntin.core.data import dumps
from muntin.core.history import Entry, once_per_entry
from muntin.window.call import Call
from muntin.window.passages import lines_in, names_in, passages
from muntin.window.steps import steps_at
from muntin.window.view import Slot

_HORIZON = 4  # Budgets of history. What is older offers only its outline.
_HALF_LIFE = 0.5  # Budgets of later history after which a mention counts half.
_NAME_WEIGHTS = {"user-said": 1.5, "agent-wrote": 1.0, "agent-said": 0.7, "tool-output": 0.15}
_FIELD_WEIGHT = 2.0
_USABLE = 2.0
_CROWDING = 0.3
_KEY = re.compile(r'"(\w+)" ?:')
_DIGIT = re.compile(r"\d")
_LINE_WEIGHTS = {"agent-wrote": 1.3, "tool-output": 0.05}
_FILE_WEIGHT = 0.15
_DOUBTFUL = 0.3
_PATH_WEIGHT = 0.6
_CHANGE_WEIGHT = 2.0


@dataclass(frozen=True)
class Appraisal:
    start: int  # The first message within the horizon.
    recency: list[float]  # Of each message, from 1 for the newest towards 0.
    worth: dict[str, float]  # Of each fact that is not in view.
    outdated: set[str]  # Lines that a later edit took out.


def appraise(call: Call, shown: Sequence[Slot]) -> Appraisal:
    history = call.history
    recency, start, age = [0.0] * len(history), 0, 0
    for n in reversed(range(len(history))):
        recency[n] = 1 / (1 + age / (call.room * _HALF_LIFE))
        if age <= _HORIZON * max(call.room, 8000):
            start = n
        age += min(history[n].tokens, call.room // 2)

    heat: defaultdict[str, float] = defaultdict(float)
    # A field is likely to be needed if tools take an argument of its name, or have been given a value like it.
    parameters = set(_KEY.findall(dumps([tool.parameters for tool in call.head.envelope.tools])))
    shapes: set[str] = set()
    rewritten: dict[str, int] = {}  # The last change to each file whose effect on its lines we cannot follow.
    files: defaultdict[int, list[str]] = defaultdict(list)
    for n in range(start, len(history)):
        for step in steps_at(history, n):
            for path in step.changed_files:
                heat[file_key(path)] += _CHANGE_WEIGHT * recency[n]
                if not step.failure and not any(passage.replaced for passage in passages(history[step.call_at[0]])):
                    rewritten[file_key(path)] = step.call_at[0]
            for path in step.read_files:
                heat[file_key(path)] += recency[n]
            files[step.call_at[0]] += step.changed_files
            files[n] += step.read_files
            if len(step.call.arguments) < 1000:
                parameters.update(_KEY.findall(step.call.arguments))
                shapes.update(map(_shape, names_in(step.call.arguments)))

    worth: defaultdict[str, float] = defaultdict(float)
    in_hot_file: dict[str, float] = {}
    in_record: dict[str, float] = {}
    outdated: set[str] = set()
    for n in range(start, len(history)):
        weights, written, removed, fields = _mentions(history[n])
        weight = recency[n]
        for fact, mention in weights.items():
            worth[fact] += mention * weight
        for fact, key in fields.items():
            usable = key in parameters or _shape(fact) in shapes
            in_record[fact] = _FIELD_WEIGHT * (_USABLE if usable else 1) * weight**0.5 / len(fields) ** _CROWDING
        outdated -= written
        outdated |= removed
        for key in map(file_key, files.get(n, ())):
            doubt = _DOUBTFUL if rewritten.get(key, 0) > n else 1
            in_hot_file |= dict.fromkeys(weights, _FILE_WEIGHT * doubt * heat[key] ** 0.5)
    for fact, bonus in (*in_hot_file.items(), *in_record.items()):
        worth[fact] += bonus
    for fact in outdated.union(*(lines_in(slot.text) + names_in(slot.text) for slot in shown)):
        worth.pop(fact, None)
    for fact in names_in("\n".join(message.text for message in call.head.envelope.system)):
        worth.pop(fact, None)
    return Appraisal(start, recency, {fact: value / (1 + value / 3) for fact, value in worth.items()}, outdated)


def _shape(name: str) -> str:
    return _DIGIT.sub("0", name)


def file_key(path: str) -> str:
    """The same for an absolute and a relative spelling of a path."""
    return "/".join(path.replace("\\", "/").removeprefix("./").split("/")[-2:])


@once_per_entry
def _mentions(entry: Entry) -> tuple[dict[str, float], set[str], set[str], dict[str, str]]:
    """A message's facts with the weight of their mention, the lines that it shows as current, and those it removes."""
    weights: dict[str, float] = {}
    fields: dict[str, str] = {}
    current: set[str] = set()
    removed: set[str] = set()
    for passage in passages(entry):
        fields |= {name: key for key, name in passage.labelled_names}
        weight = _NAME_WEIGHTS[passage.voice]
        for name in passage.names:
            weights[name] = max(weights.get(name, 0), weight, _PATH_WEIGHT if "/" in name else 0)
        weights |= dict.fromkeys(passage.lines, _LINE_WEIGHTS.get(passage.voice, 0))
        (removed if passage.replaced else current).update(passage.lines)
    return weights, current, removed - current, fields
