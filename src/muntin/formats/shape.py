"""Reading data whose shape is not to be trusted. A null field counts as absent."""

import json
from collections.abc import Mapping
from typing import TypeVar

from muntin.core.data import Json, plain
from muntin.core.errors import InputError

T = TypeVar("T")

_KINDS: Mapping[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a decimal number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def describe(value: object) -> str:
    return _KINDS.get(type(value), type(value).__name__)


def at(place: str, key: str) -> str:
    """The place of a field. The body's own place is the empty string."""
    return f"{place}.{key}" if place else key


def expect(value: object, kind: type[T], place: str) -> T:
    if type(value) is not kind:
        raise InputError(f"{place} must be {_KINDS[kind]}, not {describe(value)}")
    return value


def required(holder: Json, key: str, kind: type[T], place: str) -> T:
    value = holder.get(key)
    if value is None:
        raise InputError(f"{at(place, key)} is missing")
    return value if type(value) is kind else expect(value, kind, at(place, key))


def optional(holder: Json, key: str, kind: type[T], place: str) -> T:
    """A field, or the empty value of its kind."""
    return kind() if holder.get(key) is None else required(holder, key, kind, place)


def objects(holder: Json, key: str, place: str) -> list[tuple[Json, str]]:
    """The objects of an optional list, each with its place."""
    found = [(item, f"{at(place, key)}[{n}]") for n, item in enumerate(optional(holder, key, list, place))]
    for item, item_place in found:
        expect(item, dict, item_place)
    return found


def one_of(holder: Json, key: str, meanings: Mapping[str, T], place: str) -> T:
    """What the word in a field means."""
    word = required(holder, key, str, place)
    if word not in meanings:
        raise InputError(f"{at(place, key)}: unknown {key} {word[:40]!r}; expected one of {', '.join(meanings)}")
    return meanings[word]


def peek(value: object, key: str) -> object:
    """A field of a caller's mapping or SDK object, read without copying or checking it."""
    return value.get(key) if type(value) is dict or isinstance(value, Mapping) else getattr(value, key, None)


def without(holder: Json, *keys: str) -> dict[str, Json]:
    return {key: value for key, value in holder.items() if key not in keys}


def from_text(text: str) -> Json:
    """The data that a text spells as JSON. None if it spells none that a request could carry."""
    try:
        value = plain(json.loads(text), "")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value
