"""Frees much of the window at once: keeps the essentials and a tail, and puts a digest in place of the rest."""

from collections.abc import Mapping, Sequence

from muntin.core.repair import needs_opening
from muntin.window.call import Call
from muntin.window.digest import write_digest
from muntin.window.essentials import GAP, Essentials, prepared
from muntin.window.results import point_at_repeats
from muntin.window.rounds import NEWEST_ROUND, Round
from muntin.window.view import Slot, total

_TAIL_SHARE = 0.1  # Of what a compaction keeps beyond the essentials. The digest has the rest.
_TAIL_PAYS = 0.15  # The most that the digest gives up for a longer tail.
_JUST_ASKED = 4  # Messages.
_LONGEST_TAIL = 0.5  # Of the room beside the essentials, however long a tail the policy asks for.
_SMALLEST_DIGEST = 300  # Below this, its preface leaves no room for the user's own words.
_HEADROOM = 0.1  # Of the room beside the essentials, what always stays free.


def compact(call: Call, core: Essentials) -> list[Slot]:
    newest = sum(total(slots) for round, slots in core.slots.items() if round.needed_as == NEWEST_ROUND)
    left = call.room - core.tokens
    most = max(min(left, core.marker), int(left * (1 - _HEADROOM)))
    depth = call.policy.keep * (call.room * call.policy.trigger - core.tokens + newest)
    if (cap := call.limit("history", "cap")) is not None:
        depth = min(depth, call.policy.keep * cap)
    spare = min(most, max(core.marker, int(depth), min(_SMALLEST_DIGEST, left // 2)))

    kept = dict(core.slots)
    share = int(spare * _TAIL_SHARE)
    tail = _keep_tail(call, core.rounds, kept, share, min(int(left * _LONGEST_TAIL), most - core.marker))
    evicted = [n for round in core.rounds if round not in kept for n in round.sources]
    digest = None
    if evicted:
        shown = [slot for round in core.rounds for slot in kept.get(round, ())]
        digest = write_digest(
            call,
            sorted(set(evicted)),
            shown,
            max(core.marker, min(spare - min(tail, int(spare * _TAIL_PAYS)), most - tail)),
        )
    return point_at_repeats(call, (), _arrange(call, core.rounds, kept, digest))


def _keep_tail(call: Call, rounds: Sequence[Round], kept: dict[Round, list[Slot]], share: int, most: int) -> int:
    """Add the newest rounds to `kept` while they fit, and return their tokens."""
    spent = 0
    asked_for = len(call.history) - call.policy.tail
    if call.policy.summaries and (turns := call.policy.summaries.keep_turns):
        replies = [round for round in rounds if round.role == "assistant"]
        asked_for = min(asked_for, replies[-turns - 1].sources[-1] + 1 if len(replies) > turns else 0)
    for round in reversed(rounds):
        if round in kept or round.role == "system":
            continue
        group = {member: prepared(call, member) for member in round.with_needs() if member not in kept}
        size = sum(map(total, group.values()))
        # The user's "yes" means nothing without the reply that it answers.
        answered = round.sources[-1] + 1 == call.task_index and len(call.history) - round.sources[-1] <= _JUST_ASKED
        allowed = most if round.sources[-1] >= asked_for or (answered and not round.has_results) else min(most, share)
        if spent + size > allowed:
            break
        kept |= group
        spent += size
    return spent


def _arrange(call: Call, rounds: Sequence[Round], kept: Mapping[Round, list[Slot]], digest: Slot | None) -> list[Slot]:
    """The kept rounds in order, with the digest where the first of the others stood."""
    slots: list[Slot] = []
    held: list[Slot] = []  # System messages, until there is a place where they may stand.
    after_gap = False
    for round in rounds:
        if digest and (round not in kept or round.opens_turn):
            slots.append(digest)
            digest = None
        if round not in kept:
            after_gap = True
            continue
        if round.role == "system" and call.rules.system_before_reply:
            held += kept[round]
            continue
        if round.role == "assistant":
            if slots:
                stranded = bool(after_gap or held) and slots[-1].message.role == "assistant"
            else:
                stranded = needs_opening(kept[round][0].message, call.rules, remote=call.head.envelope.remote)
            slots += [call.slot(GAP)] if stranded else []
            slots += held
            held = []
        slots += kept[round]
        after_gap = False
    return slots + held
