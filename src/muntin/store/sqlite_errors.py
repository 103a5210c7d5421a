"""Says what SQLite's terse errors mean for a store."""

import sqlite3

from muntin.core.errors import StoreError
from muntin.store.database import WAIT_SECONDS, OutageError
from muntin.store.sql import DAMAGED_ROW

DAMAGED = "it is damaged, so restore a backup"

_UNWRITABLE = "it must be a file that this user can write to, as must its folder and any -wal and -shm file beside it"
_MEANINGS: dict[int, tuple[type[StoreError], str]] = {
    sqlite3.SQLITE_BUSY: (OutageError, f"another connection has held it for {WAIT_SECONDS} seconds"),
    sqlite3.SQLITE_FULL: (OutageError, "make room on its disk, and on that for temporary files"),
    sqlite3.SQLITE_IOERR: (OutageError, "the disk is full, over a limit or failing"),
    sqlite3.SQLITE_READONLY: (StoreError, _UNWRITABLE),
    sqlite3.SQLITE_CANTOPEN: (StoreError, _UNWRITABLE),
    sqlite3.SQLITE_CORRUPT: (StoreError, DAMAGED),
    sqlite3.SQLITE_NOTADB: (StoreError, "it is damaged, or it is no store"),
}


def code_of(error: Exception) -> int:
    """SQLite's primary result code, or 0 for an error from elsewhere."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def explained(store: str, error: Exception) -> StoreError:
    if str(error).startswith("Could not decode"):  # Python's own, which goes on to quote the row.
        return StoreError(f"store {store}: {DAMAGED_ROW}")
    kind, meaning = _MEANINGS.get(code_of(error), (StoreError, ""))
    return kind(f"store {store}: {error}" + (f"; {meaning}" if meaning else ""))
