"""LangChain's `SummarizationMiddleware`, with the fractions that its own examples use."""

from langchain.agents.middleware import SummarizationMiddleware

from ..messages import Messages
from ._langchain import replay_agent


def replay(run: Messages, budget: int) -> list[Messages | None]:
    return replay_agent(
        run, budget, lambda model: SummarizationMiddleware(model, trigger=("fraction", 0.8), keep=("fraction", 0.3))
    )
