"""`Engine`, and the one path that every request takes."""

import asyncio
import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack

from muntin.core.data import fingerprint, plain
from muntin.core.errors import InputError
from muntin.core.history import Owner
from muntin.core.messages import Usage
from muntin.core.policy import Policy
from muntin.core.quoting import wrap
from muntin.engine import options as check
from muntin.engine.fitted import Fitted
from muntin.engine.recall import recall
from muntin.engine.reporting import build_report
from muntin.engine.resume import history_rewritten, record, resume
from muntin.engine.transcripts import Transcripts
from muntin.formats import read_tool, resolve
from muntin.store.calibration import Calibration
from muntin.store.database import Database
from muntin.store.log import Log
from muntin.tokens.sizer import Sizer
from muntin.window.advance import advance
from muntin.window.call import Call
from muntin.window.catalogue import Catalogue
from muntin.window.toolset import tools_for
from muntin.window.view import total

T = TypeVar("T")


class FitOptions(TypedDict, total=False):
    budget: int | None
    format: str | None
    policy: Policy | None
    user: str | None
    conversation: str | None
    pin: Callable[[Any], object] | None
    allow_tools: Iterable[str] | None
    dry_run: bool


class Engine:
    """Fits requests, and remembers what it sent and what it left out. Threads and processes may share a store."""

    def __init__(self, store: str | os.PathLike[str] | None = None, *, policy: Policy | None = None) -> None:
        if store is not None and (not isinstance(store, str | os.PathLike) or "://" in str(store) or not str(store)):
            raise InputError("store must be the path of an SQLite file, or None to keep one in memory")
        self._policy = Policy() if policy is None else check.checked_policy(policy)
        self._tenant = ""
        self._database = Database(None if store in (None, ":memory:") else Path(store or "").expanduser().absolute())
        self._log = Log(self._database)
        self._calibration = Calibration(self._database)
        self._transcripts = Transcripts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store. On a tenant's engine this does nothing, as the store is not its own."""
        if not self._tenant:
            self._transcripts.clear()
            self._database.close()

    def tenant(self, name: str) -> Self:
        """The same engine, confined to one tenant's data."""
        if name is None or self._tenant not in ("", name):
            raise InputError("a tenant needs a name, and its engine cannot reach another tenant")
        confined = copy.copy(self)
        confined._tenant = check.name_or_blank(name, "tenant")
        return confined

    def fit(self, request: object, **options: Unpack[FitOptions]) -> Fitted:
        """The request to send in place of `request`, which is never changed. docs/fitting.md explains the options."""
        if unknown := options.keys() - FitOptions.__annotations__:
            raise InputError(f"{min(unknown)}: unknown option; fit takes {', '.join(FitOptions.__annotations__)}")
        given_policy, budget = options.get("policy"), options.get("budget")
        policy = self._policy if given_policy is None else check.checked_policy(given_policy)
        owner = self._owner(options.get("user"))
        scope = fingerprint([check.name_or_blank(options.get("conversation"), "conversation"), policy.identity])

        format, body = resolve(request, options.get("format"))
        split = format.split(body)
        transcript, base = self._transcripts.read(split, format, owner, scope, policy)
        head, history = transcript.head, transcript.entries
        before = resume(self._log, owner, scope, transcript)

        allowed = check.allowed_names(options.get("allow_tools"), head, policy)
        call = Call(
            head,
            history,
            transcript.messages,
            format.rules,
            policy,
            budget=check.default_budget(head, policy) if budget is None else check.checked_budget(budget),
            scale=self._scale(head.sizer, head.envelope.model),
            pinned=check.pinned_indices(options.get("pin"), policy, split.history, history),
            allowed_tools=allowed,
            closing="" if allowed is None or format.masks(head.envelope, allowed) else _only(allowed),
            history_rewritten=history_rewritten(self._log, owner, transcript, before.view.length),
        )
        decision = advance(call, before.view)

        view, tools = decision.view, tools_for(call, decision.view.tools)
        encoded = format.encode(head.envelope, tools, [slot.message for slot in view.slots])
        if allowed is not None:
            format.restrict(encoded, allowed)
        if policy.cache_marks:
            format.mark(encoded)
        report = build_report(call, format.name, before, decision, lambda: self._log.content(owner, before.head))

        stored = bool(history) and not options.get("dry_run")
        if stored:
            view_id = record(self._log, owner, scope, format.name, transcript, before, view)
            self._transcripts.keep(replace(transcript, view_id=view_id, view=view), base)

        def calibrate(usage: Usage) -> None:
            if stored and not head.sizer.exact and not head.envelope.remote:
                self._calibration.record(
                    self._tenant, report.model, usage.input, head.tokens(tools) + total(view.slots)
                )

        fitted = encoded if isinstance(request, Mapping) else encoded[format.field]
        return Fitted(fitted, report, format, call, view, calibrate)

    async def afit(self, request: object, **options: Unpack[FitOptions]) -> Fitted:
        """`fit`, without blocking the event loop."""
        return await asyncio.to_thread(self.fit, request, **options)

    def recall(
        self, ref: str, *, user: str | None = None, query: str | None = None, lines: tuple[int, int] | None = None
    ) -> str:
        """The exact original behind a ref; or its `lines`, counted from 1; or its passages about `query`."""
        return recall(self._log, self._owner(user), ref, query, lines)

    def select_tools(self, task: str, tools: Iterable[T], *, budget: int, model: str = "gpt-4o") -> list[T]:
        """The definitions that suit a task best within a budget, in the order given. `model` sets how they count."""
        if not isinstance(task, str):
            raise InputError(f"task must be text, not {type(task).__name__}")
        given = list(tools)
        read = [read_tool(plain(tool, f"tools[{n}]"), f"tools[{n}]") for n, tool in enumerate(given)]
        sizer = Sizer.of(model, self._policy)
        room = int(check.checked_budget(budget) / self._scale(sizer, model)) - sizer.tool_list()
        pinned = [name for name, policy in self._policy.tools.items() if policy.pinned]
        chosen = {id(tool) for tool in Catalogue(read, sizer).choose(task, room, keep=pinned)}
        return [definition for definition, tool in zip(given, read, strict=True) if id(tool) in chosen]

    def _owner(self, user: str | None) -> Owner:
        return Owner(self._tenant, check.name_or_blank(user, "user"))

    def _scale(self, sizer: Sizer, model: str) -> float:
        return 1.0 if sizer.exact else self._calibration.factor(self._tenant, model) or sizer.profile.caution


def _only(allowed: tuple[str, ...]) -> str:
    rule = f"call only these tools: {', '.join(allowed)}" if allowed else "call no tool"
    return wrap("muntin-notice", f"In your next reply, {rule}. This holds for that reply alone.")


_shared: Engine | None = None
_shared_lock = threading.Lock()


def fit(request: object, **options: Unpack[FitOptions]) -> Fitted:
    """`Engine.fit` on one engine that the process shares, whose store is in memory."""
    global _shared
    with _shared_lock:
        _shared = _shared or Engine()
    return _shared.fit(request, **options)
