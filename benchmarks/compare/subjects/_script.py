"""A recorded run as the model and the tools of an agent's own loop."""

from itertools import count

from ..messages import Message, Messages, calls_of

NO_ARGUMENTS = {"type": "object", "properties": {}}


class Script:
    def __init__(self, run: Messages) -> None:
        self.system: str | None = run[0]["content"] if run[0]["role"] == "system" else None
        self.asks: list[str] = [message["content"] for message in run if message["role"] == "user"]
        self.tools = sorted({call["function"]["name"] for message in run for call in calls_of(message)})
        self.results = {message["tool_call_id"]: message["content"] for message in run if message["role"] == "tool"}
        self.sent: list[Messages | None] = []
        self._replies = (message for message in run if message["role"] == "assistant")
        self._summaries = count()

    def reply(self, request: Messages | None) -> Message:
        """Note what the agent sent, or that it failed to, and give the recorded reply."""
        self.sent.append(request)
        return next(self._replies)

    def summary(self) -> str:
        """About 240 tokens that hold nothing of the run, and differ each time as real summaries do."""
        return f"Summary {next(self._summaries)}: " + "earlier work happened here. " * 47
