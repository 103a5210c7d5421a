"""What must be sent, made to fit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muntin.core.errors import BudgetError
from muntin.core.messages import Tool
from muntin.core.recipes import Recipe
from muntin.window.call import Call
from muntin.window.digest import marker_tokens
from muntin.window.results import SMALLEST, cap_results, results_in, tidy
from muntin.window.rounds import NEWEST_ROUND, Round, rounds_of
from muntin.window.thinking import strip
from muntin.window.view import Slot, total

GAP = Recipe.own("gap", "[muntin: messages left out here]")
_CAP_SHARE = 0.8  # Of the room that the other essentials leave, the most that results may take.
_POLICY_SHARE = 0.95
_CUT_TO = 0.5
_LITTLE = 0.1  # History within this share of the budget is no reason to cut deeper.


@dataclass(frozen=True)
class Essentials:
    rounds: list[Round]
    slots: dict[Round, list[Slot]]  # Of the rounds that must be sent.
    fixed: int  # Tokens outside the history.
    marker: int  # The fewest tokens that say that history was left out.

    @property
    def tokens(self) -> int:
        return self.fixed + sum(map(total, self.slots.values()))


def prepared(call: Call, round: Round) -> list[Slot]:
    """A round as a compaction keeps it: whole, but for what carries nothing or has lost its validity."""
    return [strip(call, tidy(call, call.slot(recipe), squeeze=True)) for recipe in round.recipes]


def essentials(call: Call, tools: Sequence[Tool], others: Mapping[str, int]) -> Essentials:
    rounds = rounds_of(call) if call.history else []
    slots = {round: prepared(call, round) for round in rounds if round.needed_as}
    # Two replies cannot stand side by side once what was between them has left.
    gaps = call.slot(GAP).tokens * sum(
        kept[-1].message.role == "assistant" for r, kept in slots.items() if r is not rounds[-1]
    )
    opens_with_reply = bool(rounds) and rounds[0].role == "assistant"
    marker = marker_tokens(call) if len(slots) < len(rounds) or opens_with_reply else 0
    needs = Counter(
        {
            "system prompt": call.head.system_tokens,
            "tools": call.head.tool_tokens(tools),
            "output schema": call.head.schema_tokens,
            **others,
        }
    )
    fixed = needs.total() + gaps
    needs["the note of what was left out"] = gaps + marker
    sizes = {round: _reducible_sizes(call, kept) for round, kept in slots.items()}
    for round, kept in slots.items():
        needs[round.needed_as] += total(kept) - sum(max(0, size - SMALLEST) for size in sizes[round])
    if needs.total() > call.room:
        raise BudgetError(call.budget, {part: call.scaled(tokens) for part, tokens in needs.items()})

    # Results share what is left above their smallest forms. Older ones yield to the newest.
    free = call.room - needs.total()
    newest = [round for round in slots if round.needed_as == NEWEST_ROUND]
    older = [round for round in slots if round not in newest]
    other_history = sum(call.history[n].tokens for round in rounds if round not in slots for n in round.sources)
    capped_by_policy = call.policy.result_cap or any(tool.cap for tool in call.policy.tools.values())
    for group, share in ((newest, _POLICY_SHARE if capped_by_policy else _CAP_SHARE), (older, _CAP_SHARE / 2)):
        cap = _common_cap([size for round in group for size in sizes[round]], int(free * share))
        # What cannot be whole anyway is cut deeper, so that the next step does not force another compaction.
        target = int(cap * _CUT_TO) if other_history > call.room * _LITTLE else cap
        slots |= {round: [cap_results(call, slot, cap, target) for slot in slots[round]] for round in group}
        free -= sum(max(0, size - SMALLEST) for round in group for size in _reducible_sizes(call, slots[round]))
    return Essentials(rounds, slots, fixed, marker)


def _reducible_sizes(call: Call, slots: Sequence[Slot]) -> list[int]:
    return [result.tokens for slot in slots for result in results_in(call, slot) if result.reducible]


def _common_cap(sizes: list[int], room: int) -> int:
    """The largest cap under which results take no more than `room` above their smallest forms."""
    extras = sorted(size - SMALLEST for size in sizes if size > SMALLEST)
    for n, extra in enumerate(extras):
        if extra * (len(extras) - n) > room:
            return SMALLEST + room // (len(extras) - n)
        room -= extra
    return max(sizes, default=0)
