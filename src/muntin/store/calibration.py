"""How a provider's bill compares with Muntin's count, for models whose tokenizer is not public."""

from muntin.store.database import Database

_MEMORY = 0.8  # The weight of all earlier requests when one more is recorded.
_MARGIN = 1.05
_PLAUSIBLE = (0.5, 4.0)  # Outside this, the bill covered something else, such as a server-side search.


class Calibration:
    """Shared by a tenant's users, since it holds no text."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def factor(self, tenant: str, model: str) -> float | None:
        """Billed tokens for each counted one. It rises at once and falls slowly."""
        rows = self._database.rows(
            "SELECT billed / counted, latest FROM calibrations WHERE tenant = ? AND user_id = '' AND model = ?",
            (tenant, _storable(model)),
        )
        return _MARGIN * float(max(rows[0])) if rows else None

    def record(self, tenant: str, model: str, billed: int, counted: int) -> None:
        if not _PLAUSIBLE[0] * counted <= billed <= _PLAUSIBLE[1] * counted:
            return
        self._database.rows(  # One statement needs no transaction, which would wait for the tenant's documents.
            "INSERT INTO calibrations VALUES (?, '', ?, ?, ?, ?) ON CONFLICT (tenant, user_id, model) DO UPDATE"
            " SET billed = calibrations.billed * ? + excluded.billed,"
            " counted = calibrations.counted * ? + excluded.counted, latest = excluded.latest",
            (tenant, _storable(model), billed, counted, billed / counted, _MEMORY, _MEMORY),
        )


def _storable(model: str) -> str:
    """A request may name anything, and a database refuses NUL and lone surrogates."""
    return model if model.isprintable() else ascii(model)
