"""A long run for other benchmarks: examples/long_run.json, repeated with its tool results made distinct."""

import json
from pathlib import Path
from typing import Any

REPEATS, BUDGET = 12, 32_000
EXAMPLE = json.loads((Path(__file__).parent.parent / "examples" / "long_run.json").read_bytes())


def long_run() -> list[dict[str, Any]]:
    system, *history = EXAMPLE["messages"]
    repeated = [system]
    for n in range(REPEATS):
        repeated += [{**m, "content": f"run {n}\n{m['content']}"} if m["role"] == "tool" else m for m in history]
    return repeated
