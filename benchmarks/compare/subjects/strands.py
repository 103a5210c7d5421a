"""A Strands agent with `context_manager="auto"`, on a model whose window is the budget."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn

from strands import Agent
from strands.models import Model
from strands.tools.tools import PythonAgentTool

from ..messages import Message, Messages, calls_of, tool_call
from ..scoring import wire
from ._script import NO_ARGUMENTS, Script


def replay(run: Messages, budget: int) -> list[Messages | None]:
    script = Script(run)

    def recorded_result(use: Any, /, *args: Any, **state: Any) -> Any:
        text = script.results[use["toolUseId"]]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}

    agent = Agent(
        model=_Model(script, budget),
        tools=[
            PythonAgentTool(
                name, {"name": name, "description": name, "inputSchema": {"json": NO_ARGUMENTS}}, recorded_result
            )
            for name in script.tools
        ],
        system_prompt=script.system,
        callback_handler=None,
        context_manager="auto",
    )
    for ask in script.asks:
        agent(ask)
    return script.sent


class _Model(Model):
    def __init__(self, script: Script, window: int) -> None:
        self._script, self._window = script, window

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted", "context_window_limit": self._window}

    def update_config(self, **config: Any) -> NoReturn:
        raise NotImplementedError

    def structured_output(self, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError

    async def stream(
        self, messages: Any, tool_specs: Any = None, system_prompt: str | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        request = [{"role": "system", "content": system_prompt}] if system_prompt else []
        request += [plain for message in messages for plain in _plain(message)]
        # Strands asks the agent's own model for a summary, with an instruction that no user gave.
        last = messages[-1]["content"][-1].get("text", "")
        if "summar" in last.lower() and last not in self._script.asks:
            reply = {"role": "assistant", "content": self._script.summary()}
        else:
            reply = self._script.reply(request)
        for event in _events(reply, wire.size(request)):
            yield event


def _plain(message: dict[str, Any]) -> Iterator[Message]:
    blocks = message["content"]
    for result in (block["toolResult"] for block in blocks if "toolResult" in block):
        text = "".join(part["text"] if "text" in part else json.dumps(part["json"]) for part in result["content"])
        yield {"role": "tool", "tool_call_id": result["toolUseId"], "content": text}
    text = "".join(block.get("text", "") for block in blocks)
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    if text or uses:
        calls = [tool_call(use["toolUseId"], use["name"], use["input"]) for use in uses]
        yield {"role": message["role"], "content": text, "tool_calls": calls}


def _events(reply: Message, read: int) -> Iterator[dict[str, Any]]:
    yield {"messageStart": {"role": "assistant"}}
    if reply["content"]:
        yield {"contentBlockDelta": {"delta": {"text": reply["content"]}}}
        yield {"contentBlockStop": {}}
    for call in calls_of(reply):
        yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call["id"], "name": call["function"]["name"]}}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": call["function"]["arguments"]}}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if calls_of(reply) else "end_turn"}}
    written = wire.size([reply])
    usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}
