"""Replay runs in Anthropic's form, where each step's thinking is signed against the request that was really sent."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from ..messages import Message, Messages, calls_of
from . import replay, wire

Body = dict[str, Any]
_MODEL = "claude-opus-5-5"
_MOST_CACHE_MARKS = 4


def faults(run: Messages, fit: Callable[[Body], Body], budget: int) -> Counter[str]:
    counts = Counter[str]()
    history: Messages = []
    signed: list[str] = []
    for n, message in enumerate(run[1:], 1):
        if message["role"] == "assistant":
            sent = fit(
                {"model": _MODEL, "max_tokens": 1024, "system": run[0]["content"], "messages": deepcopy(history)}
            )
            before, signed = signed, _signatures(sent)
            needlessly_stripped = before and signed[: len(before)] == before and before[-1] not in json.dumps(sent)
            whole = [{"content": sent["system"]}, *sent["messages"]]
            counts.update(
                calls=1,
                over_budget=wire.size(whole) > budget,
                invalid=bool(needlessly_stripped) or not _is_valid(sent),
                task_lost=not replay.holds_task(wire.visible(whole), run[:n]),
            )
            history.append(_reply(message, signed[-1]))
        elif message["role"] == "tool":
            if history[-1]["role"] == "assistant":
                history.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            history[-1]["content"].append(result)
        else:
            history.append(message)
    return counts


def _reply(recorded: Message, signature: str) -> Message:
    content = [{"type": "thinking", "thinking": "Next step.", "signature": signature}, *_blocks(recorded["content"])]
    for call in calls_of(recorded):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": "assistant", "content": content}


def _is_valid(body: Body) -> bool:
    messages = body["messages"]
    waiting: list[str] = []
    for message, signature in zip(messages, _signatures(body), strict=False):
        blocks = _blocks(message["content"])
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if (
            not blocks
            or any(block["type"] == "text" and not block["text"].strip() for block in blocks)
            or sorted(results) != sorted(waiting)
            or any(block["type"] != "tool_result" for block in blocks[: len(results)])
            or any(block["type"] == "thinking" and block["signature"] != signature for block in blocks)
        ):
            return False
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
    marks = json.dumps(body).count('"cache_control": {')
    return messages[0]["role"] == "user" and messages[-1]["role"] != "assistant" and marks <= _MOST_CACHE_MARKS


def _signatures(body: Body) -> list[str]:
    """For each place in a request, the signature of thinking that was produced there."""
    digest, signatures = hashlib.sha256(), []
    for part in [[_blocks(body["system"]), body.get("tools") or []], *body["messages"]]:
        digest.update(json.dumps(_as_compared(part), sort_keys=True).encode())
        signatures.append(digest.hexdigest())
    return signatures


def _as_compared(value: Any) -> Any:
    """Without thinking or cache marks, and with text as blocks."""
    if isinstance(value, list):
        return [_as_compared(item) for item in value if not (isinstance(item, dict) and item.get("type") == "thinking")]
    if isinstance(value, dict):
        return {
            key: item if key == "input" else _as_compared(_blocks(item) if key == "content" else item)
            for key, item in value.items()
            if key != "cache_control"
        }
    return value


def _blocks(content: str | list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []
