"""Progress on stderr: a bar on a terminal, and a line at each quarter in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from muntin.cli.views.page import console


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each of `total` steps."""
    page = console(stderr=True)
    if page.is_interactive:
        columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        with Progress(*columns, console=page, transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
        return

    steps, quarters = count(1), {total * quarter // 4 for quarter in range(1, 5)}

    def advance() -> None:
        if (done := next(steps)) in quarters:
            page.print(f"{label}: {done:,} of {total:,}")

    yield advance
