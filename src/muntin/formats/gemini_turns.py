"""Gemini's turns and their parts, in either case style."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from muntin.core.data import Json, dumps
from muntin.core.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from muntin.formats import media
from muntin.formats.content import PAYLOAD_FIELDS, opaque, other_fields, text_and_attachments
from muntin.formats.shape import at, objects, optional, required, without

_PART_FIELDS = ("text", "inlineData", "fileData", "functionCall", "functionResponse")
_TEXT_FIELDS = ("output", "result", "content", "response", "text", "error")
_AFTER_OUTPUT = "after_tool_output"


@lru_cache(maxsize=256)
def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def field_name(holder: Json, name: str) -> str:
    """A field's name in the case style that `holder` uses for it."""
    return _snake(name) if holder.get(_snake(name)) is not None else name


def camel_case(value: Json) -> Json:
    """A value with its own field names in one style, and without null fields."""
    if isinstance(value, list):
        return [camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub(r"_([a-z])", lambda start: start[1].upper(), key): item if key in PAYLOAD_FIELDS else camel_case(item)
        for key, item in value.items()
        if item is not None
    }


def setting(holder: Json, name: str, place: str) -> Json:
    return optional(holder, field_name(holder, name), dict, place)


def as_turn(item: Json) -> Json:
    """The SDK also takes a string or a lone part in place of a turn."""
    if isinstance(item, str):
        return {"role": "user", "parts": [{"text": item}]}
    if (
        not isinstance(item, dict)
        or "parts" in item
        or not any(field_name(item, name) in item for name in _PART_FIELDS)
    ):
        return item
    return {"role": "model" if item.get(field_name(item, "functionCall")) else "user", "parts": [item]}


def read_part(part: Json, place: str) -> Part:
    # Calls pair by name and order. Ids cannot serve, since responses often leave out the id that their call had.
    if call := setting(part, "functionCall", place):
        name = required(call, "name", str, at(place, "functionCall"))
        return ToolCall(name, name, dumps(call.get("args") or {}), part)
    if response := setting(part, "functionResponse", place):
        return _read_response(response, at(place, "functionResponse"), part)
    if data := setting(part, "inlineData", place) or setting(part, "fileData", place):
        return media.attachment(optional(data, field_name(data, "mimeType"), str, place), data.get("data"), part)
    if part.get("text") is None:
        return replace(opaque(camel_case(part)), wire=part)
    text = required(part, "text", str, place)
    return Thinking(text, wire=part) if part.get("thought") else Text(text, part)


def _read_response(response: Json, place: str, wire: Json) -> ToolResult:
    name, value = required(response, "name", str, place), optional(response, "response", dict, place)
    key = text_field(value)
    _, attachments = text_and_attachments(read_part(*found) for found in objects(response, "parts", place))
    return ToolResult(
        name,
        value[key] if key else dumps(value),
        attachments,
        name,
        failed=bool(value.get("error")),
        pending=bool(response.get(field_name(response, "willContinue"))),
        wire=wire,
    )


def text_field(value: Json) -> str | None:
    """The one field of a response that only wraps a string."""
    return next((key for key in _TEXT_FIELDS if len(value) == 1 and isinstance(value.get(key), str)), None)


def write_history(messages: Sequence[Message]) -> list[Json]:
    """One reply's responses share a turn, which holds no text; and calls directly follow a turn of the user's."""
    turns: list[Json] = []
    last = ""  # The role of the last turn.
    for message in messages:
        own = message.wire is None
        if own and message.role == "user" and last == "tool" and all(isinstance(p, Text) for p in message.parts):
            turns[-1] = _with_note(turns[-1], message.text)
            continue
        rewritten = own or message.edited or (message.role == "tool" and len(message.results) < len(message.parts))
        for item in spell_message(message) if rewritten else (message.wire,):
            role = "user" if rewritten and message.role == "tool" and not _responses(item) else message.role
            turns.append(item)
            if role == last == "tool":
                _merge_last(turns)
            while role == last == "assistant" and _splits_calls(turns):
                _merge_last(turns)
            last = role
            if role == "tool" and len(turns) > 1:
                fill = rewritten and any(result.wire is None for result in message.results)
                turns[-1] = _with_ids(turns[-1], turns[-2], fill=fill)
    return turns


def spell_message(message: Message) -> list[Json]:
    role = "model" if message.role == "assistant" else "user"
    wire = as_turn(message.wire)
    if not message.results:
        parts = [_spell_part(part) for part in message.parts]
        return [{**other_fields(wire, role), "parts": parts}] if parts else []
    parts = [_spell_part(part) for part in message.parts if not isinstance(part, Text)]
    turn = {**(wire or {"role": role}), "parts": parts}
    texts = [part for part in message.parts if isinstance(part, Text)]
    if notes := [text.text for text in texts if text.wire is None]:
        turn = _with_note(turn, "\n".join(notes))
    spoken = [_spell_part(text) for text in texts if text.wire is not None]
    return [turn, {"role": role, "parts": spoken}] if spoken else [turn]


def _spell_part(part: Part) -> Json:
    if isinstance(part, Text):
        return {**(part.wire or {}), "text": part.text}
    if not isinstance(part, ToolResult) or not (part.edited or part.wire is None):
        return part.wire
    if part.wire is None:
        value = {"error" if part.failed else "output": part.text}
        return {"functionResponse": {"name": part.name or part.call_id, "response": value}}
    key = field_name(part.wire, "functionResponse")
    response = {**without(part.wire[key], "parts"), "response": _spell_value(part, part.wire[key].get("response"))}
    if part.attachments:
        response["parts"] = [attachment.wire for attachment in part.attachments]
    return {**part.wire, key: response}


def _spell_value(result: ToolResult, old: Json) -> Json:
    """An edited response stays an object where it can, as JSON inside a string would be escaped twice."""
    if key := text_field(old or {}):
        return {key: result.text}
    try:
        value = json.loads(result.text)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"error" if result.failed else "output": result.text}


def _responses(item: Json) -> list[int]:
    return [
        n for n, part in enumerate(as_turn(item).get("parts") or ()) if part.get(field_name(part, "functionResponse"))
    ]


def _with_note(item: Json, text: str) -> Json:
    """A turn of responses, with text added inside the last of them."""
    turn, last = as_turn(item), _responses(item)[-1]
    parts = list(turn["parts"])
    key = field_name(parts[last], "functionResponse")
    value = parts[last][key].get("response") or {}
    note = f"{value[_AFTER_OUTPUT]}\n{text}" if _AFTER_OUTPUT in value else text
    parts[last] = {**parts[last], key: {**parts[last][key], "response": {**value, _AFTER_OUTPUT: note}}}
    return {**turn, "parts": parts}


def _splits_calls(turns: list[Json]) -> bool:
    """Whether the last two turns are one reply with calls, as a stream leaves it."""
    pair = [as_turn(turn) for turn in turns[-2:]]
    parts = (part for turn in pair for part in turn.get("parts") or ())
    is_reply = [turn.get("role") for turn in pair] == ["model", "model"]
    return is_reply and any(setting(part, "functionCall", "") for part in parts)


def _merge_last(turns: list[Json]) -> None:
    earlier, later = map(as_turn, turns[-2:])
    turns[-2:] = [{**earlier, "parts": [*(earlier.get("parts") or ()), *(later.get("parts") or ())]}]


def _with_ids(item: Json, reply: Json, *, fill: bool) -> Json:
    """Responses whose ids agree with their pairing by name. `fill` gives an id to those without, such as our own."""
    parts = list(as_turn(item)["parts"])
    keys = {n: field_name(parts[n], "functionResponse") for n in _responses(item)}
    calls = [setting(part, "functionCall", "") for part in as_turn(reply).get("parts") or ()]
    unmatched = []
    for n, key in keys.items():
        response = parts[n][key]
        named = [call for call in calls if call.get("name") == response["name"]]
        if same := [call for call in named if call.get("id") == response.get("id")]:
            calls.remove(same[0])
        elif named and (fill or response.get("id")):
            unmatched.append(n)
    for n in unmatched:
        response = parts[n][keys[n]]
        if call := next((call for call in calls if call.get("name") == response["name"]), None):
            calls.remove(call)
            identity = {"id": call["id"]} if call.get("id") else {}
            parts[n] = {**parts[n], keys[n]: without(response, "id") | identity}
    return {**as_turn(item), "parts": parts} if unmatched else item
