"""One SQLite database, shared safely by threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muntin.core.errors import StoreError
from muntin.store.migrations import MIGRATIONS

_APPLICATION_ID = int.from_bytes(b"MNTN")
_LOCK_SECONDS = 30


class Database:
    """A file, or with no path, memory. Every failure is a `StoreError` that names the store."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._closed = False
        with self._guard():
            self._connect()
            try:
                self._migrate()
            except BaseException:
                self._connection.close()
                raise

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._guard():
            return self._current().execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guard():
            connection = self._current()
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def used_bytes(self) -> int:
        [(size,)] = self.rows(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(size)

    def close(self) -> None:
        with self._guard():
            self._closed = True
            self._connection.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise self._error(str(error)) from error

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"store {self.path or 'in memory'}: {cause}")

    def _current(self) -> sqlite3.Connection:
        if self._closed:
            raise self._error("the engine is closed")
        if self.path and self._pid != os.getpid():  # A connection to a file must not be used across a fork.
            self._inherited = self._connection  # Nor closed, which would release the parent's locks.
            self._connect()
        return self._connection

    def _connect(self) -> None:
        if self.path and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # It will hold whole conversations.
        self._pid = os.getpid()
        self._connection = sqlite3.connect(
            self.path or ":memory:", timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.execute("PRAGMA synchronous = NORMAL")

    def _migrate(self) -> None:
        if self._version() == len(MIGRATIONS):
            return
        self._use_write_ahead_log()
        with self.transaction() as connection:
            for step in MIGRATIONS[self._version() :]:  # Read again: another process may have got here first.
                for statement in step:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        [(application, version, tables)] = self.rows(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != _APPLICATION_ID:
            raise self._error("this database belongs to another program")
        if version > len(MIGRATIONS):
            raise self._error(f"its format ({version}) is newer than this Muntin reads ({len(MIGRATIONS)}); upgrade")
        return int(version)

    def _use_write_ahead_log(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.OperationalError as error:  # SQLite does not wait for this lock by itself.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
            else:
                return
