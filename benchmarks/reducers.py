"""Fit a tool result of each kind, of 2 MB and of 20 MB: `uv run python benchmarks/reducers.py [NAME...]`.

Each fit has a process of its own, and a store on disk. Time is CPU time, and memory is what the result and its fit add
to the process's peak. A ratio near 10 is linear.
"""

import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from muntin import Engine

SIZES = (2 * 10**6, 20 * 10**6)
BUDGET = 8_000
TASK = "Why did the payment for order 48213 time out in the billing worker?"
WORDS = "billing worker order payment cache region queue retry socket ledger invoice batch index shard token".split()  # noqa: SIM905
JAPANESE = "請求 作業 注文 支払い 地域 行列 再試行 台帳 索引 キャッシュ トークン".split()  # noqa: SIM905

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


def japanese(rng: random.Random, n: int) -> str:
    return f"{'の'.join(rng.choices(JAPANESE, k=8))}は{n}番で終わった。" + "\n" * (n % 6 == 0)


def repeated(piece: Piece, opening: str = "", separator: str = "", closing: str = "") -> Callable[[int], str]:
    def generate(size: int) -> str:
        rng, pieces = random.Random(0), []
        for n in count():
            pieces.append(piece(rng, n))
            size -= len(pieces[-1].encode()) + len(separator)
            if size <= 0:
                break
        return opening + separator.join(pieces) + closing

    return generate


INPUTS: dict[str, Callable[[int], str]] = {
    "log": repeated(log_line),
    "json": repeated(record, '{"orders": [', ", ", "]}"),
    "json lines": repeated(record, separator="\n"),
    "json string": lambda size: json.dumps({"code": 0, "stdout": repeated(log_line)(size)}),
    "json object": repeated(lambda rng, n: f'"key{n}": "{phrase(rng, 4)}"', "{", ", ", "}"),
    "json numbers": repeated(lambda rng, n: f"{rng.random():.6f}", "[", ", ", "]"),
    "table": repeated(lambda rng, n: f"{n},{rng.choice(WORDS)},{rng.random():.4f},{phrase(rng, 4)}\n", "id,a,b,c\n"),
    "trace": repeated(trace),
    "code": repeated(function),
    "diff": repeated(hunk),
    "grep": repeated(lambda rng, n: f"src/{rng.choice(WORDS)}/m{n // 9}.py:{n}:    {phrase(rng, 6)}\n"),
    "html": repeated(lambda rng, n: f'<div class="c{n}"><p>{paragraph(rng, n)}</p></div>\n', "<html><body>"),
    "prose": repeated(paragraph, separator="\n\n"),
    "one line": repeated(paragraph, separator=" "),
    "japanese": repeated(japanese),
    "short lines": repeated(lambda rng, n: f"{n}\n"),
    "one character": lambda size: "x" * size,
    "deep nesting": lambda size: "[" * (size // 2) + "]" * (size // 2),
}


def fit(engine: Engine, result: str) -> None:
    call = {"id": "c1", "type": "function", "function": {"name": "run", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": "I will look at the retries.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]
    engine.fit({"model": "gpt-4o", "messages": messages}, budget=BUDGET)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (10**6 if sys.platform == "darwin" else 10**3)


def measure(file: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    with Engine(file.with_suffix(".db")) as engine:
        fit(engine, INPUTS["prose"](10 * BUDGET))  # This loads the tokenizer and all the code.
        idle = peak_megabytes()
        result = file.read_text(encoding="utf-8")
        start = time.process_time()
        fit(engine, result)
        return time.process_time() - start, peak_megabytes() - idle


def main() -> None:
    print("| Result | 2 MB (s) | 20 MB (s) | Ratio | 2 MB (MB) | 20 MB (MB) | Ratio |\n|---|---|---|---|---|---|---|")
    # A child of this process would inherit the peak of generating its input.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        for name in sys.argv[1:] or INPUTS:
            figures = []
            for size in SIZES:
                with tempfile.TemporaryDirectory() as folder:
                    (file := Path(folder, "result.txt")).write_text(INPUTS[name](size), encoding="utf-8")
                    figures.append(pool.apply(measure, [file]))
            (quick, light), (slow, heavy) = figures
            times = f"{quick:.2f} | {slow:.1f} | {slow / quick:.1f}"
            print(f"| {name} | {times} | {light:.0f} | {heavy:.0f} | {heavy / light:.1f} |", flush=True)


if __name__ == "__main__":
    main()
