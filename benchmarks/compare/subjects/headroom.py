"""Headroom's `compress`, with the previous request frozen as its docs advise, and without its Kompress model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import tiktoken
from headroom import compress

from ..messages import MODEL, Messages
from . import Fit, replay_with


@contextmanager
def fitter(budget: int) -> Iterator[Fit]:
    tiktoken.encoding_for_model(MODEL)  # Fail here if it cannot be had: Headroom would go on with an estimate.
    seen: Messages = []
    sent: Messages = []

    def fit(history: Messages) -> Messages | None:
        nonlocal seen, sent
        frozen = len(seen) if history[: len(seen)] == seen else 0
        result = compress(
            sent[:frozen] + history[frozen:],
            model=MODEL,
            model_limit=budget,
            kompress_model="disabled",
            frozen_message_count=frozen,
        )
        seen, sent = history, result.messages
        return sent if result.tokens_before else None  # A count of 0 is how it reports a failure.

    yield fit


replay = partial(replay_with, fitter)
