"""Open-source mem0 on its embedded Qdrant, searching by MiniLM and BM25. With no LLM, a memory is a whole turn."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

from bm25s.stopwords import STOPWORDS_EN_PLUS
from fastembed import SparseTextEmbedding
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import GenericFakeChatModel
from mem0 import Memory

from ..data.questions import Sitting
from . import _minilm, _ranked

_CANDIDATES = 100  # More turns than any budget here holds.


class _MiniLM(Embeddings):
    def embed_query(self, text: str) -> list[float]:
        return list(_minilm.embed(text).tolist())

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]


@contextmanager
def memory(sittings: list[Sitting], budget: int) -> Iterator[Callable[[str], str]]:
    def ask(question: str) -> str:
        found = store.search(question, filters={"user_id": "u"}, top_k=_CANDIDATES)["results"]
        return _ranked.joined((item["memory"] for item in found), budget)

    with TemporaryDirectory() as folder, closing(_open(folder)) as store, closing(store.vector_store.client):
        for turn in _ranked.turns(sittings):
            store.add(turn, user_id="u", infer=False)
        yield ask


def _open(folder: str) -> Memory:
    qdrant = {"path": f"{folder}/qdrant", "embedding_model_dims": _minilm.DIMENSIONS}
    store = Memory.from_config(
        {
            "embedder": {"provider": "langchain", "config": {"model": _MiniLM()}},
            "llm": {"provider": "langchain", "config": {"model": GenericFakeChatModel(messages=iter([]))}},
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": f"{folder}/history.db",
        }
    )
    # The encoder that mem0 would make, but for the download of its stop words. If that fails, mem0 drops BM25.
    store.vector_store._bm25_encoder = SparseTextEmbedding(
        "Qdrant/bm25", cache_dir=folder, specific_model_path=folder, stopwords=set(STOPWORDS_EN_PLUS)
    )
    return store
