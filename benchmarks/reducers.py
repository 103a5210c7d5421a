"""Time every reducer on generated inputs of 1 MB and 10 MB: `uv run python benchmarks/reducers.py [NAME...]`.

A ratio near 10 is linear. Times are CPU time, and the best of two runs.
"""

import json
import random
import sys
import time
from collections.abc import Callable
from itertools import count

from muntin.core.policy import ToolPolicy
from muntin.reducers import Focus, reduce
from muntin.tokens.counters import counter

CAP = 3_000
FOCUS = Focus("Why did the payment for order 48213 time out in the billing worker?", "I will look at the retries.")
WORDS = "billing worker order payment cache region queue retry socket ledger invoice batch index shard token".split()  # noqa: SIM905

Piece = Callable[[random.Random, int], str]


def phrase(rng: random.Random, length: int) -> str:
    return " ".join(rng.choices(WORDS, k=length))


def log_line(rng: random.Random, n: int) -> str:
    stamp = f"2026-03-01T{n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}.{rng.randrange(1000):03}Z"
    if rng.random() < 0.002:
        return f"{stamp} ERROR {rng.choice(WORDS)} timed out after {rng.randrange(9000)}ms order={n}\n"
    route = f"/api/{rng.choice(WORDS)}/{rng.randrange(10**5)}"
    return (
        f"{stamp} INFO {rng.choice(WORDS)} GET {route} 200 {rng.randrange(90)}ms request={rng.getrandbits(64):016x}\n"
    )


def record(rng: random.Random, n: int) -> str:
    customer = {"name": phrase(rng, 2), "email": f"user{n}@example.com"}
    status = "refunded" if rng.random() < 0.001 else "paid"
    total = round(rng.uniform(5, 500), 2)
    return json.dumps({"id": n, "status": status, "total": total, "customer": customer, "note": phrase(rng, 6)})


def function(rng: random.Random, n: int) -> str:
    a, b = rng.sample(WORDS, 2)
    return f"def {a}_{b}_{n}({a}):\n    {b} = load({a}, {n})\n    if not {b}:\n        return None\n    return {b}\n\n"


def hunk(rng: random.Random, n: int) -> str:
    file = f"diff --git a/m{n}.py b/m{n}.py\n--- a/m{n}.py\n+++ b/m{n}.py\n" if n % 5 == 0 else ""
    return f"{file}@@ -{n},2 +{n},2 @@\n {phrase(rng, 6)}\n-{phrase(rng, 6)}\n+{phrase(rng, 6)}\n"


def trace(rng: random.Random, n: int) -> str:
    frames = "".join(f'  File "app/{word}.py", line {n}, in run\n    {word}()\n' for word in rng.sample(WORDS, 4))
    return f"Traceback (most recent call last):\n{frames}KeyError: '{rng.choice(WORDS)}'\n"


def paragraph(rng: random.Random, n: int) -> str:
    return " ".join(f"The {phrase(rng, 12)} of {n} is done." for _ in range(6))


def repeated(piece: Piece, opening: str = "", separator: str = "", closing: str = "") -> Callable[[int], str]:
    def generate(size: int) -> str:
        rng, pieces = random.Random(0), []
        for n in count():
            pieces.append(piece(rng, n))
            size -= len(pieces[-1]) + len(separator)
            if size <= 0:
                break
        return opening + separator.join(pieces) + closing

    return generate


INPUTS: dict[str, Callable[[int], str]] = {
    "log": repeated(log_line),
    "json": repeated(record, '{"orders": [', ", ", "]}"),
    "json lines": repeated(record, separator="\n"),
    "json string": lambda size: json.dumps({"code": 0, "stdout": repeated(log_line)(size)}),
    "table": repeated(lambda rng, n: f"{n},{rng.choice(WORDS)},{rng.random():.4f},{phrase(rng, 4)}\n", "id,a,b,c\n"),
    "trace": repeated(trace),
    "code": repeated(function),
    "diff": repeated(hunk),
    "grep": repeated(lambda rng, n: f"src/{rng.choice(WORDS)}/m{n // 9}.py:{n}:    {phrase(rng, 6)}\n"),
    "html": repeated(lambda rng, n: f'<div class="c{n}"><p>{paragraph(rng, n)}</p></div>\n', "<html><body>"),
    "prose": repeated(paragraph, separator="\n\n"),
    "one line": repeated(paragraph, separator=" "),
    "one character": lambda size: "x" * size,
    "deep nesting": lambda size: "[" * (size // 2) + "]" * (size // 2),
}


def seconds(text: str) -> float:
    times = []
    for _ in range(2):
        start = time.process_time()
        reduce(text, CAP, counter(), focus=FOCUS, policy=ToolPolicy(), ref="m0123456789abcdef.0")
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    print("| Input | 1 MB (s) | 10 MB (s) | Ratio | MB/s at 10 MB |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or INPUTS:
        small, large = (seconds(INPUTS[name](size)) for size in (10**6, 10**7))
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} | {10 / large:.1f} |", flush=True)


if __name__ == "__main__":
    main()
