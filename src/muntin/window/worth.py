"""How likely each fact that is leaving the window is to be needed again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from muntin.core.history import Entry, once_per_entry
from muntin.window.call import Call
from muntin.window.passages import lines_in, names_in, passages
from muntin.window.steps import steps_at
from muntin.window.view import Slot

_HORIZON = 6  # Budgets of history. What is older offers only its outline.
_HALF_LIFE = 0.5  # Budgets of later history after which a mention counts half.
_NAME_WEIGHTS = {"user-said": 1.5, "agent-wrote": 1.0, "agent-said": 0.7, "tool-output": 0.15}
_FIELD_WEIGHT = 0.4
_LINE_WEIGHTS = {"agent-wrote": 0.3, "tool-output": 0.05}
_FILE_WEIGHT = 0.15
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
    files: defaultdict[int, list[str]] = defaultdict(list)
    for n in range(start, len(history)):
        for step in steps_at(history, n):
            for path in step.changed_files:
                heat[file_key(path)] += _CHANGE_WEIGHT * recency[n]
            for path in step.read_files:
                heat[file_key(path)] += recency[n]
            files[step.call_at[0]] += step.changed_files
            files[n] += step.read_files

    worth: defaultdict[str, float] = defaultdict(float)
    in_hot_file: dict[str, float] = {}
    outdated: set[str] = set()
    for n in range(start, len(history)):
        weights, written, removed = _mentions(history[n])
        weight = recency[n]
        for fact, mention in weights.items():
            worth[fact] += mention * weight
        outdated -= written
        outdated |= removed
        if hottest := max((heat[file_key(path)] for path in files.get(n, ())), default=0.0):
            in_hot_file |= dict.fromkeys(weights, _FILE_WEIGHT * hottest**0.5)
    for fact, bonus in in_hot_file.items():
        worth[fact] += bonus
    for fact in outdated.union(*(lines_in(slot.text) + names_in(slot.text) for slot in shown)):
        worth.pop(fact, None)
    for fact in names_in("\n".join(message.text for message in call.head.envelope.system)):
        worth.pop(fact, None)
    return Appraisal(start, recency, {fact: value / (1 + value / 3) for fact, value in worth.items()}, outdated)


def file_key(path: str) -> str:
    """The same for an absolute and a relative spelling of a path."""
    return "/".join(path.replace("\\", "/").removeprefix("./").split("/")[-2:])


@once_per_entry
def _mentions(entry: Entry) -> tuple[dict[str, float], set[str], set[str]]:
    """A message's facts with the weight of their mention, the lines that it shows as current, and those it removes."""
    weights: dict[str, float] = {}
    current: set[str] = set()
    removed: set[str] = set()
    for passage in passages(entry):
        weight = _FIELD_WEIGHT if passage.fields else _NAME_WEIGHTS[passage.voice]
        for name in passage.names:
            if weights.get(name, 0) < weight:
                weights[name] = weight
        weights |= dict.fromkeys(passage.lines, _LINE_WEIGHTS.get(passage.voice, 0))
        (removed if passage.replaced else current).update(passage.lines)
    return weights, current, removed - current
