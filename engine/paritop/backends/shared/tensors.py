"""What the backends share when they hand out tensors."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES


def require_known(wanted: Iterable[str], known: Collection[str], kind: str = "tensor") -> None:
    for name in wanted:
        if name not in known:
            holding = sorted((other for other in known if name.lower() in other.lower()), key=len)
            close = list(dict.fromkeys([*difflib.get_close_matches(name, known), *holding]))[:3]
            step = "Did you mean {}?" if close else "Use one of the model's own names, such as {}"
            raise ValueError(f"it has no {kind} named {name!r}. " + step.format(_quoted(close or list(known)[-3:])))


def _quoted(names: list[str]) -> str:
    return " or ".join(map(repr, names))


def portable(name: str, value: Any) -> Array:
    """An array that can be sent: in C order, with the floats that NumPy lacks widened to float32."""
    array = np.asarray(value, order="C")
    if array.dtype.name in ELEMENT_TYPES.values():
        return array
    if "float" in array.dtype.name:
        return array.astype(np.float32)
    raise ValueError(f"{name} holds no plain numbers, so it cannot be compared. Choose other tensors")


def unique(names: Iterable[str]) -> list[str]:
    """The names, with its position added to each one that is empty or taken."""
    chosen: list[str] = []
    for position, name in enumerate(names):
        chosen.append(name if name and name not in chosen else f"{name}#{position}")
    return chosen
