"""What an architecture is, and the group that it belongs to."""

import hashlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from faults.converters import Feeds

HALVES = ("development", "held-out")
LIBRARIES = ("timm", "transformers", "keras")


@dataclass(frozen=True)
class Architecture:
    name: str
    write: Callable[[Path, int], tuple[Path, Feeds]]
    """Saves the source model in a folder, and returns it with realistic inputs.

    The number is the architecture's place in its group, by which a library takes its formats in turn.
    """
    added_to: str | None = None
    """A group of its own for later additions, such as "held-out-2", once the held-out half has been looked at."""

    @property
    def group(self) -> str:
        return self.added_to or HALVES[hashlib.sha256(self.name.encode()).digest()[0] % 2]


def architectures(library: str, group: str) -> list[Architecture]:
    """Imports only that library, because PyTorch and TensorFlow cannot share a process."""
    module = importlib.import_module(f"architectures.from_{library}")
    return [each for each in module.ARCHITECTURES if each.group == group]
