"""What a request's own headers ask of the proxy."""

from starlette.datastructures import Headers
from starlette.requests import Request

from muntin.core.errors import InputError
from muntin.core.options import name_or_blank
from muntin.engine.options import FitOptions
from muntin.server.access import caller_of
from muntin.server.settings import Settings

_PREFIX = "x-muntin-"
NAMES = ("budget", "bypass", "conversation", "role", "user", "key")  # The last two are read on admission.
_SWITCH = {"1": True, "true": True, "0": False, "false": False}
_MOST_DIGITS = 10


def bypasses(headers: Headers) -> bool:
    word = (_one(headers, "bypass") or "false").lower()
    if word not in _SWITCH:
        raise InputError(f"{_PREFIX}bypass must be true or false")
    return _SWITCH[word]


def fit_options(request: Request, settings: Settings, format: str) -> FitOptions:
    headers, user = request.headers, caller_of(request).user
    for name in headers:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) not in NAMES:
            raise InputError(f"{name:.60}: unknown header; after {_PREFIX} comes one of {', '.join(NAMES)}")
    return FitOptions(
        format=format,
        budget=_budget(headers) or settings.budget,
        role=_one(headers, "role") or settings.role,
        conversation=_one(headers, "conversation"),
        user=user,
        memory=settings.memory and user is not None,
    )


def _budget(headers: Headers) -> int | None:
    if (text := _one(headers, "budget")) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS and int(text)):
        raise InputError(f"{_PREFIX}budget must be a number of tokens above 0")
    return int(text)


def _one(headers: Headers, name: str) -> str | None:
    if not (given := headers.getlist(_PREFIX + name)):
        return None
    try:
        (text,) = (value.encode("latin-1").decode() for value in given)
    except ValueError:
        raise InputError(f"{_PREFIX}{name} must be sent once, in UTF-8") from None
    return name_or_blank(text, _PREFIX + name)
