"""The folder that holds the data sets, and the subset of each that is measured."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
SUBSETS = Path(__file__).with_name("subsets.json")
_HELP = "benchmarks/README.md says where each set comes from."


class DataError(Exception):
    """A data set is missing, or is not in its publisher's form."""


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@dataclass(frozen=True)
class Folder:
    path: Path
    everything: bool = False
    """Use all that the files hold, instead of the subsets."""

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """A set's path. What goes wrong in making sense of the set is raised as a `DataError` that names it."""
        path = self.path / name
        if not path.exists():
            raise DataError(f"{path} is missing. {_HELP}")
        try:
            yield path
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it has no field {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{path} is not in its publisher's form: {cause}. {_HELP}") from error

    def subset(self, name: str, items: Iterable[T], identify: Callable[[T], object]) -> list[T]:
        """The items of a set that subsets.json lists, in its order."""
        found = {str(identify(item)): item for item in items}
        wanted = list(found) if self.everything else read_json(SUBSETS)[name].split()
        if missing := [key for key in wanted if key not in found]:
            raise DataError(
                f"{self.path / name} lacks {len(missing)} of the {len(wanted)} items that are measured, such as "
                f"{missing[0]}. Pass --everything to use what it holds. {_HELP}"
            )
        return [found[key] for key in wanted]
