"""Time one more fit on a long run against that request's JSON round trip: `uv run python benchmarks/warm_call.py`.

The run is examples/long_run.json, repeated with its tool results made distinct. Times are CPU times.
"""

import json
import tempfile
from pathlib import Path
from statistics import fmean, median
from time import process_time
from typing import Any

from muntin import Engine

REPEATS, BUDGET, MEASURED = 12, 32_000, 100
EXAMPLE = json.loads((Path(__file__).parent.parent / "examples" / "long_run.json").read_bytes())


def long_run() -> list[dict[str, Any]]:
    system, *history = EXAMPLE["messages"]
    repeated = [system]
    for n in range(REPEATS):
        repeated += [{**m, "content": f"run {n}\n{m['content']}"} if m["role"] == "tool" else m for m in history]
    return repeated


def main() -> None:
    messages, fits, trips = long_run(), [], []
    with tempfile.TemporaryDirectory() as folder, Engine(Path(folder) / "muntin.db") as engine:
        for end in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            started = process_time()
            request = json.loads(json.dumps({**EXAMPLE, "messages": messages[:end]}))
            parsed = process_time()
            report = engine.fit(request, budget=BUDGET).report
            fits.append(process_time() - parsed)
            trips.append(parsed - started)
    fits, trip = fits[-MEASURED:], median(trips[-MEASURED:])
    print(f"{len(messages):,} messages, {report.original_tokens:,} tokens; the last {MEASURED} calls")
    print(f"median {median(fits) / trip:.2f}x the JSON round trip; mean, with compactions, {fmean(fits) / trip:.2f}x")


if __name__ == "__main__":
    main()
