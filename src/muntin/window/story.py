"""The ways to tell each event of a history in a line, and what each telling is worth.

Values are on the scale of `worth`, where 1 is a fact that the agent has just used.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from muntin.core.history import Entry, once_per_entry
from muntin.core.messages import Media
from muntin.core.quoting import defuse, inline, quote
from muntin.text import sentences
from muntin.window.call import Call, speaks
from muntin.window.steps import Step, file_key, steps_at
from muntin.window.worth import Appraisal

Tellings: TypeAlias = list[tuple[str, float]]

_RULE = re.compile(
    r"\b(?:always|never|must|from now on|make sure|prefer)\b"
    # Orders, as against "I don't have it" or "it is only a test".
    r"|(?:^|[.!:,;\n-] ?|\b(?:please|and|but|also) )"
    r"(?:don['’]?t|do not|only|remember|avoid|keep|answer|reply|respond|call me|stick to)\b"
    r"|不要|必须|永远|始终|禁止|记住|ないで|必ず|絶対",
    re.I,
)
_TESTS_PASSED = re.compile(r"\b\d{1,9} (?:tests? )?pass(?:ed|ing)\b")
_RULES_WITHIN = 20_000  # Characters of a message.
_RECENT_ASKS = 6
_MOST_OLD = 400  # Messages from beyond the horizon.
_SHORT_RESULT = 80
_SAYS_SOMETHING = 100  # Characters.
_LONG_TURN = 8  # Steps.

_ASK, _STANDING_RULE, _RECENT_ASK = 2.0, 30.0, 100.0
_ALL_RULES = 100.0  # Shared among them: the fewer there are, the more each matters.
_REMARK, _DIAGNOSIS, _REPLY, _CONCLUSION = 0.5, 3.0, 1.2, 12.0
_ANSWERED = 30.0  # The reply that the newest user message responds to.
_STEP, _NOTABLE_STEP = 0.5, 3.0
_FILE = 4.0
_SUMMARY = 20.0


class Story:
    def __init__(self, call: Call, evicted: Sequence[int], appraisal: Appraisal) -> None:
        self._history, self._recency = call.history, appraisal.recency
        self._task_index = call.task_index
        self._asks = [n for n, message in enumerate(call.messages) if speaks(message)]
        self._next_ask = dict(zip(self._asks, [*self._asks[1:], len(call.history)], strict=False))
        self._rules = {n for n in self._asks if _lays_down_rule(call.history, n)}
        gone = set(evicted)
        self._recent_asks = [n for n in self._asks if n in gone][-_RECENT_ASKS:]
        forgotten = [n for n in evicted if n < appraisal.start][:-_MOST_OLD]
        self.told = gone.difference(n for n in forgotten if not self._is_standing(n))
        self._last_change: dict[str, int] = {}
        self._last_success: dict[tuple[str, str], int] = {}
        self._work: dict[int, int] = {}  # For each reply, the steps taken since the user last spoke.
        self._recoveries: set[Step] = set()  # What worked after a failure: another way, or a check after a change.
        self._follow(min((n for n in self.told if call.messages[n].role != "user"), default=len(call.history)))

    def _follow(self, first: int) -> None:
        """Note what became of each step from this message on."""
        steps, failing, changed = 0, False, False
        previous: Step | None = None
        for n in range(first, len(self._history)):
            for step in steps_at(self._history, n):
                steps += 1
                if previous and previous.failure and not step.failure and _another_way(previous, step):
                    self._recoveries.add(step)
                previous = step
                if step.failure:
                    failing, changed = True, False
                elif step.changes_state:
                    changed = True
                elif failing and changed and not step.read_files:
                    self._recoveries.add(step)
                    failing = False
                if not step.failure:
                    self._last_success[step.call.name, step.call.arguments] = n
                    self._last_change |= dict.fromkeys(map(file_key, step.changed_files), n)
            self._work[n] = steps = 0 if n in self._next_ask else steps

    def _is_standing(self, index: int) -> bool:
        """Whether a message is the first request or lays down a rule, which hold however old they are."""
        return index in self._rules or self._asks[:1] == [index]

    def ask(self, index: int, longest: int) -> Tellings:
        entry, recency = self._history[index], self._recency[index]
        text = entry.message.text
        ending = self._history[self._next_ask[index] - 1].message
        status = "answered" if ending.role == "assistant" and not ending.calls else "earlier"
        label = f"#{entry.number} {speaker(entry)} ({status}):"
        attached = "".join(f" [{part.kind} left out]" for part in entry.message.parts if isinstance(part, Media))
        value = _ASK * recency + _STANDING_RULE * self._is_standing(index)
        value += _ALL_RULES / len(self._rules) if index in self._rules else 0
        value += _RECENT_ASK * recency * (index in self._recent_asks)
        tellings = [(f"{label} {inline(_gist(text), 400)}{attached}", value * 0.7)] if len(text) > 300 else []
        if entry.tokens < longest:
            tellings.append((said(label, "user-said", defuse(text)) + attached, value))
        return tellings or [(f"{label} {inline(text, 100)}{attached}", value)]

    def reply(self, index: int) -> Tellings:
        """A reply that closes much work says what came of it, and one after a failure says why."""
        entry, recency = self._history[index], self._recency[index]
        if index + 1 == self._task_index:
            value = _ANSWERED
        elif not entry.message.calls:
            work = min(1, self._work[index] / _LONG_TURN)
            value = _REPLY * recency**1.5 + _CONCLUSION * work * recency**0.5
        elif index and any(step.failure for step in steps_at(self._history, index - 1)):
            value = _DIAGNOSIS * recency
        else:
            value = _REMARK * recency**1.5
        label, text = f"#{entry.number} {speaker(entry)}:", entry.message.text
        limits = (2400, 600, 240) if index + 1 == self._task_index else (600, 240)
        if index + 1 != self._task_index:  # "Now let me run the tests" tells nothing that the next step does not.
            value *= min(1, len(text) / _SAYS_SOMETHING) ** 2
        return [(f"{label} {inline(text, limit)}", value * min(1, limit / len(text)) ** 0.5) for limit in limits]

    def step(self, step: Step) -> Tellings:
        index, result = step.result_at[0], step.result.text.strip()
        recency = self._recency[index]
        notable = step.changes_state or step.failure or step in self._recoveries
        value = _NOTABLE_STEP * recency**0.7 if notable else _STEP * recency**2
        brief = full = "ok" if result else "no output"
        changed = max((self._last_change.get(file_key(path), 0) for path in step.read_files), default=0)
        if step.failure:
            mended = self._last_success.get((step.call.name, step.call.arguments), 0)
            verdict = f"FAILED (succeeded later, #{self._history[mended].number})" if mended > index else "FAILED"
            brief, full = (f"{verdict}: {inline(step.failure.removeprefix('FAILED '), limit)}" for limit in (100, 240))
        elif changed > index:
            brief = full = f"ok, but changed since (#{self._history[changed].number})"
        elif passed := _TESTS_PASSED.search(result[-200:]):
            brief = full = f"ok: {passed[0]}"
        elif result and len(result) <= _SHORT_RESULT:
            full = inline(result, _SHORT_RESULT)
        number = self._history[index].number
        return [
            (f"#{number} {step.headline(70)} → {brief}", value),
            (f"#{number} {step.headline(240)} → {full}", value * 1.3),
        ]

    def summary(self, first: int, last: int, text: str) -> Tellings:
        span = f"#{self._history[first].number} to #{self._history[last].number}"
        told = quote("summary-of", text, messages=span, note="written by a model, partly from tool output")
        return [(told, _SUMMARY * self._recency[last] ** 0.5)]

    def files(self, evicted: Sequence[int]) -> Iterator[Tellings]:
        uses: defaultdict[str, list[tuple[str, str, int]]] = defaultdict(list)
        steps = (step for n in evicted for step in steps_at(self._history, n))
        for step in (step for step in steps if (step.read_files or step.changed_files) and not step.failure):
            for verb, paths in (("read", step.read_files), ("changed", step.changed_files)):
                for path in paths:
                    uses[file_key(path)].append((path, verb, step.result_at[0]))
        for seen in uses.values():
            last = {verb: self._history[index].number for _, verb, index in seen}
            told = f"- {inline(seen[-1][0], 300)}: " + ", ".join(f"{verb} #{number}" for verb, number in last.items())
            yield [(told, _FILE * self._recency[seen[-1][2]] ** 0.5 * (1 + ("changed" in last)))]


@once_per_entry
def _lays_down_rule(history: Sequence[Entry], index: int) -> bool:
    return _RULE.search(history[index].message.text, 0, _RULES_WITHIN) is not None


def _another_way(failed: Step, step: Step) -> bool:
    return step.call.name == failed.call.name and not step.read_files and not step.changes_state


def speaker(entry: Entry) -> str:
    return inline(entry.message.name, 40) or ("You" if entry.message.role == "assistant" else "User")


def said(label: str, tag: str, text: str) -> str:
    """Defused words after their label. Several lines are tagged, so that none can pass for another event."""
    return f"{label}\n<{tag}>\n{text}\n</{tag}>" if "\n" in text else f"{label} {text}"


def _gist(text: str) -> str:
    """A long message's opening, and the sentences in which it lays down rules."""
    spoken = [text[start:end] for start, end in sentences(text[:_RULES_WITHIN])]
    rules = [sentence for sentence in spoken[1:] if _RULE.search(sentence)]
    return " … ".join([*(first[:160] for first in spoken[:1]), *rules]) + " …"
