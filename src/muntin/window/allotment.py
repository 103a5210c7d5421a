"""How much of each block is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from muntin.core.data import dumps, fingerprint
from muntin.core.offers import Level, Offer
from muntin.core.policy import ToolPolicy
from muntin.core.quoting import defuse, wrap
from muntin.core.recipes import Recipe, Shown
from muntin.reducers import MIN_CAP, Focus, reduce
from muntin.window.allocator import Bounds, Candidate, Choices, Rendering, allocate
from muntin.window.call import Call
from muntin.window.toolset import tools_for
from muntin.window.view import Slot

_FIRST_CLAIM = 0.5  # Of the room beside the head, what blocks have when history wants it too.
_FILLED = 0.8  # Blocks that must shrink leave the history room to grow.
_SIZES = 24  # The steps in which a text shrinks.
_SCHEMA_TOKENS = 40
_FOOTER_TOKENS = 35
_UPDATE = "replaces the earlier copy"


@dataclass(frozen=True)
class Portion:
    """One live block, and its share of the room."""

    call: Call
    offer: Offer
    tokens: int = 0  # Of its text, without tags; 0 if it is left out.
    levels: tuple[int | None, ...] = ()  # The level at which each item is shown.

    @cached_property
    def original(self) -> str:
        """All of it that has been loaded."""
        fullest = ([level.text for level in item if level.text is not None][-1] for item in self.offer.items)
        return self.offer.text or "\n".join(fullest)

    @cached_property
    def original_tokens(self) -> int:
        return self.call.sizer.count(defuse(self.original))

    @property
    def whole(self) -> bool:
        if self.offer.items:
            return self.levels == tuple(len(item) - 1 for item in self.offer.items)
        return self.tokens >= self.original_tokens

    @property
    def ref(self) -> str:
        salt = self.call.history[0].id if self.call.history else ""
        return f"b{fingerprint([salt, self.original])[:16]}"

    def slot(self, *, update: bool) -> Slot:
        offer = self.offer
        text = _tagged(offer, self._body, update=update)
        shown = Shown(offer.name, offer.version, "" if self.whole else self.ref, self.original_tokens, offer.source)
        return self.call.slot(Recipe.own("block", text)._replace(block=shown))

    @cached_property
    def _body(self) -> str:
        if not self.offer.items:
            focus, count = Focus(self.call.task), self.call.sizer.count
            return reduce(defuse(self.original), self.tokens, count, focus=focus, policy=ToolPolicy(), ref=self.ref)
        chosen = [(item, level) for item, level in zip(self.offer.items, self.levels, strict=True) if level is not None]
        lines = [defuse(item[level].text or "") for item, level in chosen]
        if not self.whole:
            brief, absent = sum(level < len(item) - 1 for item, level in chosen), len(self.levels) - len(chosen)
            counts = [f"{count} {what}" for count, what in ((brief, "shown briefly"), (absent, "left out")) if count]
            lines.append(f"[muntin: of {len(self.levels)} items, {' and '.join(counts)}; ref {self.ref}]")
        return "\n".join(lines)


@dataclass(frozen=True)
class Allotment:
    room: int | None = None
    portions: Mapping[str, Portion] = field(default_factory=dict)
    output_tokens: int = 0

    @cached_property
    def with_output(self) -> list[Offer]:
        """The blocks that add fields to the output schema."""
        return [portion.offer for portion in self.portions.values() if portion.tokens and portion.offer.output]

    @property
    def output_id(self) -> str:
        return fingerprint([list(offer.output.items()) for offer in self.with_output]) if self.with_output else ""

    def fields_line(self, call: Call) -> str:
        if not self.with_output:
            return ""
        names = dict.fromkeys([*call.own_fields, *(name for offer in self.with_output for name in offer.output)])
        return _fields_line(list(names))

    def needs(self, call: Call) -> dict[str, int]:
        line = self.fields_line(call)
        needs = {f"block {name}": p.slot(update=False).tokens for name, p in self.portions.items() if p.tokens}
        return needs | {
            "output fields": self.output_tokens + (call.slot(Recipe.own("block", line)).tokens if line else 0)
        }


def block_room(call: Call, tools: tuple[str, ...] | None, *, first: bool) -> int:
    """The tokens that all blocks may take until the next compaction."""
    free = int(call.room * call.policy.trigger) - call.head.tokens(tools_for(call, tools))
    history = call.history[-1].total if call.history else 0
    floor, cap = call.limit("blocks", "floor"), call.limit("blocks", "cap")
    room = max(int(free * _FIRST_CLAIM), int(free * _FILLED) - history)
    if first and sum(_Bid(call, offer).most for offer in call.offers if offer.state == "live") <= free - history:
        room = max(room, free - history)
    if (history_floor := call.limit("history", "floor")) is not None:
        room = min(room, free - min(history_floor, history))
    room = max(room, floor or 0, 0)
    return room if cap is None else min(room, cap)


def allot(call: Call, room: int | None) -> Allotment:
    """Share `room` among the live blocks. Detail is loaded only for the items that win room for it."""
    offers = [offer for offer in call.offers if offer.state == "live"]
    if not offers:
        return Allotment(room)
    portions = _share(call, offers, room or 0)
    if any(level.text is None for offer in offers for item in offer.items for level in item):
        wanted = [
            (portion.offer.name, n, level)
            for portion in portions
            for n, level in enumerate(portion.levels)
            if level is not None and portion.offer.items[n][level].text is None
        ]
        details = call.load_details(wanted) if wanted else {}
        portions = _share(call, [_with_details(offer, details) for offer in offers], room or 0, unloaded=False)
    shown = [portion.offer.name for portion in portions if portion.tokens and portion.offer.output]
    output_tokens = call.schema_tokens(shown) if shown else 0
    return Allotment(room, {portion.offer.name: portion for portion in portions}, output_tokens)


def _with_details(offer: Offer, details: Mapping[tuple[str, int, int], str]) -> Offer:
    items = tuple(
        tuple(Level(details.get((offer.name, n, k), level.text), level.estimate) for k, level in enumerate(item))
        for n, item in enumerate(offer.items)
    )
    return replace(offer, items=items)


def _share(call: Call, offers: Sequence[Offer], room: int, *, unloaded: bool = True) -> list[Portion]:
    bids = [_Bid(call, offer, unloaded) for offer in offers]
    if any(offer.output for offer in offers):
        room -= _SCHEMA_TOKENS + call.slot(Recipe.own("block", _fields_line(call.own_fields))).tokens
    by_priority = sorted(bids, key=lambda bid: -bid.offer.priority)
    chosen = allocate(
        [candidate for bid in by_priority for candidate in bid.candidates],
        room,
        bounds={bid.offer.name: bid.bounds for bid in by_priority},
        given={candidate: form for bid in bids if bid.offer.required for candidate, form in bid.least.items()},
    )
    return [bid.portion(chosen) for bid in bids]


class _Bid:
    """One block as candidates. Value grows with size as well as priority, so that being small is no advantage."""

    def __init__(self, call: Call, offer: Offer, unloaded: bool = True) -> None:
        self._call, self.offer = call, offer
        tags = call.slot(Recipe.own("block", _tagged(offer, "", update=False))).tokens + 2
        self._overhead = tags + 2 * _output_tokens(call, offer)  # Fields are in the schema, and listed beside it.
        self._cap = None if offer.max_tokens is None else max(1, int(offer.max_tokens / call.scale))
        self._floor = int(offer.min_tokens / call.scale)
        self.candidates = self._items(unloaded) if offer.items else [self._text()]
        cap = None if self._cap is None or not offer.items else self._cap + self._overhead
        self.bounds = Bounds(self._floor + self._overhead if self._floor else 0, cap)

    @property
    def least(self) -> Choices:
        return {candidate: candidate.renderings[0] for candidate in self.candidates[:2]}

    @property
    def most(self) -> int:
        return sum(candidate.renderings[-1].tokens for candidate in self.candidates)

    def portion(self, chosen: Choices) -> Portion:
        if self.candidates[0] not in chosen:
            return Portion(self._call, self.offer, levels=(None,) * len(self.offer.items))
        tokens = sum(chosen[c].tokens for c in self.candidates if c in chosen) - self._overhead
        levels = tuple(int(chosen[item].text) if item in chosen else None for item in self.candidates[1:])
        return Portion(self._call, self.offer, tokens, levels)

    def _text(self) -> Candidate:
        whole = max(1, self._call.sizer.count(defuse(self.offer.text)))
        most = min(whole, max(self._cap or whole, MIN_CAP))
        least = min(most, max(self._floor, MIN_CAP * 2))
        reach = min(most, self._call.room)
        sizes = sorted({most, *(max(least, reach * n // _SIZES) for n in range(_SIZES + 1))})
        # The first tokens of a text are worth more than its last, since the reducers keep the best of it.
        worth = self.offer.priority * (most + self._overhead)
        forms = [Rendering("", size + self._overhead, worth * (size / most) ** 0.7) for size in sizes]
        return Candidate(self.offer.name, forms)

    def _items(self, unloaded: bool) -> list[Candidate]:
        name, priority = self.offer.name, self.offer.priority
        heading = Candidate(name, [Rendering("", self._overhead + _FOOTER_TOKENS)])
        candidates = [heading]
        for rank, item in enumerate(self.offer.items):
            forms: list[Rendering] = []
            for number, level in enumerate(item):
                if level.text is None and not unloaded:
                    continue
                tokens = 1 + (level.estimate if level.text is None else self._call.sizer.count(defuse(level.text)))
                tokens = max(tokens, forms[-1].tokens + 1) if forms else tokens
                # Naming one more item is worth more than describing one. The first also pays for the heading.
                density = priority * (0.5 + 0.5 / (1 + rank / 4)) / (1 + number / 2) * (1 if number else 2)
                added = tokens - forms[-1].tokens if forms else tokens + (rank == 0) * heading.renderings[0].tokens
                forms.append(Rendering(str(number), tokens, (forms[-1].value if forms else 0) + density * added))
            candidates.append(Candidate(name, forms, heading))
        return candidates


def _tagged(offer: Offer, body: str, *, update: bool) -> str:
    return wrap("muntin-block", body, name=offer.name, read_at=offer.read_at, note=_UPDATE * update)


def _output_tokens(call: Call, offer: Offer) -> int:
    return call.sizer.count(dumps([dict(offer.output), list(offer.output)])) if offer.output else 0


def _fields_line(names: Sequence[str]) -> str:
    fields = "1 field" if len(names) == 1 else f"{len(names)} fields"
    return wrap("muntin-notice", defuse(f"Answer with a JSON object of exactly {fields}: {', '.join(names)}."))
