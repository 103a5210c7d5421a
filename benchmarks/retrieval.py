"""How ingestion and queries scale, by words alone: `uv run python benchmarks/retrieval.py`.

The text is generated, with words of Zipf's frequencies, and the store is a file. Each kind of work has a new process.
Times are CPU time. Memory is how far the work raises that process's peak, once a small store has warmed it up.
"""

import random
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from muntin import Engine, Policy

FEW, MANY = 1_000, 10_000  # Documents, and a user's turns.
FACTS_EACH, SITTING = 10, 20
QUERIES, ADDITIONS = 50, 15
POLICY = Policy(embedder="none", llm=None)

chance = random.Random(0)
WORDS = ["".join(chance.choices("bcdfgklmnprstvz" + "aeiou" * 2, k=chance.randint(4, 10))) for _ in range(30_000)]
FREQUENCIES = list(accumulate(1 / (rank + 20) for rank in range(len(WORDS))))

Figures = Iterator[tuple[str, float]]


def sentence(words: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=FREQUENCIES, k=words)).capitalize() + "."


def document() -> str:
    return "\n\n".join([f"# {sentence(3)[:-1]}", *(sentence(14) for _ in range(FACTS_EACH))])


def milliseconds(call: Callable[[], object], times: int = 1, before: Callable[[int], object] = int) -> float:
    taken = []
    for n in range(times):
        before(n)
        start = time.process_time()
        call()
        taken.append(time.process_time() - start)
    return 1000 * median(taken)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def add_one_by_one(engine: Engine, files: Path) -> Figures:
    documents = engine.tenant("singly").documents
    yield "ms", milliseconds(lambda: all(documents.add_text(f.read_text(), source=f.name) for f in files.iterdir()))


def add_a_folder(engine: Engine, files: Path) -> Figures:
    yield "ms", milliseconds(lambda: engine.documents.add(files))
    yield "ms again, unchanged", milliseconds(lambda: engine.documents.add(files))


def query_documents(engine: Engine, files: Path) -> Figures:
    def query() -> None:
        engine.documents.context(sentence(6))

    def put(n: int) -> None:
        engine.documents.add_text(document(), source=f"more/{n}.md")

    yield "ms at first", milliseconds(query)
    yield "ms later", milliseconds(query, QUERIES)
    yield "ms after adding one", milliseconds(query, ADDITIONS, put)
    yield "ms after replacing one", milliseconds(query, ADDITIONS, put)


def observe_turns(engine: Engine, files: Path) -> Figures:
    def observe() -> None:
        for day in range(len(list(files.iterdir())) // SITTING):
            turns = [{"role": ("user", "assistant")[n % 2], "content": sentence(18)} for n in range(SITTING)]
            engine.memory.observe(turns, user="ada", at=datetime(2020, 1, 1, tzinfo=UTC) + timedelta(day))
        engine.memory.flush()

    yield "ms", milliseconds(observe)


def query_turns(engine: Engine, files: Path) -> Figures:
    def query() -> None:
        engine.memory.context(sentence(6), user="ada")

    def say(_: int) -> None:
        engine.memory.observe({"role": "user", "content": sentence(18)}, user="ada")

    yield "ms at first", milliseconds(query)
    yield "ms later", milliseconds(query, QUERIES)
    yield "ms after one more", milliseconds(query, ADDITIONS, say)


def measured(work: Callable[[Engine, Path], Figures], folder: Path) -> dict[str, float]:
    with Engine(policy=POLICY) as small:
        small.documents.add_text(text := document(), source="warm.md")
        small.documents.context(text)
        small.memory.observe({"role": "user", "content": text}, user="ada")
        small.memory.flush()
        small.memory.context(text, user="ada")
    with Engine(folder / "store.db", policy=POLICY) as engine:
        before = peak_megabytes()
        return {**dict(work(engine, folder / "files")), "MB": peak_megabytes() - before}


def main(root: Path) -> None:
    folders = [root / str(size) for size in (FEW, MANY)]
    for size, folder in zip((FEW, MANY), folders, strict=True):
        (folder / "files").mkdir(parents=True)
        for n in range(size):
            (folder / "files" / f"{n}.md").write_text(document())
    print(f"{f'Documents of {FACTS_EACH} facts, or turns':42}{FEW:10,}{MANY:10,}{'Ratio':>8}")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for work in (add_one_by_one, add_a_folder, query_documents, observe_turns, query_turns):
            few, many = (processes.submit(measured, work, folder).result() for folder in folders)
            for figure in few:
                name = f"{work.__name__.replace('_', ' ')}: {figure}"
                ratio = f"{many[figure] / few[figure]:.1f}" if few[figure] else "-"
                print(f"{name:42}{few[figure]:10,.1f}{many[figure]:10,.1f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
