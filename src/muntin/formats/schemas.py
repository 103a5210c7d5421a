"""Output schemas, cut down to the keywords that each provider takes."""

from collections.abc import Callable
from typing import TypeAlias

from muntin.core.data import Json, dumps
from muntin.formats.casing import camel

Takes: TypeAlias = Callable[[str, Json], bool]  # Whether a provider takes a keyword with this value.

NAME = "reply"

_BY_NAME = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE = ("items", "additionalProperties")
_EVERYWHERE = frozenset({"type", "description", "title", "enum", "anyOf", "required", "$ref", *_BY_NAME, *_SINGLE})
_BOUNDS = ("minimum", "maximum", "minItems", "maxItems")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def openai_takes(keyword: str, value: Json) -> bool:
    if keyword == "pattern":
        return "(?" not in str(value).replace("(?:", "")  # It refuses look-arounds.
    if keyword == "format":
        return value in _FORMATS
    return keyword in (*_BOUNDS, "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


def claude_takes(keyword: str, value: Json) -> bool:
    return keyword == "allOf" or value in {"format": (*_FORMATS, "uri"), "minItems": (0, 1)}.get(keyword, ())


def gemini_takes(keyword: str, value: Json) -> bool:
    return keyword in (*_BOUNDS, "format", "prefixItems", "propertyOrdering", "$id", "$anchor")


def restricted(schema: Json, takes: Takes) -> Json:
    """A new schema. What the provider would refuse moves into the description, where the model still reads it."""
    if not isinstance(schema, dict):
        return schema
    node = _map_children(schema, lambda child: restricted(child, takes))
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if (leading := node.get("prefixItems")) and not takes("prefixItems", leading):
        options = list({dumps(option): option for option in leading}.values())
        node.setdefault("items", options[0] if len(options) == 1 else {"anyOf": options})
    kept = {key: value for key, value in node.items() if key in _EVERYWHERE or takes(key, value)}
    if refused := {key: value for key, value in node.items() if key not in kept and not str(key).startswith("$")}:
        kept["description"] = f"{kept.get('description', '')} {dumps(refused)}".lstrip()
    return kept


def is_strict(schema: Json) -> bool:
    """Whether every object has all of its fields and no others. A caller's own part of a schema may not."""
    if not isinstance(schema, dict):
        return True
    if "properties" in schema or schema.get("type") == "object":
        optional = [name for name in schema.get("properties") or () if name not in (schema.get("required") or ())]
        if optional or schema.get("additionalProperties") is not False:
            return False
    children: list[Json] = []
    _map_children(schema, children.append)
    return all(map(is_strict, children))


def from_openapi(schema: Json) -> Json:
    """Gemini's older dialect as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    node = _map_children({camel(key): value for key, value in schema.items()}, from_openapi)
    if isinstance(node.get("type"), str):
        node["type"] = node["type"].lower()
    node.pop("propertyOrdering", None)  # It would not name the fields that are added.
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", False) else node


def _map_children(schema: dict[str, Json], change: Callable[[Json], Json]) -> dict[str, Json]:
    node = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            node[key] = {name: change(child) for name, child in value.items()}
        elif key in _LISTED and isinstance(value, list):
            node[key] = [change(child) for child in value]
        elif key in _SINGLE:
            node[key] = change(value)
    return node
