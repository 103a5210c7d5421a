"""Prose: the sentences that answer, with those around them and under their headings."""

import re
from collections.abc import Sequence

import numpy as np

from muntin.reducers.failures import alarms
from muntin.reducers.focus import Query
from muntin.reducers.kinds import logs
from muntin.reducers.survey import Survey, groups, latest

LONGEST_LINE = 200  # Characters. A longer line is a paragraph, and is cut at sentences.

_HEADING = re.compile(r"#{1,6} \S")
_SENTENCE_END = re.compile(r"[^\W\d][)\"”]?(?:[.!?](?: |$)|[。！？।])")
_SECTION = 40  # Passages that count as one section where there are no headings.


def recognises(sample: Sequence[str]) -> bool:
    written = sum(len(line) for line in sample if _SENTENCE_END.search(line) or _HEADING.match(line))
    return written > sum(map(len, sample)) / 3 and not logs.recognises(sample)


def survey(passages: Sequence[str], query: Query) -> Survey:
    found = Survey(len(passages), neighbours=0.3, parent=0.5)
    found.errors = alarms(passages, loose=False)
    titled = [_HEADING.match(passage) is not None for passage in passages]
    found.leads = latest(titled)
    found.parents = found.leads + (np.arange(len(passages)) - found.leads) // _SECTION
    for row in np.flatnonzero(titled).tolist():
        found.outline[row] = 1 / passages[row].index(" ")
    for rows in groups(passages):
        found.filler[rows[1:]] /= len(passages)
    return found
