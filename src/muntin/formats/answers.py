"""What a provider's answers say about a request: what it was billed, or why it was refused."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from muntin.core.data import Json

# Quotes are escaped within a string, so nothing that a model writes can match the first two.
TELLING_EVENT = re.compile(rb'"usage": ?\{|"code": ?"context_length_exceeded"')
LAST_EVENT = re.compile(
    rb'^data: ?\[DONE\]|"type": ?"(?:message_stop|response\.(?:completed|incomplete|failed))"', re.M
)

_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|exceeds the context window|prompt is too long"
    r"|exceed context limit|exceed_context_size_error|exceeds the available context size"
)
_THINKING = re.compile(
    r"bound to a different conversation|invalid `(?:signature|data)` in `(?:redacted_)?thinking`"
    r"|thinking` blocks .{0,60}cannot be modified"
)
_SIZES = tuple(
    re.compile(pattern.replace("#", r"\d{1,9}"))
    for pattern in (
        r"prompt is too long: (?P<sent>#) tokens > (?P<window>#)",
        r"context limit: (?P<sent>#) \+ (?P<reply>#) > (?P<window>#)",
        r"length is (?P<window>#) tokens.{0,80}\((?P<sent>#) in the messages, (?P<reply>#) in the completion",
        r"(?:length is|limit of) (?P<window>#) tokens.{0,60}(?:resulted in|request has) (?P<sent>#)",
        r"n_prompt_tokens': (?P<sent>#), 'n_ctx': (?P<window>#)",
    )
)


class Overflow(NamedTuple):
    """A request was too long. The sizes are in the provider's tokens, and 0 unless it named them."""

    sent: int = 0
    allowed: int = 0


class RejectedThinking(NamedTuple):
    """A request held reasoning that the provider does not take for its own."""


Refusal = Overflow | RejectedThinking


def read_refusal(answer: bytes) -> Refusal | None:
    """The cause of an error, if another fit could remove it."""
    data = parsed(answer)
    words = str(data.get("response", data).get("error") or data.get("message") or "").lower()
    if _THINKING.search(words):
        return RejectedThinking()
    if not _OVERFLOW.search(words):
        return None
    found = next(filter(None, (pattern.search(words) for pattern in _SIZES)), None)
    if found is None:
        return Overflow()
    return Overflow(int(found["sent"]), int(found["window"]) - int(found.groupdict().get("reply", 0)))


def read_usage(parts: Iterable[bytes]) -> Json:
    """The usage in a whole answer, or in the data of a stream's events, of which a later one may hold only changes."""
    usage: dict[str, Json] = {}
    for data in map(parsed, parts):
        holder = data.get("response") or data.get("message") or data
        if isinstance(holder, dict) and isinstance(found := holder.get("usage"), dict):
            usage |= {name: value for name, value in found.items() if value or name not in usage}
    return usage


def error_event(format: str, message: str) -> bytes:
    """The event with which a stream reports that it failed. Each SDK raises on it."""
    error = {"type": "api_error", "message": message}
    if format == "openai-chat":
        return f"data: {json.dumps({'error': error})}\n\n".encode()
    details = {"code": "server_error", "message": message, "param": None} if format == "openai-responses" else {}
    return f"event: error\ndata: {json.dumps({'type': 'error', 'error': error, **details})}\n\n".encode()


def parsed(text: bytes) -> dict[str, Json]:
    """An answer or an event, or nothing if it is neither."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) and isinstance(data.get("response", {}), dict) else {}
