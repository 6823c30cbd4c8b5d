"""Inspecting an FX graph of ATen operators, which `standalone` outlines and runs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from paritop.backends.shared.aten.float_copy import AtenEdits, float64_edits
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.inspector import AtenInspector
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, AtenTensor
from paritop.core.origin import code_origin
from paritop.core.tensors import Tensors, TensorSpec

Evaluate = Callable[[tuple[Tensors, Tensors, Tensors], list[str], dict[str, Any]], Tensors]
"""From the inputs, overrides and constants, the names of nodes and a `NodeRunner`'s edits, to those nodes' values."""


def program_of(outline: dict[str, Any]) -> AtenProgram:
    return AtenProgram(
        calls=tuple(map(_call, outline["calls"])),
        bodies=tuple(map(_call, outline["bodies"])),
        tensors=msgspec.convert(outline["tensors"], dict[str, AtenTensor]),
        inputs=msgspec.convert(outline["inputs"], tuple[TensorSpec, ...]),
        outputs=msgspec.convert(outline["outputs"], tuple[tuple[str, TensorSpec], ...]),
        state=tuple(map(tuple, outline["state"])),
    )


def _call(outline: dict[str, Any]) -> AtenCall:
    origin = code_origin(*outline.pop("module"))
    return AtenCall(**{**outline, "outputs": tuple(outline["outputs"])}, origin=origin)


class TorchInspector(AtenInspector):
    def __init__(self, evaluate: Evaluate, reader: AtenGraphReader, edits: AtenEdits | None = None) -> None:
        self._run, self._floats, self._applied = evaluate, "float32", edits
        super().__init__(reader, edits)

    def _edited(self, edits: AtenEdits) -> "TorchInspector":
        return TorchInspector(self._run, self._reader, edits)

    @cached_property
    def _in_float64(self) -> "TorchInspector":
        wide = TorchInspector(self._run, self._reader, self._edits)
        wide._floats, wide._applied = "float64", float64_edits(self._reader, self._edits)
        return wide

    def compute_in_float64(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        return self._in_float64.compute(inputs, overrides, names)

    def _evaluate(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        edits = {**vars(self._applied), "floats": self._floats} if self._applied else {}
        return self._run((inputs, overrides, edits.pop("constants", {})), names, edits)
