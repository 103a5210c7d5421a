"""Why a provider would refuse a request."""

from muntin.core.data import plain
from muntin.core.repair import mend
from muntin.formats import resolve


def faults(request: object, format: str | None = None) -> list[str]:
    """Every rule that a request breaks. Whether signed reasoning still matches is known only to its provider."""
    spelling, body = resolve(request, format)
    outer, items, offset = spelling.split(body)
    places = [f"{spelling.field}[{offset + n}]" for n in range(len(items))]
    history = [spelling.decode(plain(item, place), place) for item, place in zip(items, places, strict=True)]
    broken = [
        fault if recipe.source is None else f"{places[recipe.source]}: {fault}"
        for recipe in mend(history, spelling.rules, remote=spelling.envelope(outer).remote)
        for fault in recipe.repairs
    ]
    return broken + spelling.faults(body)
