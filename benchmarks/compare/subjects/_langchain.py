"""LangChain's messages, and its agent loop on a recorded run."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from ..messages import Message, Messages, tool_call
from ..scoring import wire
from ._script import NO_ARGUMENTS, Script

_ROLES = {"human": "user", "ai": "assistant"}


def to_langchain(messages: Messages) -> list[BaseMessage]:
    return convert_to_messages([{**message, "content": message["content"] or ""} for message in messages])


def from_langchain(messages: Sequence[BaseMessage]) -> Messages:
    return [_plain(message) for message in messages]


def _plain(message: BaseMessage) -> Message:
    plain: Message = {"role": _ROLES.get(message.type, message.type), "content": message.content}
    if isinstance(message, ToolMessage):
        plain["tool_call_id"] = message.tool_call_id
    elif message.name:
        plain["name"] = message.name
    if isinstance(message, AIMessage) and message.tool_calls:
        plain["tool_calls"] = [tool_call(str(call["id"]), call["name"], call["args"]) for call in message.tool_calls]
    return plain


class _Model(BaseChatModel):
    """It reports its usage as a provider does, since the middleware corrects its estimates by that."""

    respond: Callable[[Messages], Message]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        request = from_langchain(messages)
        reply = self.respond(request)
        read, written = wire.size(request), wire.size([reply])
        reported = {
            "usage_metadata": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            "response_metadata": {"model_provider": self._get_ls_params()["ls_provider"]},
        }
        return ChatResult(generations=[ChatGeneration(message=to_langchain([reply])[0].model_copy(update=reported))])


def replay_agent(
    run: Messages, budget: int, summarising: Callable[[BaseChatModel], AgentMiddleware[Any, Any]]
) -> list[Messages | None]:
    """Run `create_agent` with the middleware that `summarising` makes from a model whose window is the budget."""
    script = Script(run)

    @wrap_model_call
    def go_on_after_failure(request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(request)
        except ContextOverflowError:
            return to_langchain([script.reply(None)])[0]

    @wrap_tool_call
    def recorded_result(request: Any, handler: object) -> ToolMessage:
        call = request.tool_call
        return ToolMessage(script.results[call["id"]], tool_call_id=call["id"], name=call["name"])

    def model(respond: Callable[[Messages], Message]) -> _Model:
        return _Model(respond=respond, profile={"max_input_tokens": budget})

    summariser = model(lambda request: {"role": "assistant", "content": script.summary()})
    agent = create_agent(
        model(script.reply),
        [StructuredTool(name=name, description=name, args_schema=NO_ARGUMENTS) for name in script.tools],
        system_prompt=script.system,
        middleware=[go_on_after_failure, summarising(summariser), recorded_result],
        checkpointer=InMemorySaver(),
    )
    for ask in script.asks:
        agent.invoke(
            {"messages": [{"role": "user", "content": ask}]},
            {"recursion_limit": 10 * len(run), "configurable": {"thread_id": "run"}},
            durability="exit",
        )
    return script.sent
