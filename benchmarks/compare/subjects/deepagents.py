"""The summarisation middleware of deepagents, with its defaults, in LangChain's agent."""

from functools import partial
from tempfile import TemporaryDirectory

from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import create_summarization_middleware

from ..messages import Messages
from ._langchain import replay_agent


def replay(run: Messages, budget: int) -> list[Messages | None]:
    with TemporaryDirectory() as folder:
        backend = FilesystemBackend(root_dir=folder, virtual_mode=True)
        return replay_agent(run, budget, partial(create_summarization_middleware, backend=backend))
