"""The units in which history leaves the window, and those that may not leave."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from muntin.core.messages import Opaque
from muntin.core.recipes import Recipe
from muntin.window.call import Call
from muntin.window.thinking import has_signed_thinking


@dataclass(eq=False)
class Round:
    """A user or system message, or a reply with all its results."""

    role: str
    recipes: list[Recipe] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    tied: "list[Round]" = field(default_factory=list)  # Rounds that share a call that was left running.
    needed_as: str = ""  # Why it must be sent.
    opens_turn: bool = False  # Its reasoning must lead the tool loop, so nothing may be put after it.


def rounds_of(call: Call) -> list[Round]:
    rounds: list[Round] = []
    previous = ""
    for recipe in call.mended():
        if recipe.note == "opening":  # After a compaction the digest opens the history.
            continue
        role = "tool" if recipe.source is None else call.history[recipe.source].message.role
        same_reply = call.rules.split_replies and role == previous == "assistant"
        if not rounds or not (same_reply or (role == "tool" and rounds[-1].role != "system")):
            rounds.append(Round(role))
        rounds[-1].recipes.append(recipe)
        rounds[-1].sources += [] if recipe.source is None else [recipe.source]
        previous = role
    _mark_needed(call, rounds)
    return rounds


def _mark_needed(call: Call, rounds: Sequence[Round]) -> None:
    """Later reasons overwrite earlier ones, so that each round is named by its strongest."""
    history = call.history
    running: dict[str, Round] = {}
    for round in rounds:
        for message in (history[n].message for n in round.sources):
            if any(isinstance(part, Opaque) and part.sticky for part in message.parts):
                round.needed_as = "the provider's own state"
            for result in message.results:
                if (opener := running.get(result.call_id)) and opener is not round:
                    opener.tied.append(round)
                    round.tied.append(opener)
                if result.pending:
                    running.setdefault(result.call_id, round)
                else:
                    running.pop(result.call_id, None)
        if call.pinned.intersection(round.sources):
            round.needed_as = "pinned messages"
    for round in running.values():
        round.needed_as = "calls still running"
    # A reminder that is repeated word for word is needed once.
    for round in {history[r.sources[0]].content_hash: r for r in rounds if r.role == "system"}.values():
        round.needed_as = "system messages"
    if call.head.envelope.remote and rounds[0].role == "tool":
        rounds[0].needed_as = "the newest tool round"

    asked = next((n for n in reversed(range(len(rounds))) if rounds[n].role == "user"), -1)
    replies = [round for round in rounds[asked + 1 :] if round.role != "system"]
    with_tools = [round for round in replies if len(round.recipes) > 1]
    if replies and not call.sizer.profile.binds_thinking:
        opener = replies[0]
        if opener.sources and has_signed_thinking(history[opener.sources[0]].message):
            opener.needed_as, opener.opens_turn = "the reasoning that opens this turn", True
    for round in rounds:
        if call.task_index in round.sources or (asked >= 0 and round is rounds[asked]):
            round.needed_as = "the newest user message"
    for round in [*with_tools[-1:], *replies[-1:]]:
        round.needed_as = "the newest tool round"
    for round in rounds:
        for needed in tied_to(round) if round.needed_as else ():
            needed.needed_as = needed.needed_as or "calls still running"


def tied_to(round: Round) -> list[Round]:
    """A round and all that must stay or leave with it."""
    group = [round]
    for member in group:
        group += [other for other in dict.fromkeys(member.tied) if other not in group]
    return group
