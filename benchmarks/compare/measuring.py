"""Measure one subject at a time, each in a new process, so that none inherits another's caches or heap."""

import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

from . import subjects
from .data.folder import Folder
from .messages import histories
from .scoring import Figures
from .suites import SUITES

WARM_CALLS = 150


def apart(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments, Path(scratch)).result()


def quality(subject: str, suite: str, folder: Folder, scratch: Path) -> Figures:
    return SUITES[suite].run(subjects.load(subject, scratch), folder)


def speed(subject: str, folder: Folder, scratch: Path) -> Figures:
    """CPU times on the marathon run: from the import to the end of the first call, and of each of the last calls."""
    suite = SUITES["marathon"]
    first, *later = histories(suite.material(folder)[0])
    started = process_time()
    with subjects.load(subject, scratch).fitter(suite.budget) as fit:
        failed = int(fit(first) is None)
        start_up, times = process_time() - started, []
        for history in later:
            parsed = json.loads(json.dumps(history))  # New objects, as a server would have, so that no identity helps.
            started = process_time()
            failed += fit(parsed) is None
            times.append(1000 * (process_time() - started))
    warm = times[-WARM_CALLS:]
    return {
        "failed": failed,
        "start_ms": 1000 * start_up,
        "median_ms": median(warm),
        "mean_ms": fmean(warm),
        "slowest_ms": max(warm),
    }
