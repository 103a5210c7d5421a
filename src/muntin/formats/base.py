"""What every wire format provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from muntin.core.data import Json
from muntin.core.messages import Envelope, Message, Rules, Tool, Usage


class Split(NamedTuple):
    """A caller's request in two halves. Both still hold the caller's own objects."""

    outer: dict[str, object]  # All but the history. The history's field holds only the leading system messages.
    history: list[object]
    offset: int  # The index of the first history item in the caller's list.


class Format(ABC):
    """One provider's spelling of a request. Malformed input raises an `InputError` that names the place."""

    name: ClassVar[str]
    field: ClassVar[str]  # The field of a body that holds its history.
    rules: ClassVar[Rules]

    @abstractmethod
    def split(self, body: Mapping[str, object]) -> Split:
        """Separate the history from the rest, without copying or reading its items past the leading system ones."""

    @abstractmethod
    def envelope(self, outer: Mapping[str, object]) -> Envelope:
        """Decode `Split.outer`. The result shares no mutable data with it."""

    @abstractmethod
    def decode(self, item: Json, place: str) -> Message:
        """Decode one history item, given as private plain data. Cache marks never become parts of their own."""

    @abstractmethod
    def canonical(self, item: Json) -> Json:
        """An item without cache marks, spelled so that two items are equal if a provider would take them as equal."""

    @abstractmethod
    def encode(self, envelope: Envelope, tools: Sequence[Tool], messages: Sequence[Message]) -> dict[str, Json]:
        """A new body, which shares no mutable data with the arguments. What is unedited comes back equal."""

    @abstractmethod
    def mark(self, body: dict[str, Json]) -> None:
        """Add cache marks to an encoded body, around the caller's own."""

    @abstractmethod
    def restrict(self, body: dict[str, Json], names: Sequence[str]) -> None:
        """Narrow an encoded body's tool choice to `names` as far as the provider can, leaving definitions alone."""

    @abstractmethod
    def masks(self, envelope: Envelope, names: Sequence[str]) -> bool:
        """Whether `restrict` does the whole job. If not, the model is also told in words."""

    @abstractmethod
    def usage(self, usage: Json) -> Usage:
        """Read a response's usage, given as plain data."""
