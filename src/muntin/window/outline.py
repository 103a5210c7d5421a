"""Evicted history as candidates for a digest, and the timeline that the chosen ones make."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import groupby

from muntin.core.history import Entry
from muntin.core.messages import Media
from muntin.core.quoting import defuse, inline, quote, wrap
from muntin.text import sentences
from muntin.window.allocator import Candidate, Choices, Rendering
from muntin.window.call import Call, speaks
from muntin.window.passages import Passage, names_in, passages
from muntin.window.steps import Step, steps_at
from muntin.window.worth import Appraisal, file_key

_RULE = re.compile(r"\b(?:always|never|must|don['’]?t|do not|only|prefer|remember|from now on|make sure|avoid)\b", re.I)
_NUMBERED = re.compile(r"\s*(?:\S+:)?\d+[\t:→-]")
_RECENT_ASKS = 6
_QUOTE_TOKENS = 12  # The tags around a quotation.
_SHORT_RESULT = 80  # Characters.
_MOST_OLD = 400  # Events from beyond the horizon.

# Values, where 1 is a fact that the agent has just used.
_ASK, _STANDING_RULE, _RECENT_ASK = 2.0, 30.0, 100.0
_ANSWER, _REMARK = 4.0, 0.6
_STEP, _CHANGE, _FAILURE = 0.5, 2.5, 2.5
_FILE = 4.0
_SUMMARY = 20.0
_RECORD = 0.15


@dataclass(eq=False)
class Event:
    """One line of the timeline, with what may be shown under it."""

    heading: Candidate
    quotes: dict[Candidate, Passage] = field(default_factory=dict)
    names: dict[Candidate, str] = field(default_factory=dict)  # Each with its label.
    tags: dict[tuple[str, str], Candidate] = field(default_factory=dict)


class Outline:
    def __init__(self, call: Call, evicted: Sequence[int], appraisal: Appraisal, room: int) -> None:
        self._call, self._appraisal, self._room = call, appraisal, room
        self._events: list[Event] = []
        self._sources: list[tuple[Event, Passage]] = []
        self._files: list[Candidate] = []
        history = call.history
        self._last_change = {
            file_key(path): history[n].number
            for n in range(len(history))
            for step in steps_at(history, n)
            for path in step.changed_files
            if not step.failure
        }
        asks = [n for n in evicted if speaks(history[n].message)]
        self._recent_asks, self._first_ask = set(asks[-_RECENT_ASKS:]), asks[:1]
        old = [n for n in evicted if n < appraisal.start]
        kept_old = set(old[-_MOST_OLD:]).union(asks[:1], (n for n in asks if _RULE.search(history[n].message.text)))
        gone = set(evicted)
        summaries = {first: (last, text) for first, last, text in call.load_summaries() if last in gone}
        for n in range(evicted[-1] + 1):
            if n in summaries:
                self._add_summary(n, *summaries[n])
            if n not in gone:
                continue
            if n >= appraisal.start or n in kept_old:
                self._add_message(n)
        self._add_files([step for n in evicted for step in steps_at(history, n)])
        self._add_quotes()
        self._add_names()
        self.candidates = [
            *self._files,
            *(offer for event in self._events for offer in (event.heading, *event.quotes, *event.names)),
        ]

    def needed(self, chosen: Choices) -> Choices:
        """The choices without the names that a later choice shows in their context."""
        shown = {fact for offer, form in chosen.items() if offer.layer != "names" for fact in form.facts}
        return {offer: form for offer, form in chosen.items() if offer.layer != "names" or form.text not in shown}

    def render(self, chosen: Choices) -> str:
        lines = []
        for event in self._events:
            if event.heading in chosen:
                lines.append(chosen[event.heading].text)
                lines += _quotations([passage for offer, passage in event.quotes.items() if offer in chosen])
                lines += _name_list(
                    [(label, chosen[offer].text) for offer, label in event.names.items() if offer in chosen]
                )
        if files := [chosen[offer].text for offer in self._files if offer in chosen]:
            lines += ["Files:", *files]
        return "\n".join(lines)

    def _add_summary(self, first: int, last: int, text: str) -> None:
        history = self._call.history
        span = f"#{history[first].number} to #{history[last].number}"
        summary = quote("summary-of", text, messages=span, note="written by a model, partly from tool output")
        self._event("summaries", [(summary, _SUMMARY * self._appraisal.recency[last] ** 0.5)])

    def _add_message(self, index: int) -> None:
        history = self._call.history
        entry, recency = history[index], self._appraisal.recency[index]
        detailed = index >= self._appraisal.start
        for step in steps_at(history, index):
            event = self._event("steps", self._step_forms(step, recency))
            for at, part in (step.call_at, step.result_at) if detailed else ():
                self._sources += [(event, passage) for passage in passages(history[at]) if passage.part == part]
        if speaks(entry.message):
            event = self._event("user", self._ask_forms(index, recency))
        elif entry.message.role == "assistant" and entry.message.text.strip():
            event = self._event("replies", self._reply_forms(entry, recency))
        else:
            return
        if detailed:
            self._sources += [(event, passage) for passage in passages(entry) if passage.voice.endswith("said")]

    def _event(self, layer: str, forms: Sequence[tuple[str, float]]) -> Event:
        values = dict(forms)
        renderings = sorted((self._rendering(text, value) for text, value in values.items()), key=lambda r: r.tokens)
        self._events.append(Event(Candidate(layer, renderings)))
        return self._events[-1]

    def _rendering(self, text: str, value: float) -> Rendering:
        return Rendering(text, self._call.sizer.count(text) + 1, value, names_in(text))

    def _ask_forms(self, index: int, recency: float) -> list[tuple[str, float]]:
        entry = self._call.history[index]
        text = entry.message.text
        attached = "".join(f" [{part.kind} left out]" for part in entry.message.parts if isinstance(part, Media))
        label = f"#{entry.number} {_speaker(entry, 'User')} ({self._status(index)}):"
        value = _ASK * recency + _STANDING_RULE * bool(index in self._first_ask or _RULE.search(text[:20_000]))
        value += _RECENT_ASK * recency * (index in self._recent_asks)
        forms = [(f"{label} {inline(_gist(text), 400)}{attached}", value * 0.7)] if len(text) > 300 else []
        if entry.tokens < self._room:
            said = f"\n{wrap('user-said', defuse(text))}" if "\n" in text else f" {defuse(text)}"
            forms.append((f"{label}{said}{attached}", value))
        return forms or [(f"{label} {inline(text, 100)}{attached}", value)]

    def _status(self, index: int) -> str:
        history = self._call.history
        later = (n for n in range(index + 1, len(history)) if speaks(history[n].message))
        ending = history[next(later, len(history)) - 1].message
        return "answered" if ending.role == "assistant" and not ending.calls else "earlier"

    def _reply_forms(self, entry: Entry, recency: float) -> list[tuple[str, float]]:
        label, text = f"#{entry.number} {_speaker(entry, 'You')}:", entry.message.text
        value = (_REMARK if entry.message.calls else _ANSWER) * recency**1.5
        shares = ((70, 0.4), (200, 0.8), (600, 1.2))
        return [(f"{label} {inline(text, limit)}", value * share) for limit, share in shares]

    def _step_forms(self, step: Step, recency: float) -> list[tuple[str, float]]:
        number, result = self._call.history[step.result_at[0]].number, step.result.text.strip()
        value = recency * (_STEP * recency + _CHANGE * step.changes_state + _FAILURE * bool(step.failure))
        brief = full = "ok" if result else "no output"
        if step.failure:
            brief, full = (f"FAILED: {inline(step.failure.removeprefix('FAILED '), n)}" for n in (100, 240))
        elif result and len(result) <= _SHORT_RESULT:
            full = inline(result, _SHORT_RESULT)
        changed = max((self._last_change.get(file_key(path), 0) for path in step.read_files), default=0)
        if changed > number and not step.failure:
            brief = full = f"ok, but changed since (#{changed})"
        return [
            (f"#{number} {step.headline(70)} → {brief}", value),
            (f"#{number} {step.headline(240)} → {full}", value * 1.3),
        ]

    def _add_files(self, steps: Sequence[Step]) -> None:
        uses: defaultdict[str, list[tuple[str, str, int]]] = defaultdict(list)
        for step in steps:
            for verb, paths in (("read", step.read_files), ("changed", step.changed_files)):
                for path in () if step.failure else paths:
                    uses[file_key(path)].append((path, verb, step.result_at[0]))
        for seen in uses.values():
            last = {verb: self._call.history[index].number for _, verb, index in seen}
            text = f"- {inline(seen[-1][0], 300)}: " + ", ".join(f"{verb} #{number}" for verb, number in last.items())
            value = _FILE * self._appraisal.recency[seen[-1][2]] ** 0.5 * (1 + ("changed" in last))
            self._files.append(Candidate("files", [self._rendering(text, value)]))

    def _add_quotes(self) -> None:
        worth, outdated = self._appraisal.worth, self._appraisal.outdated
        ranked = []
        for n, (_, passage) in enumerate(self._sources):
            quotable = passage.voice == "tool-output" or (passage.voice == "agent-wrote" and "\n" in passage.text)
            if quotable and not passage.replaced and outdated.isdisjoint(passage.lines):
                value = sum([worth.get(fact, 0.0) for fact in passage.lines + passage.names])
                ranked.append((value / (len(passage.text) + 10), n))
        # Between equal passages the newer wins, as it is the likelier to be current.
        for _, n in sorted(nlargest(self._room // 8, ranked), key=lambda pair: -pair[1]):
            event, passage = self._sources[n]
            tags = event.tags.setdefault(
                (passage.voice, passage.argument), Candidate("quotes", [Rendering("", _QUOTE_TOKENS)], event.heading)
            )
            tokens = self._call.sizer.count(passage.text) + 4
            value = _RECORD * bool(passage.fields) + n * 1e-9
            form = Rendering(passage.text, tokens, value, passage.lines + passage.names)
            event.quotes[Candidate("quotes", [form], tags)] = passage

    def _add_names(self) -> None:
        worth = self._appraisal.worth
        wanted = set(nlargest(self._room // 3, (fact for fact in worth if fact[-1] != "\n"), key=worth.__getitem__))
        offers: defaultdict[str, int] = defaultdict(int)
        for event, passage in reversed(self._sources):
            for name in passage.names:
                if name in wanted and offers[name] < 3 and (label := _label(name, passage)):
                    offers[name] += 1
                    form = Rendering(name, self._call.sizer.count(f" {name}") + 2, 0.0, (name,))
                    event.names[Candidate("names", [form], event.heading)] = label


def _speaker(entry: Entry, otherwise: str) -> str:
    return inline(entry.message.name, 40) or otherwise


def _gist(text: str) -> str:
    """A long message's opening, and the sentences in which it lays down rules."""
    said = [text[start:end] for start, end in sentences(text[:20_000])]
    rules = [sentence for sentence in said[1:] if _RULE.search(sentence)]
    return " … ".join([*(first[:160] for first in said[:1]), *rules]) + " …"


def _label(name: str, passage: Passage) -> str:
    """What a name is, or nothing if that cannot be told and it would only be noise."""
    for key, labelled in passage.labelled_names:
        if labelled == name:
            return key
    if not any(character.isalpha() for character in name):
        return "dates" if re.fullmatch(r"\d{4}-\d\d-\d\d", name) else ""
    if "/" in name:
        return "paths"
    if f"{name}(" in passage.text:
        return "functions"
    return "ids" if any(character.isdigit() for character in name) else "names"


def _quotations(quoted: list[Passage]) -> list[str]:
    blocks = []
    ordered = sorted(quoted, key=lambda p: (p.voice, p.argument, p.order))
    for (voice, _), group in groupby(ordered, key=lambda p: (p.voice, p.argument)):
        blocks.append(wrap(voice, stitch(list(group))))
    return blocks


def stitch(ordered: Sequence[Passage]) -> str:
    """Passages of one text, with a mark at each gap and the blank lines between neighbours restored."""
    pieces = []
    before = None
    for passage in ordered:
        if passage.order != (before.order + 1 if before else 0):
            numbered = passage.line > 1 and passage.voice == "tool-output" and not _NUMBERED.match(passage.text)
            pieces.append(f"… line {passage.line}" if numbered else "…")
        elif before and passage.line > before.line + before.text.count("\n") + 1:
            pieces.append("")
        pieces.append(defuse(passage.text))
        before = passage
    return "\n".join(pieces)


def _name_list(labelled: list[tuple[str, str]]) -> list[str]:
    by_label: defaultdict[str, list[str]] = defaultdict(list)
    for label, name in labelled:
        by_label[label].append(name)
    listed = "; ".join(f"{label}: {', '.join(names)}" for label, names in by_label.items())
    return [f"  → {listed}"] if listed else []
