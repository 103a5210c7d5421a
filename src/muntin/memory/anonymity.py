"""Takes a user's names out of a memory that is to be shared."""

import re
from collections.abc import Collection, Iterable, Iterator

from muntin.memory.model import Remembered

_NAMELESS = "someone"
_ROLES = ("user", "assistant")  # What speakers without a name are called.
_NAMING = ("name", "form of address")  # The topics of memories that end with a name.


def speakers(memories: Iterable[Remembered]) -> Iterator[str]:
    """What the speakers are called, by their messages or by their own account."""
    for memory in memories:
        yield memory.speaker
        if memory.topic in _NAMING:
            yield re.split(" is | called ", memory.text)[-1].rstrip(".")


def nameless(text: str, names: Collection[str], sessions: Iterable[str]) -> str:
    """A short name, or a part of a name, may also be a common word, so it is known only by its capital."""
    names = [name for name in names if name and name.lower() not in _ROLES]
    parts = {part for name in names for part in re.findall(r"[^\W\d_]{2,}", name) if part.lower() not in _ROLES}
    spellings = [
        *(f"(?i:{re.escape(name)})" if len(name) > 2 else re.escape(name) for name in sorted(names, key=len)[::-1]),
        *(re.escape(spelled) for part in parts for spelled in (part.capitalize(), part.upper())),
    ]
    if spellings:
        one = f"(?:{'|'.join(spellings)})(?![A-Za-z0-9])"
        text = re.sub(rf"(?<![A-Za-z0-9]){one}(?: {one})*", _NAMELESS, text)
    for session in (name for name in sessions if not name.isalpha()):  # A plain word names nothing.
        text = re.sub(rf"(?<!\w){re.escape(session)}(?!\w)", "…", text)
    return text
