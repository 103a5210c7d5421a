"""What the store needs of a database. Its SQL is that which SQLite and PostgreSQL share, with `?` for a value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from muntin.core.errors import StoreError
from muntin.store.migrations import MIGRATIONS
from muntin.store.sql import Transaction

WAIT_SECONDS = 30  # For another writer.


class OutageError(StoreError):
    """The database cannot be reached, has no room, or does not answer in time. The same call may succeed later."""


class Database(ABC):
    """Threads and processes may share one. Every failure is a `StoreError` that names the store."""

    name: str  # Fit to be shown.
    path: Path | None = None  # Of a file.

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Run one statement: within this thread's transaction, if it has one."""

    @abstractmethod
    def transaction(self, tenant: str | None = None, user: str | None = None) -> AbstractContextManager[Transaction]:
        """Be the only writer of one owner's rows; without a user, of a tenant's; without either, of the store's.

        A user who has shared a memory is the only writer in their tenant, as withdrawing it reaches its readers.
        """

    @abstractmethod
    def claiming(self, sql: str, parameters: Sequence[object]) -> AbstractContextManager[tuple[Transaction, Any]]:
        """A query's first row or None, in a transaction for its owner. Rows of busy owners may be passed over."""

    @abstractmethod
    def now(self) -> float:
        """Seconds since 1970, by a clock that all who use the store share."""

    @abstractmethod
    def scrub(self) -> None:
        """Leave no byte of any deleted row, where the database allows that."""

    @abstractmethod
    def close(self) -> None: ...

    def _error(self, cause: str, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"store {self.name}: {cause}")


def checked_format(store: str, version: int, *, foreign: bool) -> int:
    if foreign:
        raise StoreError(f"store {store}: this database belongs to another program")
    if version > (latest := len(MIGRATIONS)):
        raise StoreError(f"store {store}: its format ({version}) is newer than this Muntin reads ({latest}); upgrade")
    return version
