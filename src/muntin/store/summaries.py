"""What an LLM wrote about runs of entries."""

from collections.abc import Sequence
from typing import NamedTuple

from muntin.core.history import Owner
from muntin.store.database import Database
from muntin.store.sql import OWNED, Transaction, batches, slots


class Source(NamedTuple):
    """The ids at both ends of a run. As an id is a hash of all that came before, they fix what lies between."""

    first: str
    last: str


def save_summary(db: Transaction, owner: Owner, thread: str, source: Source, text: str) -> None:
    db.execute(
        "INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (*owner, source.last, source.first, thread, text),
    )


def find_summaries(database: Database, owner: Owner, sources: Sequence[Source]) -> dict[Source, str]:
    found: dict[Source, str] = {}
    for lasts in batches([source.last for source in sources]):
        rows = database.rows(
            "SELECT first_entry, last_entry, body FROM summaries"
            f" WHERE {OWNED} AND last_entry IN ({slots(len(lasts))})",
            (*owner, *lasts),
        )
        found |= {Source(first, last): text for first, last, text in rows}
    return {source: found[source] for source in sources if source in found}
