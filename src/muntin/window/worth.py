"""How likely each fact that is leaving the window is to be needed again. A fact that the agent just used is worth 1."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from muntin.core.data import dumps
from muntin.core.history import Entry, once_per_entry
from muntin.window.call import Call
from muntin.window.passages import lines_in, names_in, passages_at
from muntin.window.steps import Step, file_key, steps_at
from muntin.window.view import Slot

_HORIZON = 4  # Budgets of history. What is older offers only its outline.
_SHORTEST_HORIZON = 32_000
_HALF_LIFE = 0.5  # Budgets of later history after which a mention counts half.
_SATURATION = 6  # No number of mentions makes a fact worth more.

_NAME = {"user-said": 1.5, "agent-wrote": 1.0, "agent-said": 0.9, "tool-output": 0.15}
_LINE = {"agent-wrote": 1.5, "tool-output": 0.05}
_PATH = 0.9
_MEMBER = 0.4  # For the likes of `items.length`, which a model can guess.
_FIELD, _USABLE_FIELD = 1.2, 4.0
_NUMBER = 0.5  # Away from its record, a number says little.
_FEW_FIELDS = 16  # In a result with more, each is less likely to be the one that matters.
_IN_FILE = 0.2
_CHANGE = 3.0  # Changing a file says more than reading it.
_DOUBTFUL = 0.3  # For a file that has changed since in ways that we cannot follow.

_KEY = re.compile(r'"(\w+)" ?:')
_IS_PATH = re.compile(r"/.*[/._]")
_COMMON_MEMBER = re.compile(r"^[A-Za-z]+\.[a-z]{5,}$")
_DIGIT = re.compile(r"\d")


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
        start = n if age <= max(_HORIZON * call.room, _SHORTEST_HORIZON) else start
        age += min(history[n].tokens, call.room // 4)

    worth: defaultdict[str, float] = defaultdict(float)
    outdated: set[str] = set()
    for n in range(start, len(history)):
        mentions = _mentions(history, n)
        for fact, weight in mentions.weights.items():
            worth[fact] += weight * recency[n]
        outdated -= mentions.current
        outdated |= mentions.removed - mentions.current
    steps = [step for n in range(start, len(history)) for step in steps_at(history, n)]
    for bonuses in (_in_busy_files(history, steps, recency), _in_records(call, steps, recency, worth)):
        for fact, bonus in dict(bonuses).items():  # The newest source of a fact decides.
            worth[fact] += bonus

    in_view = [names_in(call.head.summary["system"]), *(lines_in(slot.text) + names_in(slot.text) for slot in shown)]
    for fact in outdated.union(*in_view):
        worth.pop(fact, None)
    return Appraisal(start, recency, {fact: n / (1 + n / _SATURATION) for fact, n in worth.items()}, outdated)


def _in_busy_files(
    history: Sequence[Entry], steps: Sequence[Step], recency: list[float]
) -> Iterator[tuple[str, float]]:
    """What a file holds is needed for as long as the agent keeps coming back to the file."""
    heat: defaultdict[str, float] = defaultdict(float)
    rewritten: dict[str, int] = {}
    held: list[tuple[int, str]] = []
    for step in steps:
        made, returned = step.call_at[0], step.result_at[0]
        for key in map(file_key, step.changed_files):
            heat[key] += _CHANGE * recency[returned]
            held.append((made, key))
            if not step.failure and not _mentions(history, made).removed:
                rewritten[key] = made
        for key in map(file_key, step.read_files):
            heat[key] += recency[returned]
            held.append((returned, key))
    for index, key in held:
        bonus = _IN_FILE * heat[key] ** 0.5 * (_DOUBTFUL if rewritten.get(key, 0) > index else 1)
        yield from ((fact, bonus) for fact in _mentions(history, index).weights)


def _in_records(
    call: Call, steps: Sequence[Step], recency: list[float], worth: Mapping[str, float]
) -> Iterator[tuple[str, float]]:
    """A field is likelier to be needed if tools take an argument of its name, or have been given a value like it."""
    arguments = "\n".join(step.call.arguments for step in steps if len(step.call.arguments) < 1000)
    parameters = set(_KEY.findall(arguments + dumps([tool.parameters for tool in call.head.envelope.tools])))
    shapes = set(names_in(_DIGIT.sub("0", arguments)))
    for step in steps:
        fields = _mentions(call.history, step.result_at[0]).fields
        if not fields:
            continue
        # A record stays as fresh as the talk about what it was looked up by.
        subject = max((worth.get(name, 0.0) for name in names_in(step.call.arguments[:1000])), default=0.0)
        weight = max(recency[step.result_at[0]], min(subject, _SATURATION) / 2) ** 0.7 * min(
            1, _FEW_FIELDS / len(fields)
        )
        for fact, key in fields.items():
            usable = key in parameters or _DIGIT.sub("0", fact) in shapes
            yield fact, weight * (_USABLE_FIELD if usable else _FIELD) * (_NUMBER if fact.isdigit() else 1)


@dataclass
class _Mentions:
    weights: dict[str, float] = field(default_factory=dict)  # Of each fact.
    fields: dict[str, str] = field(default_factory=dict)  # The key of each name that is a record's value.
    current: set[str] = field(default_factory=set)  # Lines that it shows as they are.
    removed: set[str] = field(default_factory=set)  # Lines that it takes out of a file.


@once_per_entry
def _mentions(history: Sequence[Entry], index: int) -> _Mentions:
    found = _Mentions()
    for passage in passages_at(history, index):
        found.fields |= {name: key for key, name in passage.labelled_names}
        weight = 0.0 if passage.fields else _NAME[passage.voice]
        for name in passage.names:
            own = weight * (_MEMBER if _COMMON_MEMBER.search(name) else 1)
            found.weights[name] = max(found.weights.get(name, 0), own, _PATH if _IS_PATH.search(name) else 0)
        found.weights |= dict.fromkeys(passage.lines, _LINE.get(passage.voice, 0))
        (found.removed if passage.replaced else found.current).update(passage.lines)
    return found
