"""Measure `muntin serve` on loopback, with an SQLite store: `uv run python benchmarks/proxy.py`. It needs Linux.

The client, the proxy and a stand-in upstream are three processes. Use a quiet machine: only the CPU times bear load.
"""

import asyncio
import http.client
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles
from time import clock_gettime, monotonic, sleep, thread_time
from typing import Any

from example_run import EXAMPLE, long_run

from muntin import Engine

STREAMS, WAVES, EVENTS, PAUSE = 100, 80, 25, 0.04
TOKENS, MEASURED = 100_000, 40
# Compacted; sent whole; and compacted for a model whose counts are calibrated by each answer.
CASES = (("gpt-4o", 32_000), ("gpt-4o", 400_000), ("an-open-model", 32_000))
PATH = "/v1/chat/completions"
USAGE = b'{"choices": [], "usage": {"prompt_tokens": %d}}'


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Streams a request's tag back with the time of each event. One with no tag is answered at once."""
    with closing(writer):
        while await reader.read(1):
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            usage = USAGE % (len(body) // 3)
            if not (tag := re.search(rb"tag-[\d-]+", body[:200])):
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(usage), usage))
                continue
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            for n in range(EVENTS):
                event = b'data: ["%b", %d, %f]\n\n' % (tag[0], n, monotonic())
                writer.write(b"%x\r\n%b\r\n" % (len(event), event))
                await asyncio.sleep(PAUSE)
            event = b"data: %b\n\ndata: [DONE]\n\n" % usage
            writer.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(event), event))


async def upstream(listener: socket.socket) -> None:
    await (await asyncio.start_server(answer, sock=listener, limit=2**22, backlog=STREAMS)).serve_forever()


def run_upstream(listener: socket.socket) -> None:
    asyncio.run(upstream(listener))


@contextmanager
def servers() -> Iterator[tuple[int, int, int]]:
    """The upstream's port, the proxy's port, and the proxy's process id."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        multiprocessing.Process(target=run_upstream, args=(listener,), daemon=True).start()
        port = listener.getsockname()[1]
        options = ["--port=0", f"--store={folder}/muntin.db", f"--openai-upstream=http://127.0.0.1:{port}/v1"]
        with subprocess.Popen([sys.executable, "-m", "muntin.cli", "serve", *options], stderr=subprocess.PIPE) as proxy:
            try:
                yield port, int(proxy.stderr.readline().rpartition(b":")[2]), proxy.pid
            finally:
                proxy.kill()


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def timed(connection: http.client.HTTPConnection, body: bytes, **headers: str) -> float:
    started = monotonic()
    connection.request("POST", PATH, body, {f"x-muntin-{name}": value for name, value in headers.items()})
    said = connection.getresponse().read()
    assert said.startswith(USAGE[:20]), said
    return monotonic() - started


def stream(port: int, tag: str) -> list[float]:
    """How late each event came. Any error, and any event that is missing or another stream's, raises."""
    with connect(port) as connection:
        connection.request(
            "POST", PATH, json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": tag}]})
        )
        lines = [(line, monotonic()) for line in connection.getresponse() if line.strip()]
    events = [(*json.loads(line[6:]), arrived) for line, arrived in lines[:-2]]
    assert [event[:2] for event in events] == [(tag, n) for n in range(EVENTS)], lines[:3]
    assert lines[-1][0] == b"data: [DONE]\n"
    return [arrived - sent for _, _, sent, arrived in events]


def wave(port: int, number: int, streams: int) -> list[float]:
    with ThreadPoolExecutor(streams) as pool:
        return [late for one in pool.map(lambda n: stream(port, f"tag-{number}-{n}"), range(streams)) for late in one]


def lateness(delays: list[float]) -> str:
    return f"median {median(delays) * 1e3:.1f} ms, p99 {quantiles(delays, n=100)[-1] * 1e3:.0f} ms"


def many_streams(port: int, process: int) -> None:
    delays, sizes = [], []
    for number in range(WAVES):
        delays += wave(port, number, STREAMS)
        sizes.append(int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) >> 10)
    print(f"{WAVES} waves of {STREAMS} streams, with no error or mix-up; events late by {lateness(delays)}")
    print("  MB resident after the first wave and every tenth:", sizes[0], *sizes[9::10])


def requests_near(tokens: int) -> list[dict[str, Any]]:
    """Successive calls of one run, of which the middle one has about this many tokens."""
    messages = long_run()
    with Engine() as engine:
        whole = engine.fit({**EXAMPLE, "messages": messages}, budget=10**8).report.tokens
    sizes = list(accumulate(len(json.dumps(message)) for message in messages))
    ends = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    middle = next(n for n, end in enumerate(ends) if sizes[end] / sizes[-1] * whole >= tokens)
    return [{**EXAMPLE, "messages": messages[:end]} for end in ends[middle - MEASURED // 2 : middle + MEASURED // 2]]


def cpu_time(process: int) -> float:
    return clock_gettime(~process << 3 | 2)  # What clock_getcpuclockid(3) gives, which Python does not offer.


def added_latency(
    direct: int, port: int, process: int, requests: list[dict[str, Any]], model: str, budget: int
) -> None:
    """Each request goes straight to the upstream and then through the proxy, so that both meet the same load."""
    added, worked, trips = [], [], []
    with connect(direct) as straight, connect(port) as through:
        for request in requests:
            body, started = json.dumps({**request, "model": model}).encode(), thread_time()
            json.dumps(json.loads(body))
            trips.append(thread_time() - started)
            alone, before = timed(straight, body), cpu_time(process)
            added.append(timed(through, body, budget=str(budget), conversation=f"{model} {budget}") - alone)
            worked.append(cpu_time(process) - before)
            sleep(PAUSE)  # What the proxy does after an answer must not slow the next round trip.
    wall, cpu, trip = (median(times) * 1e3 for times in (added, worked, trips))
    print(f"  {model}, budget {budget:,}: {wall:.1f} ms added, {wall / trip:.1f}x a JSON round trip of {trip:.1f} ms;")
    print(f"    the proxy's CPU time up to the answer, {cpu / trip:.1f}x")


def slow_fit(port: int) -> None:
    messages = [{**m, "content": f"{n} {m['content']}"} for n in range(3) for m in long_run()[1:]]
    body, quiet = json.dumps({**EXAMPLE, "messages": messages}).encode(), wave(port, -1, 10)
    with ThreadPoolExecutor(1) as pool, connect(port) as connection:
        fit, busy = pool.submit(timed, connection, body, budget="32000"), []
        while not fit.done():
            busy += wave(port, -2, 10)
    print(f"during a first fit of {len(body) / 1e6:.1f} MB that takes {fit.result():.1f} s, the events of 10 streams")
    print(f"  are late by {lateness(busy)}; without it, by {lateness(quiet)}")


def main() -> None:
    with servers() as (direct, port, process):
        many_streams(port, process)
        print(f"medians of {MEASURED} successive calls of about {TOKENS:,} tokens")
        requests = requests_near(TOKENS)
        for model, budget in CASES:
            added_latency(direct, port, process, requests, model, budget)
        slow_fit(port)


if __name__ == "__main__":
    main()
