"""Which documents a search may draw on."""

from collections.abc import Mapping
from datetime import date

from muntin.core.data import dumps
from muntin.core.errors import InputError
from muntin.documents.model import Document


class Filter:
    """A document passes if, for every key, it has one of the values. Values are compared as text, so 2 is "2"."""

    def __init__(self, *conditions: Mapping[str, object] | None) -> None:
        self._wanted: list[tuple[str, set[str]]] = []
        for where in conditions:
            if not isinstance(where, Mapping | None):
                raise InputError(f"where must map metadata keys to values, not {type(where).__name__}")
            for key, given in (where or {}).items():
                if not isinstance(key, str) or not all(isinstance(v, str | int | float | date) for v in _each(given)):
                    raise InputError(f"where: {key!r:.60} must be a key with a text, number or date, or a list of them")
                self._wanted.append((key, _spellings(given)))

    def passing(self, documents: Mapping[str, Document]) -> Mapping[str, Document]:
        return {id: each for id, each in documents.items() if self._passes(each)} if self._wanted else documents

    def _passes(self, document: Document) -> bool:
        known = {"source": document.source, **document.metadata}
        return all(key in known and values & _spellings(known[key]) for key, values in self._wanted)


def _each(given: object) -> list[object]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def _spellings(given: object) -> set[str]:
    return {v if isinstance(v, str) else v.isoformat() if isinstance(v, date) else dumps(v) for v in _each(given)}
