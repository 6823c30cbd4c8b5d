"""Opening an OpenVINO IR, and naming its tensors."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from paritop.backends.openvino.startup import CORE
from paritop.backends.shared.tensors import unique


class OpenedModel(NamedTuple):
    model: Any
    inputs: dict[str, int]
    """The position of each input, by its name in the model's description."""
    outputs: dict[str, int]
    offsets: dict[str, int]
    """Where Constant layers lie in the .bin file, by their names."""

    def cloned(self) -> "OpenedModel":
        return self._replace(model=self.model.clone())


_latest: dict[tuple[Path, int], Any] = {}
"""The one model that was read last, since a load usually follows its description."""


def read(path: Path) -> OpenedModel:
    """Open an IR. The model is cached and shared, so clone it before changing it."""
    offsets = _checked_offsets(path)
    key = path, path.stat().st_mtime_ns
    if key not in _latest:
        _latest.clear()
        try:
            _latest[key] = CORE.read_model(path)
        except RuntimeError as problem:
            raise ValueError(cause(problem)) from None
    model = _latest[key]
    inputs, outputs = ({name: at for at, name in enumerate(port_names(each))} for each in (model.inputs, model.outputs))
    return OpenedModel(model, inputs, outputs, offsets)


def cause(problem: Exception) -> str:
    """OpenVINO's message, without the places in its sources that the error passed through."""
    lines = [line.strip() for line in str(problem).splitlines()]
    return " ".join(line for line in lines if line and not line.startswith(("Exception from", "Check '"))) or str(
        problem
    )


def _checked_offsets(path: Path) -> dict[str, int]:
    try:
        root = ElementTree.parse(path).getroot()
        stored = [
            (layer.get("name", ""), int(data.get("offset", 0)), int(data.get("size", 0)))
            for layer in root.iterfind(".//layer[@type='Const']")
            for data in layer.iterfind("data")
        ]
        needed = max((offset + size for _, offset, size in stored), default=0)
    except (ElementTree.ParseError, ValueError):
        raise ValueError("it is cut short, or is not an OpenVINO IR") from None
    if root.tag.lower() != "net":
        raise ValueError("it is XML, but not an OpenVINO IR")
    weights = path.with_suffix(".bin")
    if needed and not weights.is_file():
        raise ValueError("its weights are missing. Put the .bin file of the same name beside it")
    if needed and (size := weights.stat().st_size) < needed:
        raise ValueError(
            f"its .bin file has {size:,} bytes of the {needed:,} needed: it is cut short, or another model's"
        )
    counts = Counter(name for name, _, _ in stored)
    return {name: offset for name, offset, size in stored if size and counts[name] == 1}


def names(port: Any) -> list[str]:
    """A tensor's names, first the one that a person most likely chose. A tensor with none has its layer's."""
    source = port.get_node().input_value(0) if port.get_node().get_type_name() == "Result" else port
    layer = source.get_node().get_friendly_name()
    # Saving gives an output that has no name a number, which changes from one conversion to the next.
    if given := [name for name in port.get_names() if not re.fullmatch(r"Result_\d+", name)]:
        return sorted(
            given, key=lambda name: (name.isdigit(), "/" in name, ":" in name, name != layer, len(name), name)
        )
    return [f"{layer}:{source.get_index()}" if source.get_index() else layer]


def port_names(ports: list[Any]) -> list[str]:
    """One name for each input or output. Outputs that are one tensor share out its names."""
    chosen: list[str] = []
    for options in map(names, ports):
        chosen.append(next((name for name in options if name not in chosen), options[0]))
    return unique(chosen)


def inner_tensors(model: Any) -> dict[str, Any]:
    """Every tensor, by each of its names and by its layer's."""
    ports = [port for op in model.get_ordered_ops() if op.get_type_name() != "Result" for port in op.outputs()]
    layers = {port.get_node().get_friendly_name(): port for port in ports if not port.get_index()}
    return layers | {name: port for port in ports for name in names(port)}
