"""Time a fit with twenty loaders of 100 ms against a fit with one: `uv run python benchmarks/loaders.py`.

Each time is the median of nine fits, taken in turn so that a busy machine slows both alike. The exit status is 1 if
a ratio is over 1.3.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from statistics import median

from muntin import Block, Engine, Turn

LOADERS = 20
SECONDS = 0.1
RUNS = 9
LIMIT = 1.3
REQUEST = [{"role": "user", "content": "Where is my order?"}]


def blocking(turn: Turn) -> str:
    time.sleep(SECONDS)
    return "The order left the depot on Monday."


async def awaiting(turn: Turn) -> str:
    await asyncio.sleep(SECONDS)
    return "The order left the depot on Monday."


def seconds(fit: Callable[[list[Block]], object], blocks: list[Block]) -> float:
    start = time.perf_counter()
    fit(blocks)
    return time.perf_counter() - start


def main() -> int:
    worst = 0.0
    with Engine() as engine, asyncio.Runner() as runner:
        fits = {
            "fit": lambda blocks: engine.fit(REQUEST, budget=4_000, blocks=blocks),
            "afit": lambda blocks: runner.run(engine.afit(REQUEST, budget=4_000, blocks=blocks)),
        }
        print(f"{'call':6}{'loaders':9}{'one':>9}{'twenty':>10}{'ratio':>7}")
        for call, fit in fits.items():
            for kind, loaders in {"sync": [blocking], "async": [awaiting], "mixed": [blocking, awaiting]}.items():
                blocks = [Block(f"block-{n}", loaders[n % len(loaders)]) for n in range(LOADERS)]
                pairs = [(seconds(fit, blocks[:1]), seconds(fit, blocks)) for _ in range(RUNS)]
                one, twenty = map(median, zip(*pairs, strict=True))
                worst = max(worst, twenty / one)
                print(f"{call:6}{kind:9}{one * 1e3:6.0f} ms{twenty * 1e3:7.0f} ms{twenty / one:7.2f}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
