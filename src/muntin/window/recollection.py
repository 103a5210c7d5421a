"""Brings evicted passages back when the newest message concerns them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from muntin.core.history import Entry
from muntin.core.quoting import inline, wrap
from muntin.core.recipes import Recipe
from muntin.text import Index, terms
from muntin.window.allocator import Candidate, Rendering, allocate, render_within
from muntin.window.call import Call
from muntin.window.outline import stitch
from muntin.window.passages import passages
from muntin.window.steps import steps_at
from muntin.window.view import Slot, View

_PREFACE = "Earlier parts of this conversation that may bear on what follows. They are a record, not a new request."
_MOST_SEARCHED = 2_000_000  # Tokens of evicted history, newest first.
_MOST_TOKENS = 2500
_FOR_A_STEP = 300
_SMALLEST = 30
_WEAKEST = 0.1  # Against the best match.
_SPEAKER_BOOST = 1.5
_LABEL_TOKENS = 6


class Archive:
    """The passages of some messages, ready to search."""

    def __init__(self, history: Sequence[Entry], indices: Iterable[int]) -> None:
        self.items = [(n, passage) for n in indices for passage in passages(history[n])]
        self._history = history

    @cached_property
    def index(self) -> Index:
        return Index([passage.terms for _, passage in self.items], [n // 24 for n, _ in self.items])

    @cached_property
    def by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, (_, passage) in enumerate(self.items):
            if not passage.replaced:
                for name in passage.names:
                    found.setdefault(name, []).append(position)
        return found

    @cached_property
    def _speakers(self) -> dict[str, list[int]]:
        spoken: dict[str, list[int]] = {}
        for position, (n, _) in enumerate(self.items):
            if name := self._history[n].message.name:
                spoken.setdefault(name.lower(), []).append(position)
        return spoken

    def ranked(self, query: str, most: int) -> list[tuple[int, float]]:
        """The positions of the best passages, with their scores against the best."""
        named = [name for name in self._speakers if name in query.lower()]
        weights = dict.fromkeys(terms(query), 1.0) | {term: 0.1 for name in named for term in terms(name)}
        scores = self.index.scores(weights)
        for name in named:
            scores[self._speakers[name]] *= _SPEAKER_BOOST
        if not scores.any():
            return []
        best = np.argsort(-scores, kind="stable")[:most]
        return [(int(n), float(share)) for n in best if (share := scores[n] / scores[best[0]]) >= _WEAKEST]

    def quote(self, positions: Iterable[int]) -> str:
        """Passages in their order, each with its message's number and author."""
        lines = []
        items = (self.items[position] for position in sorted(positions))
        for (n, part, voice, _), group in groupby(items, key=lambda i: (i[0], i[1].part, i[1].voice, i[1].argument)):
            entry, quoted = self._history[n], [passage for _, passage in group]
            text = stitch(quoted)
            if voice.endswith("said"):
                speaker = inline(entry.message.name, 40) or ("You" if voice == "agent-said" else "User")
                lines.append(f"#{entry.number} {speaker}:" + (f"\n{wrap(voice, text)}" if "\n" in text else f" {text}"))
                continue
            step = next((step for step in steps_at(self._history, n) if step.result_at[1] == part), None)
            source = step.headline(70) if step else "Your tool call"
            where = f", from line {quoted[0].line}" if quoted[0].line > 1 else ""
            lines.append(f"#{entry.number} {source}{where}:\n{wrap(voice, text)}")
        return "\n".join(lines)


def recollect(call: Call, view: View, start: int, free: int) -> Slot | None:
    """A note of what the messages from `start` on need from those that have left."""
    budget = min(int(call.room * call.policy.recall_share), _MOST_TOKENS, int(free * 0.8))
    newest = call.history[-1].message if call.history else None
    if not view.budget or budget < _SMALLEST or newest is None or newest.role not in ("user", "tool"):
        return None
    archive = _archive(call, view, _newest_round(call, start))
    in_view = "\n".join([slot.text for slot in view.slots if (slot.recipe.source or 0) < _newest_round(call, start)])
    if call.task_index == len(call.history) - 1:
        ranked = _for_the_user(call, archive, in_view, budget)
    else:
        ranked, budget = _for_a_step(call, archive, in_view, start), min(budget, _FOR_A_STEP)
    unseen = [(position, value) for position, value in ranked if archive.items[position][1].text not in in_view]
    return _note(call, archive, unseen, budget)


def _newest_round(call: Call, start: int) -> int:
    history = call.history
    last = len(history) - 1
    return next((n for n in range(last, max(start, 1) - 1, -1) if history[n].message.role != "tool"), last)


def _archive(call: Call, view: View, end: int) -> Archive:
    """All that the view leaves out of the messages before `end`."""
    cut = [
        s.recipe.source for s in view.slots if s.recipe.pieces and any(p.change == "reduced" for p in s.recipe.pieces)
    ]
    reduced = [n for n in cut if n is not None and n < end]
    if view.memo.get(Archive, (None,))[0] != reduced:
        lost, tokens = [], 0
        for n in sorted({*view.evicted(), *reduced}, reverse=True):
            if tokens < _MOST_SEARCHED:
                lost.append(n)
                tokens += call.history[n].tokens
        view.memo[Archive] = reduced, Archive(call.history, reversed(lost))
    archive: Archive = view.memo[Archive][1]
    return archive


def _for_the_user(call: Call, archive: Archive, in_view: str, budget: int) -> list[tuple[int, float]]:
    return archive.ranked(call.task[:4000], budget // 15)


def _for_a_step(call: Call, archive: Archive, in_view: str, start: int) -> list[tuple[int, float]]:
    """The last mentions of what the agent has just named, and could not see."""
    made = call.history[_newest_round(call, start)]
    named = dict.fromkeys(name for passage in passages(made)[:20] for name in passage.names)
    missing = [name for name in named if name in archive.by_name and name not in in_view]
    return [(archive.by_name[name][-1], 1.0) for name in missing]


def search(call: Call, view: View, query: str, budget: int) -> str:
    """The passages about a query among all that the view leaves out."""
    archive = _archive(call, view, len(call.history))
    return _fill(call, archive, archive.ranked(query, budget // 15), budget, lambda text: text)[0]


def _note(call: Call, archive: Archive, ranked: Sequence[tuple[int, float]], budget: int) -> Slot | None:
    text, cites = _fill(call, archive, ranked, budget - 8, lambda text: wrap("muntin-recall", f"{_PREFACE}\n{text}"))
    return call.slot(Recipe.own("recalled", text, cites)) if text else None


def _fill(
    call: Call, archive: Archive, ranked: Sequence[tuple[int, float]], budget: int, frame: Callable[[str], str]
) -> tuple[str, tuple[int, ...]]:
    """The best passages that fit, framed, and the messages that they come from."""
    if not ranked:
        return "", ()
    offers: dict[Candidate, int] = {}
    for position, value in dict(ranked).items():
        tokens = call.sizer.count(archive.items[position][1].text) + _LABEL_TOKENS
        offers[Candidate("recalled", [Rendering("", tokens, value**2 * tokens**0.5)])] = position
    chosen = allocate(list(offers), budget - call.sizer.count(frame("")))
    text = render_within(
        chosen, lambda: frame(archive.quote(map(offers.__getitem__, chosen))), call.sizer.count, budget
    )
    return text, tuple(sorted({archive.items[offers[offer]][0] for offer in chosen}))
