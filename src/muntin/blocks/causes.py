"""Says why a loader failed, in words that are safe to store. Drivers and HTTP clients quote credentials in errors."""

import re

from muntin.blocks.running import Overdue

_READ = 2_000
_SHOWN = 200
_SECRET = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|auth(?:orization)?|cookie|signature|sig)"
_HIDDEN = (
    re.compile(r"(?<=://)\S*(?=@)"),  # A URL's user and password.
    re.compile(r"(?<![^\s'\"(=])[^\s:/@'\"(=]+[:/](?!//)\S+(?=@)"),  # The same without a scheme.
    re.compile(r"(?<=[\w/][?#])\S+"),  # A URL's query or fragment.
    re.compile(r"(?i)(?:(?<=bearer )|(?<=basic ))\S+"),
    re.compile(r"(?=[\w+/-]*\d)[\w+/=-]{16,}|[\w+/=-]{32,}|\b(?:sk|pk|rk|gh[a-z]|xox[a-z])[-_][\w-]+", re.ASCII),
)
_ASSIGNED = re.compile(
    rf"""(?i)({_SECRET}["']?\s*[=:]\s*|\b{_SECRET}\s+(?=["']|\S*\d))(?:b?"[^"]*"|b?'[^']*'|\{{[^}}]*\}}|[^\s;]+)"""
)


def cause(error: BaseException) -> str:
    """The error's type, then a colon and its message without whatever could be a credential."""
    if isinstance(error, Overdue):
        return str(error)
    message = " ".join(str(error)[:_READ].split())
    for pattern in _HIDDEN:
        message = pattern.sub("…", message)
    message = _ASSIGNED.sub(r"\1…", message).encode(errors="replace").decode()
    return f"{type(error).__name__}: {message[:_SHOWN]}" if message else type(error).__name__


def brief(cause: str) -> str:
    """A cause without the error's message, which may quote the application's data."""
    return cause.partition(":")[0]
