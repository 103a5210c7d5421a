"""Savings that lose no information."""

import re

from muntin.reducers.syntax import is_json, minify

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[()][0-9A-B]|[78=>M])")


def lossless(text: str) -> str:
    """The text without terminal escapes, and without spare whitespace if it is JSON or JSON Lines."""
    text = strip_escapes(text)
    body = text.removeprefix("\ufeff").strip(" \t\r\n")
    if not (body.startswith(("{", "[")) and body.endswith(("}", "]"))):
        return text
    if is_json(body):
        return minify(body)
    if all(is_json(line) for line in body.split("\n") if line.strip()):
        return minify(text.removeprefix("\ufeff"), lines=True)
    return text


def strip_escapes(text: str) -> str:
    """Every line keeps its number."""
    return _ESCAPE.sub("", text) if "\x1b" in text else text
