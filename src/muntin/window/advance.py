"""From the previous view and the new messages to the next view."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from muntin.core.recipes import Recipe
from muntin.window import thinking
from muntin.window.call import Call
from muntin.window.compaction import compact
from muntin.window.essentials import Essentials, essentials
from muntin.window.loops import find_loop
from muntin.window.recollection import recollect
from muntin.window.results import point_at_repeats, tidy
from muntin.window.toolset import choose_tools, first_tools, revise_tools, tools_for
from muntin.window.view import Slot, View, total

_WELL_WITHIN = 0.5  # Up to this share of the budget, results are left as they are.
_WORTH_FREEING = 0.2  # Below the budget, a compaction must free this share of the request.
_MUCH_LARGER = 1.5


class Decision(NamedTuple):
    view: View
    compaction: str | None  # Its cause.
    warnings: tuple[str, ...]


def advance(call: Call, before: View) -> Decision:
    closing = [call.slot(Recipe.own("closing", call.closing))] if call.closing else []
    view, cause = _place(call, before, total(closing))
    slots = list(view.slots)
    free = call.room - call.head.tokens(tools_for(call, view.tools)) - total(slots) - total(closing)
    warnings = []
    if cause or before.length < len(call.history):
        start = 0 if cause else before.length
        if loop := find_loop(call, view, start):
            warnings.append(loop.warning)
            notice = call.slot(Recipe.own("notice", loop.notice))
            if call.policy.loop_notices and notice.tokens <= free:
                closing.insert(0, notice)
                free -= notice.tokens
        if recalled := recollect(call, view, start, free):
            _insert(slots, [recalled], ahead_of_user=True)
    _insert(slots, closing)
    if thinking.invalidated(call, before, slots, view.tools):
        slots = [thinking.strip(call, slot) for slot in slots]
    return Decision(replace(view, slots=tuple(slots)), cause, tuple(warnings))


def _place(call: Call, before: View, closing: int) -> tuple[View, str | None]:
    """Find room for the new messages, by the gentlest means that works."""
    view = replace(before, length=len(call.history), binding=call.head.binding, tools=revise_tools(call, before))
    view = replace(view, tool_choice=call.head.envelope.tool_choice)
    retried = before.length == view.length
    sent = [s for s in before.slots if not (retried and s.recipe.note == "closing" and _is_last_note(s, before.slots))]
    stale = _why_start_over(call, before)
    if stale:
        sent, view = [], replace(view, budget=0, memo={}, tools=first_tools(call))
    arrived = [call.slot(recipe) for recipe in call.mended(0 if stale else before.length)]
    limit = int(call.room * call.policy.trigger)

    def size(slots: Sequence[Slot]) -> int:
        return call.head.tokens(tools_for(call, view.tools)) + closing + total(slots)

    # A first request that fits is sent as it is.
    needed = size(sent + arrived)
    running = before.length > 0 and not stale
    squeeze = needed > limit or (running and (view.budget > 0 or needed > call.room * _WELL_WITHIN))
    arrived = [tidy(call, slot, squeeze=squeeze) for slot in arrived]
    slots = sent + (point_at_repeats(call, sent, arrived) if squeeze else arrived)
    if size(slots) <= limit:
        return replace(view, slots=tuple(slots)), stale

    uncompacted = replace(view, slots=tuple(slots))
    needed = size(slots)
    view = replace(view, budget=call.budget, tools=choose_tools(call) if view.tools is None else view.tools)
    core = essentials(call, tools_for(call, view.tools), closing)
    slots[len(sent) :] = _with_capped_results(slots[len(sent) :], core)
    if size(slots) <= limit and (view.tools == uncompacted.tools or not running):
        return replace(view, slots=tuple(slots)), stale
    if needed <= call.room and needed - core.tokens < needed * 2 * _WORTH_FREEING:
        return uncompacted, stale

    if (tools := choose_tools(call, _newly_wanted(before, view))) != view.tools:
        view = replace(view, tools=tools)
        core = essentials(call, tools_for(call, tools), closing)
    slots = compact(call, core)
    if needed <= call.room and needed - size(slots) < needed * _WORTH_FREEING:
        return uncompacted, stale
    over = "the budget" if needed > call.room else "the trigger"
    tokens, bound = ceil(needed * call.scale), call.budget if needed > call.room else ceil(limit * call.scale)
    return replace(view, slots=tuple(slots), memo={}), stale or f"{tokens:,} tokens were over {over} of {bound:,}"


def _why_start_over(call: Call, before: View) -> str | None:
    """Why the previous view, though it may still fit, leaves out what should be sent."""
    if call.pinned:
        whole = {s.recipe.source for s in before.slots if not any(p.change in _LOSSY for p in s.recipe.pieces or ())}
        if any(n < before.length and n not in whole for n in call.pinned):
            return "a message that had been left out is now pinned"
    if call.budget > before.budget > 0:
        everything = call.head.tokens(tools_for(call, None)) + call.history[-1].total
        if everything <= call.room or call.budget >= before.budget * _MUCH_LARGER:
            return f"the budget grew from {before.budget:,} to {call.budget:,}"
    return None


_LOSSY = ("reduced", "repeated", "minified")


def _newly_wanted(before: View, view: View) -> set[str]:
    return set(view.tools or ()) - set(before.tools) if before.tools is not None else set()


def _with_capped_results(arrived: Sequence[Slot], core: Essentials) -> list[Slot]:
    """The new messages, with each essential result no larger than a compaction would leave it."""
    capped = {_key(slot): slot for slots in core.slots.values() for slot in slots if slot.recipe.pieces}
    return [
        min(slot, capped.get(_key(slot), slot), key=lambda form: form.tokens)
        if slot.entry and slot.entry.message.role == "tool"
        else slot
        for slot in arrived
    ]


def _key(slot: Slot) -> tuple[int | None, str]:
    return slot.recipe.source, slot.message.role


def _is_last_note(slot: Slot, slots: Sequence[Slot]) -> bool:
    return slot is slots[_end_of_user_turn(slots) - 1]


def _end_of_user_turn(slots: Sequence[Slot]) -> int:
    """The place after the last user or tool message. A prefill or a system message may follow it."""
    return next((n + 1 for n in reversed(range(len(slots))) if slots[n].message.role in ("user", "tool")), 0)


def _insert(slots: list[Slot], notes: Sequence[Slot], *, ahead_of_user: bool = False) -> None:
    at = _end_of_user_turn(slots)
    if ahead_of_user and at and slots[at - 1].message.role == "user" and slots[at - 1].entry:
        at -= 1  # The request to work on comes last.
    slots[at:at] = notes
