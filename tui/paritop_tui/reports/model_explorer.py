"""Node data for Model Explorer: each aligned layer's signal-to-noise ratio, to lay over either model of a pair."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paritop import ParitopError
from paritop.frontend import format_of
from paritop.results import Layer, Operator, Pair, Report, Result
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import decibels
from paritop_tui.reports.summary import worst_first

_AT_FAULT = "#d1242f"
_THRESHOLDS = ((10, "#f59e42"), (20, "#fbc56d"), (40, "#fde9b0"), (80, "#e2f2e4"), (10_000, "#b7e4c1"))


def render(report: Report, path: Path) -> dict[Path, str]:
    """The node data of each inspected pair, by file. The worst gets `path`, and the others names made from it."""
    inspected: dict[Pair, Result] = {}
    for result in worst_first(report):
        if result.layers:
            inspected.setdefault(result.cell.pair, result)
    if not inspected:
        raise ParitopError(f"{path} has no data for Model Explorer, since no layers were inspected")
    files: dict[Path, str] = {}
    for result in inspected.values():
        file, name = path, re.sub(r"[^\w.-]", "_", result.converted, flags=re.ASCII)[-100:]
        while file in files:
            file = path.with_name(f"{path.stem}.{name}{path.suffix or '.json'}")
            name += "_"
        files[file] = json.dumps(_node_data(result), indent=2, allow_nan=False) + "\n"
    return files


def _node_data(result: Result) -> dict[str, Any]:
    layers = [layer for layer in result.layers if layer.converted is not None]
    nodes = {key: _node(each) for each in layers for key in _keys(result.source, each.source, each.source_ops)}
    for layer in layers:  # where both models use a name, it means the conversion's
        nodes |= dict.fromkeys(_keys(result.converted, layer.converted or "", layer.converted_ops), _node(layer))
    nodes.pop("results", None)  # Model Explorer would take the file for one with a graph of that name
    return {
        "name": printable(f"SNR in dB: {result.converted} on {result.cell.target}"),
        "results": nodes,
        "thresholds": [{"value": limit, "bgColor": colour} for limit, colour in _THRESHOLDS],
        "hideAggregatedStats": ["sum", "avg"],
        "hideInChildrenStatsTable": True,  # which has shares of a sum
    }


def _keys(model: str, tensor: str, operators: tuple[Operator, ...]) -> Iterator[str]:
    """The keys by which Model Explorer finds a layer's node: its output tensor, or for ONNX the node's own name."""
    if (format := format_of(model)) and format.explorer_finds_operators:
        yield from (operator.name for operator in operators if operator.name)
    else:
        yield tensor


def _node(layer: Layer) -> dict[str, Any]:
    node: dict[str, Any]
    if layer.snr_db is not None and math.isfinite(layer.snr_db):
        node = {"value": math.floor(layer.snr_db * 10) / 10}
    else:
        node = {"value": decibels(layer.snr_db), "bgColor": _THRESHOLDS[-1 if layer.snr_db == math.inf else 0][1]}
    return node | ({"bgColor": _AT_FAULT} if layer.at_fault else {})
