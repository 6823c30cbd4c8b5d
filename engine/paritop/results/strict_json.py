"""Results as JSON data that any parser takes."""

import math
from dataclasses import asdict
from enum import StrEnum
from typing import Any


def strict_json(result: Any) -> dict[str, Any]:
    """The fields of a dataclass. Whatever is undefined or infinite is None."""
    return {name: _strict(value) for name, value in asdict(result).items()}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.value if isinstance(value, StrEnum) else value
