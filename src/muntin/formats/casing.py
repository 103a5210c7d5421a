"""Field names that may be in camelCase or in snake_case, as protobuf's JSON allows."""

import re
from functools import lru_cache

from muntin.core.data import Json
from muntin.formats.content import PAYLOAD_FIELDS
from muntin.formats.shape import optional


@lru_cache(maxsize=256)
def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def camel(key: object) -> str:
    name = str(key)
    return re.sub(r"_([a-z])", lambda start: start[1].upper(), name) if "_" in name else name


def field_name(holder: Json, name: str) -> str:
    """A field's name in the case style that `holder` uses for it."""
    return _snake(name) if holder.get(_snake(name)) is not None else name


def setting(holder: Json, name: str, place: str) -> Json:
    """An optional object, whichever way its name is spelled."""
    return optional(holder, field_name(holder, name), dict, place)


def camel_case(value: Json) -> Json:
    """A value with its own field names in one style, and without null fields."""
    if isinstance(value, list):
        return [camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = ((key, item) for key, item in value.items() if item is not None)
    return {camel(key): item if key in PAYLOAD_FIELDS else camel_case(item) for key, item in given}
