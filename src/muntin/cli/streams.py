"""Writes to terminals, pipes and files."""

import errno
import json
import os
import shutil
import sys
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from muntin.core.data import Json
from muntin.core.errors import InputError


def printable(text: str) -> str:
    """One line of text, with control characters spelled out so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def harmless(text: str) -> str:
    """`printable`, for text of many lines."""
    return "".join(char if char in "\n\t" else printable(char) for char in text.replace("\r", ""))


def print_bytes(data: bytes) -> None:
    if sys.stdout is None:
        raise OSError(errno.EBADF, "standard output is closed")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(value: Json) -> None:
    """All in ASCII, since a report quotes text that a terminal might obey."""
    print_bytes(f"{json.dumps(value, indent=2, default=datetime.isoformat)}\n".encode())


def readable_json(value: Json) -> bytes:
    """UTF-8 cannot hold a lone surrogate, but Python's escape for one is also JSON's."""
    return f"{json.dumps(value, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace")


def check_apart(page: Path | None, *others: Path | None) -> None:
    """A page must not replace the transcript that it shows, nor another output."""
    if page and os.path.realpath(page) in {os.path.realpath(other) for other in others if other}:
        raise InputError(f"--html would overwrite {page}; give the page a name of its own")


def save(path: Path, data: bytes) -> None:
    """Write a file whole, or leave it as it was."""
    try:
        if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror}", str(path)) from error


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".muntin-{uuid4().hex}")
    draft.touch()
    try:
        if target.exists():
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            shutil.copymode(target, draft)
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
