"""Everything Muntin raises on purpose."""

from collections.abc import Mapping


class MuntinError(Exception):
    """The base of all Muntin's errors."""


class InputError(MuntinError, ValueError):
    """A request, option or file is malformed. The message names the place."""


class BudgetError(MuntinError):
    """What must be kept does not fit. `needs` gives the tokens of each such part."""

    def __init__(self, budget: int, needs: Mapping[str, int]) -> None:
        super().__init__(budget, needs)
        self.budget = budget
        self.needs = {part: tokens for part, tokens in needs.items() if tokens}

    def __str__(self) -> str:
        parts = ", ".join(f"{part} {tokens:,}" for part, tokens in self.needs.items())
        total = sum(self.needs.values())
        return f"the budget is {self.budget:,} tokens, but what must be kept needs {total:,}: {parts}"


class RecallError(MuntinError, LookupError):
    """A ref is malformed, expired, from a dry run, or another owner's."""


class BlockError(MuntinError):
    """A required block could not be loaded. The message names it."""


class ReplyError(MuntinError, ValueError):
    """A model's reply does not match the output schema."""


class StoreError(MuntinError):
    """The store cannot be opened, read or written."""
