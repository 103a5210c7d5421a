"""Where Muntin's own messages go, so that the cached prefix is left alone: stable ones first, all others last."""

from collections.abc import Sequence

from muntin.core.data import fingerprint
from muntin.core.messages import Opaque
from muntin.core.quoting import wrap
from muntin.core.recipes import Recipe, Shown
from muntin.window.allotment import Allotment
from muntin.window.call import Call
from muntin.window.view import Slot, View

# Notices that are sent again only when they change are tracked like blocks, under names that no block can have.
_FIELDS, _SHORTFALL = " fields", " shortfall"


def end_of_user_turn(slots: Sequence[Slot]) -> int:
    """The place after the last user or tool message. A prefill or a system message may follow it."""
    return next((n + 1 for n in reversed(range(len(slots))) if slots[n].message.role in ("user", "tool")), 0)


def add_last(slots: list[Slot], notes: Sequence[Slot], *, ahead_of_blocks: bool = False) -> None:
    """Put notes with the newest message. The user's request and the closing instruction still come after them.

    Notes that freeze go ahead of blocks that do not, so that more of the prefix outlasts those.
    """
    at = end_of_user_turn(slots)
    at -= at > 0 and slots[at - 1].recipe.note == "closing"
    at -= at > 0 and slots[at - 1].message.role == "user" and slots[at - 1].entry is not None
    while ahead_of_blocks and at > 0 and slots[at - 1].recipe.block:
        at -= 1
    slots[at:at] = notes


def blocks_in_view(slots: Sequence[Slot]) -> dict[str, Shown]:
    """The newest copy of each block that has not been withdrawn since."""
    newest = {slot.recipe.block.name: slot.recipe.block for slot in slots if slot.recipe.block}
    return {name: shown for name, shown in newest.items() if shown.version}


def place_blocks(call: Call, slots: list[Slot], allotment: Allotment, *, fresh: bool) -> list[Slot]:
    """Add the blocks that are new or changed, and withdraw those that are gone. `fresh` slots have no cached prefix."""
    if allotment.room is None:
        return slots
    in_view = blocks_in_view(slots)
    early: list[Slot] = []
    late: list[Slot] = []
    for name, portion in allotment.portions.items():
        if portion.tokens and (name not in in_view or in_view[name].version != portion.offer.version):
            (early if fresh and portion.offer.stable else late).append(portion.slot(update=name in in_view))
    failed = {offer.name for offer in call.offers if offer.state == "failed"}
    for name, shown in in_view.items():
        live = allotment.portions.get(name)
        if not name.startswith(" ") and not (live and (live.tokens or live.offer.version == shown.version)):
            why = "has changed" if live else "could not be read just now" if name in failed else "no longer applies"
            late.append(_withdrawal(call, name, f'Block "{name}" {why}. Do not rely on the earlier copy.'))
    if line := allotment.fields_line(call):
        late += (
            []
            if _FIELDS in in_view and in_view[_FIELDS].version == fingerprint(line)
            else [_tracked(call, _FIELDS, line)]
        )
    elif _FIELDS in in_view:
        late.append(_withdrawal(call, _FIELDS, "The earlier list of fields to answer with no longer applies."))

    first = next((n for n, slot in enumerate(slots) if not _must_lead(slot)), len(slots))
    placed = [*slots[:first], *early, *slots[first:]]
    add_last(placed, late)
    return placed


def shortfall_notice(call: Call, slots: Sequence[Slot], allotment: Allotment) -> Slot | None:
    """Names the blocks that won no room at all, unless the window already does."""
    if not allotment.portions:
        return None
    in_view = blocks_in_view(slots)
    absent = [portion for name, portion in allotment.portions.items() if not portion.tokens and name not in in_view]
    names = [f"{p.offer.name} (ref {p.ref})" if "recall" in call.policy.serve else p.offer.name for p in absent]
    text = wrap("muntin-notice", f"Blocks left out for lack of room: {', '.join(names)}.")
    known = _SHORTFALL in in_view and in_view[_SHORTFALL].version == fingerprint(text)
    return _tracked(call, _SHORTFALL, text) if absent and not known else None


def must_purge(call: Call, before: View) -> str | None:
    """Text that a processor now withholds cannot wait for the next compaction to leave."""
    withheld = {offer.name: offer for offer in call.offers if offer.state == "dropped" or offer.rewritten}
    for shown in (slot.recipe.block for slot in before.slots) if withheld and call.owned else ():
        if shown and shown.version and (offer := withheld.get(shown.name)):
            processed_otherwise = shown.source in ("", offer.source) and shown.version != offer.version
            if offer.state == "dropped" or processed_otherwise:
                return f"a processor now withholds text of block {shown.name}"
    return None


def _must_lead(slot: Slot) -> bool:
    """Results for calls on the provider's server, and the provider's own summary, cannot be preceded."""
    return slot.message.role == "tool" or any(isinstance(part, Opaque) and part.sticky for part in slot.message.parts)


def _tracked(call: Call, name: str, text: str) -> Slot:
    return call.slot(Recipe.own("notice", text)._replace(block=Shown(name, fingerprint(text))))


def _withdrawal(call: Call, name: str, text: str) -> Slot:
    return call.slot(Recipe.own("notice", wrap("muntin-notice", text))._replace(block=Shown(name, "")))
