"""Reads an SQLite store without changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muntin.core.errors import StoreError
from muntin.store.database import WAIT_SECONDS
from muntin.store.migrations import TABLES
from muntin.store.sqlite import IDENTITY, format_of
from muntin.store.sqlite_errors import explained


class Snapshot:
    """A store's file as it is now, whatever is written to it later. It is only read, so it stays in its format."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._guard():
            self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout=WAIT_SECONDS, uri=True)
        try:
            list(self.rows("BEGIN"))
            if not format_of(str(path), *next(self.rows(IDENTITY))):
                raise StoreError(f"store {path}: it is empty")
            self.tables = [name for (name,) in self.rows("SELECT name FROM sqlite_master") if name in TABLES]
        except BaseException:
            self.close()
            raise

    def rows(self, sql: str) -> Iterator[Any]:
        with self._guard():
            cursor = self._connection.execute(sql)
            while row := cursor.fetchone():
                yield row

    def count(self, table: str) -> int:
        [(count,)] = self.rows(f"SELECT count(*) FROM {table}")
        return int(count)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise explained(str(self._path), error) from error
