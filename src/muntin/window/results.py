"""The form in which tool results are sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from muntin.core.messages import Opaque
from muntin.core.policy import ToolPolicy
from muntin.core.recipes import Change, Piece
from muntin.core.repair import orphaned
from muntin.reducers import MIN_CAP, Focus, keep_fields, lossless, reduce
from muntin.window.call import Call
from muntin.window.steps import Step, steps_by_part
from muntin.window.view import Slot

_LABEL = 25  # Tokens of a result's framing, or of the tags around an orphan.
_ATTACHMENT_NOTE = 25
SMALLEST = MIN_CAP + _LABEL + _ATTACHMENT_NOTE


@dataclass(frozen=True)
class Result:
    """One tool result within a slot."""

    call: Call
    position: int  # Among the slot's pieces.
    piece: Piece
    step: Step
    tokens: int

    @property
    def policy(self) -> ToolPolicy:
        pinned = self.step.result_at[0] in self.call.pinned
        return ToolPolicy(reduce="never") if pinned else self.call.policy.for_tool(self.step.call.name)

    @property
    def reducible(self) -> bool:
        return self.policy.reduce == "auto"

    @property
    def ref(self) -> str:
        index, part = self.step.result_at
        return self.call.history[index].ref(part)

    def tidied(self, *, squeeze: bool) -> Piece:
        """Within the policy's own limits, and if `squeeze`, without what carries no information."""
        if self.policy.reduce == "never":
            return self.piece
        piece = self.piece
        text = self._selected()
        if text != self.step.result.text:
            piece = self._as("reduced", text)
        # A file keeps its layout, since an edit to it must quote it exactly.
        elif squeeze and not self.step.read_files and len(tight := lossless(text)) < len(text) and self._saves(tight):
            piece = self._as("minified", tight)
        cap = self.policy.cap or self.call.policy.result_cap
        return self.within(int(cap / self.call.scale)) if cap and self.tokens * self.call.scale > cap else piece

    def within(self, cap: int) -> Piece:
        if not self.reducible:
            return self.piece
        result, sizer = self.step.result, self.call.sizer
        text, cap = self._selected(), max(cap, SMALLEST) - _LABEL
        attached = sum(map(sizer.part, result.attachments))
        detached = attached > cap - min(sizer.count(text), max(cap // 4, MIN_CAP))
        if detached:
            text = "\n".join([text, *(part.text for part in result.attachments if isinstance(part, Opaque))]).strip()
        cap -= _ATTACHMENT_NOTE if detached else attached
        focus = Focus(self.call.task, self.call.history[self.step.call_at[0]].message.text, self.step.call.arguments)
        short = reduce(text, max(cap, MIN_CAP), sizer.count, focus=focus, policy=self.policy, ref=self.ref)
        if detached:
            note = f"[muntin: {len(result.attachments)} attached left out; ref {self.ref}]"
            return self._as("reduced", f"{short}\n{note}".lstrip())._replace(detached=True)
        if short == result.text:
            return self.piece
        return self._as("reduced" if self.ref in short else "minified", short)

    def pointing_to(self, target: Step) -> Piece:
        note = f"[muntin: the same result as the earlier {target.headline(60)}, shown above; ref {self.ref}]"
        return self._as("repeated", note) if self._saves(note) else self.piece

    def _selected(self) -> str:
        text, fields = self.step.result.text, self.policy.fields
        return keep_fields(text, fields, self.ref) if fields and self.reducible else text

    def _saves(self, text: str) -> bool:
        return self.call.sizer.count(text) < self.call.sizer.count(self.step.result.text)

    def _as(self, change: Change, text: str) -> Piece:
        if self.piece.change == "orphaned":
            return self.piece._replace(text=orphaned(text))
        return self.piece._replace(change=change, text=text)


def results_in(call: Call, slot: Slot) -> list[Result]:
    source = slot.recipe.source
    if source is None or not (steps := steps_by_part(call.history, source)):
        return []
    sizes = iter(slot.sizes)
    pieces = enumerate(slot.recipe.spelled_out(call.history[source].message))
    sent = [(position, piece, next(sizes)) for position, piece in pieces if piece.sent]
    return [Result(call, n, piece, steps[piece.part], size) for n, piece, size in sent if piece.part in steps]


def rewritten(call: Call, slot: Slot, changes: Sequence[tuple[Result, Piece]]) -> Slot:
    if all(piece == result.piece for result, piece in changes):
        return slot
    pieces = list(slot.recipe.spelled_out(slot.entry.message if slot.entry else None))
    for result, piece in changes:
        pieces[result.position] = piece
    return call.slot(slot.recipe._replace(pieces=tuple(pieces)))


def tidy(call: Call, slot: Slot, *, squeeze: bool) -> Slot:
    return rewritten(call, slot, [(result, result.tidied(squeeze=squeeze)) for result in results_in(call, slot)])


def cap_results(call: Call, slot: Slot, cap: int, target: int) -> Slot:
    """Cut the results that are over `cap` down to `target`."""
    return rewritten(call, slot, [(r, r.within(target)) for r in results_in(call, slot) if r.tokens > cap])


def point_at_repeats(call: Call, earlier: Sequence[Slot], slots: Sequence[Slot]) -> list[Slot]:
    """Replace each result that is already in view, whole, with a pointer to it."""
    if not any(slot.large_results for slot in slots):
        return list(slots)
    in_view = {text: at for slot in earlier for text, at in slot.large_results.items()}
    pointed = []
    for slot in slots:
        changes = []
        for result in results_in(call, slot):
            text = result.step.result.text
            if text in slot.large_results:
                index, part = in_view.setdefault(text, result.step.result_at)
                if (index, part) != result.step.result_at and result.reducible:
                    changes.append((result, result.pointing_to(steps_by_part(call.history, index)[part])))
        pointed.append(rewritten(call, slot, changes))
    return pointed
