"""Optional dependencies."""

import re
import sys
from importlib.util import find_spec

from muntin.core.errors import MuntinError


def require(extra: str, module: str, purpose: str) -> None:
    """Say how to install `extra`, unless its `module` is there."""
    if find_spec(module) is None:
        raise MuntinError(f"{purpose} needs the {extra} extra; run: {install_command(*_requirements(extra))}")


def install_command(*requirements: str) -> str:
    """For this very environment, which has no pip if uv made it."""
    from importlib.metadata import distribution

    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    by_uv = (distribution("muntin").read_text("INSTALLER") or "").strip() == "uv"
    installer = f"uv pip install --python {python}" if by_uv else f"{python} -m pip install"
    return " ".join([installer, *(f'"{requirement}"' for requirement in requirements)])


def _requirements(extra: str) -> list[str]:
    """Muntin is in no index, and what it was installed from may be gone, so the extra's own packages are named."""
    from importlib.metadata import requires

    marked = (re.fullmatch(rf"(.+?)(?:;| and) extra == .{extra}.", line) for line in requires("muntin") or ())
    return [found[1] for found in marked if found]
