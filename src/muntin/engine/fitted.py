"""The result of a fit."""

from collections.abc import Callable, Mapping
from typing import Any

from muntin.core.data import Json, plain
from muntin.core.errors import InputError
from muntin.core.messages import Usage
from muntin.core.report import Report
from muntin.engine.serving import search_lost, serve
from muntin.formats import Format
from muntin.window.call import Call
from muntin.window.view import View


class Fitted:
    """`request` is what to send, in the shape that came in. `report` says what was done to it."""

    def __init__(
        self, request: Json, report: Report, format: Format, call: Call, view: View, calibrate: Callable[[Usage], None]
    ) -> None:
        self.request: Any = request
        self.report = report
        self._format, self._call, self._view, self._calibrate = format, call, view, calibrate

    def __repr__(self) -> str:
        return f"<Fitted: {self.report.tokens:,} of {self.report.original_tokens:,} tokens>"

    def record_usage(self, usage: object) -> None:
        """Calibrate later estimates for this model with the `usage` of the provider's response."""
        if usage is None:
            raise InputError("usage is None; a streamed response carries it only in its last event")
        self._calibrate(self._format.usage(plain(usage, "usage")))

    def search(self, query: str) -> str:
        """The passages about `query` among all that this conversation has lost."""
        return search_lost(self._call, self._view, query)

    def serve(self, name: str, arguments: str | Mapping[str, object]) -> str | None:
        """The result of a model's call to a tool in `Policy.serve`, or None if the tool is not one of those."""
        return serve(self._call, self._view, name, arguments)
