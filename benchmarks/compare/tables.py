"""The tables of docs/results.md. Each follows a comment that names its suites, as in `<!-- table: coding -->`."""

import re

from .record import Record, results
from .subjects import SUBJECTS
from .suites import SUITES

_TABLE = re.compile(r"^<!-- table: (.+) -->\n(?:\|.*\n)*", re.M)
_COLUMNS = {
    "cost": ("Cost", "{:.2f}"),
    "tokens": ("Tokens", "{:.2f}"),
    "identifiers": ("Identifiers", "{:.1%}"),
    "lines": ("Lines", "{:.1%}"),
    "asks": ("Asks", "{:.1%}"),
    "fresh": ("Fresh", "{:.1%}"),
    "recall": ("Evidence", "{:.1%}"),
    "start_ms": ("Start-up", "{:,.0f} ms"),
    "median_ms": ("Median", "{:,.1f} ms"),
    "mean_ms": ("Mean", "{:,.1f} ms"),
    "slowest_ms": ("Slowest", "{:,.0f} ms"),
    "over_budget": ("Over budget", "{:,}"),
    "invalid": ("Invalid", "{:,}"),
    "task_lost": ("Task lost", "{:,}"),
    "failed": ("Failed", "{:,}"),
    "ingest_s": ("Ingestion", "{:,.1f} s"),
    "question_ms": ("A question", "{:,.1f} ms"),
}


def filled(page: str, record: Record) -> str:
    return _TABLE.sub(lambda found: f"<!-- table: {found[1]} -->\n{_table(found[1].split(), record)}", page)


def _table(suites: list[str], record: Record) -> str:
    if suites == ["versions"]:
        versions = ", ".join(f"{package} {version}" for package, version in record["versions"].items())
        return _markdown([["Machine", "Versions"], [record["machine"], versions]])

    measured = {suite: results(record, suite) for suite in suites}
    present = {name for subjects in measured.values() for figures in subjects.values() for name in figures}
    columns = {name: column for name, column in _COLUMNS.items() if name in present}
    rows = [["Suite", "Subject", *(heading for heading, _ in columns.values())]]
    for suite, subjects in measured.items():
        for n, (subject, figures) in enumerate(subjects.items()):
            cells = [form.format(figures[name]) if name in figures else "" for name, (_, form) in columns.items()]
            rows.append(["" if n or len(suites) == 1 else _caption(suite, figures), SUBJECTS[subject].title, *cells])
    return _markdown(rows if len(suites) > 1 else [row[1:] for row in rows])


def _caption(suite: str, figures: dict[str, float]) -> str:
    unit = "calls" if "calls" in figures else "questions"
    return f"`{suite}`: {figures[unit]:,} {unit}, {SUITES[suite].budget:,} tokens"


def _markdown(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([head, "|---" * len(rows[0]) + "|\n", *body])
