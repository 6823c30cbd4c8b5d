"""Inspecting a graph of ATen operators, or its float copy, whichever runtime computes it."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.float_copy import AtenEdits, Clips, float_edits
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.program import AtenCall
from paritop.backends.shared.aten.quantizers import dequantized
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph, NumberType, Op, OpFamily
from paritop.core.tensors import Array, Tensors


class AtenInspector(BaseInspector):
    """The inspector of an ATen program, or with `edits` of its float copy."""

    def __init__(self, reader: AtenGraphReader, edits: AtenEdits | None) -> None:
        self._reader, self._edits = reader, edits
        self._program, self._rounding, self._keys = reader.program, reader.rounding, reader.names.keys
        self._ops = {op.name: op for op in (*reader.graph.bodies, *reader.graph.ops)}
        self._places = dict.fromkeys(self._keys.values(), -1) | {
            name: at for at, name in enumerate(self._program.writers)
        }
        in_bodies = {name for op in reader.graph.bodies for name in op.outputs}
        super().__init__(dict.fromkeys(name for name in self._keys if name not in in_bodies), reader.names.aliases)

    @abstractmethod
    def _evaluate(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        """Compute tensors by the program's own names, with values as they are stored. Constant ones get no inputs."""

    @abstractmethod
    def _edited(self, edits: AtenEdits) -> "AtenInspector": ...

    def float_copy(self, constants: Tensors, clips: Clips) -> "AtenInspector":
        return self._edited(float_edits(self._reader, constants, clips))

    def graph(self) -> Graph:
        graph, edits = self._reader.graph, self._edits
        if not edits:
            return graph

        def widened(ops: tuple[Op, ...]) -> tuple[Op, ...]:
            return tuple(
                op if op.name in edits.kept else replace(op, arithmetic=NumberType.FP32, quantizes_input=False)
                for op in ops
            )

        rounded = {name: each for name, each in graph.constants.items() if each.stored_as.rounds}
        constants = graph.constants | {name: replace(each, stored_as=NumberType.FP32) for name, each in rounded.items()}
        return replace(graph, ops=widened(graph.ops), bodies=widened(graph.bodies), constants=constants, grids={})

    def constant(self, name: str) -> DecodedConstant:
        if name in self._reader.numbers:
            replaced = self._edits.numbers if self._edits else {}
            return DecodedConstant(np.asarray(replaced.get(name, self._reader.numbers[name])))
        return self._constant(self._keys[name])

    def _constant(self, tensor: str) -> DecodedConstant:
        if self._edits and tensor in self._edits.constants:
            return DecodedConstant(self._edits.constants[tensor])
        return self._rounding.constants.decoded(tensor)

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._ops, "operator")
        call, group = self._reader.call(self._ops[op]), self._ops[op].family
        if group is OpFamily.NORM:
            return self._normalization(call)
        if call.operator == "lstm":  # Its gates are in the canonical order.
            return {"kernel": self._fixed(call.arguments["params"][0]["tensor"])}
        if self._ops[op].arithmetic is NumberType.UNKNOWN or operators.is_scaled(call):
            return {}
        key = operators.kernel_argument(call, group, self._rounding.fixed)
        kernel = self._fixed(call.tensor(key))
        return {
            "kernel": None if kernel is None else _canonical(kernel, call, key),
            "bias": self._fixed(call.tensor("self" if call.operator == "addmm" else "bias")),
        }

    def _normalization(self, call: AtenCall) -> dict[str, Array | None]:
        keys = ("weight", "bias", "running_mean", "running_var")
        weight, bias, mean, variance = (self._fixed(call.tensor(key)) for key in keys)
        found = {"variance": variance, "offset": bias}
        is_inference = call.operator == "batch_norm" and not call.arguments.get("training")
        if mean is None or variance is None or not is_inference or not self._rounding.fixed.issuperset(call.inputs[1:]):
            return found
        factor = (1 if weight is None else weight) / np.sqrt(variance.astype(np.float64) + call.arguments["eps"])
        return found | {"factor": factor, "shift": (0 if bias is None else bias) - mean * factor}

    def _fixed(self, tensor: str) -> Array | None:
        """The values of a tensor that is the same in every run. A kernel is often stored, and then permuted."""
        if tensor not in self._rounding.fixed:
            return None
        if tensor in self._rounding.constants.types:
            return self._constant(tensor).values
        writer = self._program.writers[tensor]
        if order := operators.attributes(writer, OpFamily.MOVE, self._program).get("perm"):
            return None if (stored := self._fixed(writer.inputs[0])) is None else stored.transpose(order)
        name = self._reader.names.of[tensor]
        return self.compute({}, {}, [name]).get(name)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        integers, constants = self._rounding.integers, self._rounding.constants
        if self._edits:
            inputs = {name: self._stored(name, value, {}) for name, value in inputs.items()}
        fed = {self._keys[name]: value for name, value in overrides.items()}
        tensors = [self._keys[name] for name in names]

        def scales(of: list[str]) -> list[str]:
            found = (name for each in of if each in integers for name in integers[each].tensors)
            return [name for name in found if not constants.is_fixed(name)]

        stored: Tensors = {}
        for tensor in sorted(fed, key=self._places.__getitem__):  # A computed scale needs what comes before it.
            needed = scales([tensor])
            known = self._evaluate(inputs, stored, needed) if needed else {}
            stored[tensor] = self._stored(tensor, fed[tensor], known | stored)
        computed = [each for each in dict.fromkeys(tensors + scales(tensors)) if each not in constants.types]
        values = self._evaluate(inputs, stored, computed) if computed else {}
        values |= {each: self._constant(each).values for each in tensors if each in constants.types}
        found = {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor in values}
        return {name: self._real(tensor, values[tensor], values | stored) for name, tensor in found.items()}

    def _parameters(self, tensor: str, shape: tuple[int, ...], known: Tensors) -> tuple[Array, Array]:
        return self._rounding.integers[tensor].parameters(
            shape, lambda name: known[name] if name in known else self._rounding.constants.values(name)
        )

    def _stored(self, tensor: str, real: Array, known: Tensors) -> Array:
        if tensor not in self._rounding.integers:
            return real
        scale, zero = self._parameters(tensor, real.shape, known)
        if self._edits:
            return np.asarray(real.astype(np.float64) / scale + zero)
        return self._rounding.integers[tensor].rounded(real, scale, zero)

    def _real(self, tensor: str, stored: Array, known: Tensors) -> Array:
        is_quantized = tensor in self._rounding.integers
        return dequantized(stored, *self._parameters(tensor, stored.shape, known)) if is_quantized else stored


def _canonical(kernel: Array, call: AtenCall, argument: str) -> Array:
    if "transpose" in call.operator or call.arguments.get("transposed"):
        return kernel_layout.from_transposed(kernel, call.arguments["groups"])
    return kernel if argument == "weight" else kernel_layout.from_matrix(kernel, out_first=argument == "self")
