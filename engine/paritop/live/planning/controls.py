"""What the user has set while the engine runs."""

import os
from dataclasses import dataclass, field

from paritop.config.schema import Config
from paritop.results import Pair
from paritop.settings import Settings


def data_name(settings: Settings) -> str:
    return "" if settings.data is None else os.path.abspath(settings.data)  # noqa: PTH100


@dataclass
class Controls:
    settings: Settings
    reseeds: int = 0
    """How often new inputs were asked for."""
    paused: bool = False
    pins: dict[Pair, tuple[str, ...]] = field(default_factory=dict)
    """The pairs whose layers are compared on every run, each with the layers to mark."""
    switched_off: frozenset[str] = frozenset()

    def seed(self, config: Config) -> int:
        return (config.seed or 0 if self.settings.seed is None else self.settings.seed) + self.reseeds
