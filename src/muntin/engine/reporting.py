"""Builds the report of one fit."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import ceil

from muntin.core.data import Json
from muntin.core.messages import Media, Part, Text, Thinking, ToolCall, ToolResult
from muntin.core.report import Layer, Omission, Report
from muntin.engine.resume import Resumed
from muntin.window.advance import Decision
from muntin.window.call import Call
from muntin.window.steps import steps_at
from muntin.window.toolset import tools_for
from muntin.window.view import Slot, View, shared_prefix, total

_REASONS = {
    "minified": "whitespace or terminal escapes removed",
    "reduced": "over its cap",
    "repeated": "identical to a result in view",
    "stripped": "signed against a prefix that has changed",
    "orphaned": "its call is missing",
}
_NOTE_LAYERS = {"digest": "digest", "gap": "digest", "recalled": "recalled"}
_TIME = re.compile(r"\d{1,2}:\d\d|\d{4}-\d\d-\d\d|\b1\d{9}")


def build_report(call: Call, format: str, before: Resumed, decision: Decision, old_head: Callable[[], Json]) -> Report:
    view, head, profile = decision.view, call.head, call.sizer.profile
    tools = tools_for(call, view.tools)
    all_tools = head.tool_tokens(head.envelope.tools)
    head_tokens = head.system_tokens + head.schema_tokens

    def scaled(tokens: int) -> int:
        return ceil(tokens * call.scale - 1e-9)

    sent = Counter({"system": head.system_tokens, "tools": head.tool_tokens(tools), "schema": head.schema_tokens})
    given = Counter({"system": head.system_tokens, "tools": all_tools, "schema": head.schema_tokens})
    for slot in view.slots:
        layer = _layer(slot)
        sent[layer] += slot.tokens
    if call.history:
        given["results"] = call.history[-1].results_total
        given["messages"] = call.history[-1].total - given["results"]
    names = ("system", "tools", "schema", "messages", "results", "digest", "recalled", "notices")
    layers = {name: Layer(scaled(given[name]), scaled(sent[name])) for name in names if given[name] or sent[name]}

    shared = shared_prefix(before.view.slots, view.slots)
    cached, cache_break = head.tokens(tools) + total(view.slots[:shared]), None
    given_cached = given.total() - sum(entry.tokens for entry in call.history[before.view.length :])
    if not before.id:
        cached = given_cached = 0
    elif before.head != head.id and (change := _head_change(old_head(), head.summary)):
        cache_break, tools_kept = change
        cached, given_cached = (sent["tools"], all_tools) if tools_kept else (0, 0)
    elif view.tools != before.view.tools:
        cached, cache_break = 0, "the choice of tools changed"
    elif view.tool_choice != before.view.tool_choice:
        cached, cache_break = head.tokens(tools), "tool_choice changed"
        given_cached = head_tokens + all_tools
    elif shared < len(before.view.slots):
        cache_break = f"compaction: {decision.compaction}" if decision.compaction else _edit(view, shared)
    cached, given_cached = (n if n >= profile.min_cached_tokens else 0 for n in map(scaled, (cached, given_cached)))

    edited = [slot for slot in view.slots if slot.recipe.pieces is not None or slot.recipe.repairs]
    chosen = {tool.name for tool in tools}
    tokens, original_tokens = scaled(sent.total()), scaled(given.total())
    remote = ("earlier history is on the provider's server, and is not counted",) if head.envelope.remote else ()
    return Report(
        format=format,
        model=head.envelope.model,
        budget=call.budget,
        tokens=tokens,
        original_tokens=original_tokens,
        estimated=not call.sizer.exact,
        layers=layers,
        omitted=_omitted(call, view, edited),
        omitted_tools=tuple(tool.name for tool in head.envelope.tools if tool.name not in chosen) if view.tools else (),
        recalled=tuple(call.history[n].number for s in view.slots[shared:] for n in s.recipe.cites),
        compaction=decision.compaction,
        repairs=tuple(_repairs(call, edited)),
        warnings=decision.warnings + remote,
        cached_tokens=cached,
        cache_break=cache_break,
        cost=profile.cost(tokens, cached),
        original_cost=profile.cost(original_tokens, given_cached),
    )


def _layer(slot: Slot) -> str:
    if slot.recipe.note:
        return _NOTE_LAYERS.get(slot.recipe.note, "notices")
    return "results" if slot.message.role == "tool" else "messages"


def _omitted(call: Call, view: View, edited: Sequence[Slot]) -> tuple[Omission, ...]:
    """Worked out once for each compaction and each edited slot, since every later report repeats them."""
    known = view.memo.setdefault((Omission, call.scale), {})
    if "evicted" not in known:
        parts = ((n, part) for n in view.evicted() for part in range(len(call.history[n].sizes)))
        known["evicted"] = tuple(_omission(call, n, part, "compacted", 0) for n, part in parts)
    for slot in edited:
        if slot not in known:
            known[slot] = tuple(_slot_omissions(call, slot))
    omitted: tuple[Omission, ...] = known["evicted"]
    return omitted + tuple(omission for slot in edited for omission in known[slot])


def _slot_omissions(call: Call, slot: Slot) -> Iterator[Omission]:
    sizes = iter(slot.sizes)
    for piece in slot.recipe.pieces or ():
        tokens = next(sizes) if piece.sent else 0
        if slot.recipe.source is not None and piece.part is not None and piece.change in _REASONS:
            yield _omission(call, slot.recipe.source, piece.part, _REASONS[piece.change], tokens)


def _omission(call: Call, index: int, part: int, reason: str, tokens: int) -> Omission:
    entry = call.history[index]
    tool = next((step.call.name for step in steps_at(call.history, index) if step.result_at[1] == part), "")
    what = _describe(entry.message.parts[part], entry.message.role, tool)
    return Omission(
        entry.ref(part), entry.number, what, reason, *(ceil(n * call.scale) for n in (entry.sizes[part], tokens))
    )


def _describe(part: Part, role: str, tool: str) -> str:
    match part:
        case ToolResult():
            return f"result of {tool}"
        case ToolCall():
            return f"call to {part.name}"
        case Text():
            return f"{'user' if role == 'tool' else role} text"
        case Thinking():
            return "thinking"
        case Media():
            return part.kind
    return "provider block"


def _repairs(call: Call, edited: Sequence[Slot]) -> Iterator[str]:
    for slot in edited:
        place = f"message {slot.entry.number}: " if slot.entry else ""
        yield from (place + repair for repair in slot.recipe.repairs)


def _edit(view: View, shared: int) -> str:
    stripped = any(piece.change == "stripped" for slot in view.slots[shared:] for piece in slot.recipe.pieces or ())
    return "thinking was stripped" if stripped else "the closing instruction changed"


def _head_change(old: Json, new: Json) -> tuple[str, bool] | None:
    """What changed ahead of the history, and whether the tools, which come first, are still cached."""
    if old is None:
        return "the system prompt or tools changed", False
    if old["model"] != new["model"]:
        return f"the model changed from {old['model']} to {new['model']}", False
    if old["tools"] != new["tools"]:
        was, now = dict(old["tools"]), dict(new["tools"])
        verbs = {name: "added" if name not in was else "changed" for name in now if was.get(name) != now[name]}
        verbs |= {name: "removed" for name in was if name not in now}
        changes = [f"tool {name} was {verb}" for name, verb in verbs.items()]
        return ", ".join(changes[:5]) or "the tools were reordered", False
    if old["system"] != new["system"]:
        pairs = enumerate(zip(old["system"] + "\0", new["system"] + "\0", strict=False))
        at = next((n for n, (a, b) in pairs if a != b), 0)
        was, now = (text[max(0, at - 24) : at + 24] for text in (old["system"], new["system"]))
        what = "a timestamp in the system prompt" if _TIME.search(was) and _TIME.search(now) else "the system prompt"
        return f"{what} changed: {was!r} became {now!r}", True
    return ("the output schema changed", False) if old["schema"] != new["schema"] else None
