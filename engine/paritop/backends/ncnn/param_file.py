"""The graph in an ncnn .param file."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

_MAGIC = "7767517"
_FIRST_ARRAY_KEY = -23300


@dataclass(frozen=True, eq=False)
class NcnnLayer:
    type: str
    name: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    params: dict[int, Any]
    settings: str
    """Its parameters as they are written, since ncnn reads some numbers otherwise than Python does."""

    def get(self, key: int, default: Any = 0) -> Any:
        return self.params.get(key, default)


def read_layers(path: Path) -> list[NcnnLayer]:
    """Read the layers, without the Splits, which only hand one blob to several readers."""
    lines = [line for line in path.read_text("utf-8", "replace").splitlines() if line.strip()]
    if not lines or lines[0].strip() != _MAGIC:
        raise ValueError(f"it does not start with {_MAGIC}, as a .param file of text does")
    try:
        count, layers = int(lines[1].split()[0]), [_layer(line) for line in lines[2:]]
    except (ValueError, IndexError):
        raise ValueError("it is cut short, or one of its lines is damaged") from None
    if count != len(layers):
        raise ValueError(f"it has {len(layers)} of its {count} layers")
    read = {name for layer in layers for name in layer.bottoms}
    same: dict[str, str] = {}
    kept = []
    for layer in layers:
        bottoms, tops = tuple(same.get(name, name) for name in layer.bottoms), layer.tops
        if layer.type == "Split":
            same |= {name: bottoms[0] for name in tops if name in read}
            tops = tuple(name for name in tops if name not in read)
        if tops:
            kept.append(replace(layer, bottoms=bottoms, tops=tops))
    return kept


def param_text(layers: Sequence[NcnnLayer]) -> str:
    """The text of a .param file. It has no Splits, so it runs only with ncnn's light mode off."""
    lines = [_MAGIC, f"{len(layers)} {sum(len(layer.tops) for layer in layers)}"]
    for layer in layers:
        words = [layer.type, layer.name, len(layer.bottoms), len(layer.tops), *layer.bottoms, *layer.tops]
        lines.append(" ".join(map(str, [*words, layer.settings])))
    return "\n".join(lines) + "\n"


def _layer(line: str) -> NcnnLayer:
    kind, name, bottoms, tops, *rest = shlex.split(line) if '"' in line else line.split()
    first, last = int(bottoms), int(bottoms) + int(tops)
    if len(rest) < last:
        raise IndexError
    params: dict[int, Any] = {}
    for key, text in (each.split("=", 1) for each in rest[last:]):
        values = [_number(each) for each in text.split(",") if each]
        if int(key) <= _FIRST_ARRAY_KEY:  # Its length comes first.
            params[_FIRST_ARRAY_KEY - int(key)] = values[1:]
        else:
            params[int(key)] = values if "," in text else values[0]
    settings = "".join(line.split(None, 4 + last)[4 + last :])
    return NcnnLayer(kind, name, tuple(rest[:first]), tuple(rest[first:last]), params, settings)


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
