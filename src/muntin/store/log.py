"""Owners' messages, and the views that were sent of them."""

import sqlite3
import time
from collections.abc import Sequence
from typing import NamedTuple

from muntin.core.data import Json, dumps, loads
from muntin.core.history import Entry, Owner
from muntin.store.database import Database

MEMORY_LIMIT = 256 * 2**20
_OWNED = "tenant = ? AND user_id = ?"
_BATCH = 500


class ViewKey(NamedTuple):
    id: str
    length: int  # How many entries it covers.
    head: str


class NewView(NamedTuple):
    id: str
    parent: str | None
    scope: str
    head: str
    body: Json


class StoredEntry(NamedTuple):
    id: str
    number: int
    format: str
    item: Json


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unchecked_bytes = 0

    def views_within(self, owner: Owner, scope: str, history: Sequence[Entry], end: int) -> list[ViewKey]:
        """The views of the longest known prefix of `history[:end]`, newest first."""
        batch = 8  # Nearly every call extends the one before it by a few messages.
        while end > 0:
            lengths = {history[n].id: n + 1 for n in range(max(0, end - batch), end)}
            rows = self._database.rows(
                "SELECT id, source, head, created FROM views"
                f" WHERE {_OWNED} AND scope = ? AND source IN ({_slots(len(lengths))})",
                (*owner, scope, *lengths),
            )
            if rows:
                rows.sort(key=lambda row: (lengths[row[1]], row[3]), reverse=True)
                return [ViewKey(id, lengths[source], head) for id, source, head, _ in rows if source == rows[0][1]]
            end, batch = end - batch, _BATCH
        return []

    def view_bodies(self, owner: Owner, view_id: str) -> list[Json]:
        """A view and its ancestors, oldest first."""
        rows = self._database.rows(f"{_lineage('views')} SELECT body FROM line ORDER BY age DESC", (*owner, view_id))
        return [_thaw(body) for (body,) in rows]

    def content(self, owner: Owner, content_hash: str) -> Json:
        rows = self._database.rows(f"SELECT body FROM contents WHERE {_OWNED} AND hash = ?", (*owner, content_hash))
        return _thaw(rows[0][0]) if rows else None

    def entries(self, owner: Owner, last_id: str, *, with_ancestors: bool) -> list[StoredEntry]:
        rows = self._database.rows(
            f"{_lineage('entries', deep=with_ancestors)} SELECT id, number, format, body FROM line"
            " JOIN contents USING (tenant, user_id) WHERE hash = content ORDER BY age DESC",
            (*owner, last_id),
        )
        return [StoredEntry(id, number, format, _thaw(body)) for id, number, format, body in rows]

    def seen_only_elsewhere(self, owner: Owner, entry: Entry) -> bool:
        """Whether this message is known, but never after these messages."""
        rows = self._database.rows(
            f"SELECT id FROM entries WHERE {_OWNED} AND content = ?", (*owner, entry.content_hash)
        )
        return bool(rows) and (entry.id,) not in rows

    def record(
        self, owner: Owner, format: str, history: Sequence[Entry], known: int, view: NewView, head: Json | None
    ) -> bool:
        """Store a view with the entries after the first `known`. False if what it builds on has expired."""
        thread = history[0].id
        contents = [(entry.content_hash, _freeze(entry.message.wire)) for entry in history[known:]]
        contents += [] if head is None else [(view.head, _freeze(head))]
        entries = [
            (*owner, entry.id, history[n - 1].id if n else None, thread, entry.number, format, entry.content_hash)
            for n, entry in enumerate(history[known:], known)
        ]
        body = _freeze(view.body)
        self._make_room(len(body) + sum(len(content) + 500 for _, content in contents))
        with self._database.transaction() as db:
            if known and not _exists(db, "entries", owner, history[known - 1].id):
                return False
            if view.parent and not _exists(db, "views", owner, view.parent):
                return False
            db.executemany(
                "INSERT INTO contents VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", [(*owner, *row) for row in contents]
            )
            db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", entries)
            db.execute(
                "INSERT INTO views VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (tenant, user_id, id) DO UPDATE SET created = excluded.created",
                (*owner, view.id, view.parent, thread, view.scope, history[-1].id, view.head, body, time.time_ns()),
            )
        return True

    def _make_room(self, incoming: int) -> None:
        """Keep a store in memory under its limit by forgetting the conversations that were used longest ago."""
        if self._database.path:
            return
        self._unchecked_bytes += incoming
        if self._unchecked_bytes < MEMORY_LIMIT // 64:
            return
        self._unchecked_bytes = 0
        while self._database.used_bytes() + incoming > MEMORY_LIMIT and self._forget_oldest():
            pass

    def _forget_oldest(self) -> bool:
        with self._database.transaction() as db:
            threads = db.execute("SELECT thread FROM views GROUP BY thread ORDER BY max(created)").fetchall()
            oldest = dumps([thread for (thread,) in threads[: 1 + len(threads) // 4]])
            for table in ("views", "entries"):
                db.execute(f"DELETE FROM {table} WHERE thread IN (SELECT value FROM json_each(?))", (oldest,))
            db.execute(
                "DELETE FROM contents WHERE (tenant, user_id, hash) IN (SELECT tenant, user_id, hash FROM contents"
                " EXCEPT SELECT tenant, user_id, content FROM entries EXCEPT SELECT tenant, user_id, head FROM views)"
            )
        return bool(threads)


def _slots(count: int) -> str:
    return ", ".join("?" * count)


def _lineage(table: str, *, deep: bool = True) -> str:
    """Defines `line`: one owned row and, if `deep`, its ancestors, each with its `age` in generations."""
    ancestors = (
        f" UNION ALL SELECT t.*, age + 1 FROM line JOIN {table} t"
        " ON t.tenant = line.tenant AND t.user_id = line.user_id AND t.id = line.parent"
    )
    return f"WITH RECURSIVE line AS (SELECT *, 0 AS age FROM {table} WHERE {_OWNED} AND id = ?{ancestors * deep})"


def _exists(db: sqlite3.Connection, table: str, owner: Owner, id: str) -> bool:
    return db.execute(f"SELECT 1 FROM {table} WHERE {_OWNED} AND id = ?", (*owner, id)).fetchone() is not None


def _freeze(value: Json) -> bytes:
    return dumps(value).encode("utf-8", "surrogatepass")


def _thaw(body: bytes) -> Json:
    return loads(body.decode("utf-8", "surrogatepass"))
