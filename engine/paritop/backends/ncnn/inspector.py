"""Inspecting an ncnn model. Any blob can be read, and any can be fed."""

from collections.abc import Sequence

from paritop.backends.ncnn import model_info, operators
from paritop.backends.ncnn.network import BatchedNetwork
from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.backends.ncnn.weights_file import NcnnWeights, is_quantized
from paritop.backends.shared.graph_walk import trimmed
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import FloatType, Graph, Op, OpNumerics
from paritop.core.tensors import Array, Tensors


class NcnnInspector(BaseInspector):
    def __init__(self, network: BatchedNetwork, layers: Sequence[NcnnLayer], weights: NcnnWeights) -> None:
        self._network, self._stored = network, weights.by_layer
        self._writers = {name: layer for layer in layers for name in layer.tops}
        self._ops = {op.name: op for op in trimmed(list(map(self._op, layers)), *model_info.interface(layers))}
        super().__init__(self._writers, {})

    def graph(self) -> Graph:
        return Graph(ops=tuple(self._ops.values()))

    def _op(self, layer: NcnnLayer) -> Op:
        arrays = self._stored.get(layer.name)
        operands = [self._stored.get(self._writers[name].name, {}) for name in layer.bottoms if name in self._writers]
        constants = [*(arrays or {}).values(), *(each["values"] for each in operands if "values" in each)]
        has_halves = any(each.dtype == "float16" for each in constants)
        return Op(
            name=layer.name,
            type=operators.shown_type(layer),
            family=operators.family(layer),
            inputs=layer.bottoms,
            outputs=layer.tops,
            attributes=operators.attributes(layer),
            weights=arrays["kernel"].size if arrays and "kernel" in arrays else 0,
            numerics=OpNumerics(
                arithmetic=None if arrays is None or is_quantized(layer) else FloatType.FP32,
                constants=FloatType.FP16 if has_halves else FloatType.FP32,
                truncates_constants=has_halves,
            ),
        )

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._ops, "operator")
        layer = self._writers[self._ops[op].outputs[0]]
        arrays = self._stored.get(layer.name, {})
        found: dict[str, Array | None] = {role: arrays.get(role) for role in ("bias", "variance", "offset")}
        return found | ({"kernel": operators.canonical_kernel(layer, arrays["kernel"])} if "kernel" in arrays else {})

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        values = {name: inputs[name] for name in names if name in inputs}
        # A blob that is fed is not computed, so each of those takes a run of its own.
        runs = [([name], {name}) for name in names if name in overrides and name not in values]
        runs.append(([name for name in names if name not in overrides and name not in values], set()))
        for wanted, unfed in (run for run in runs if run[0]):
            given = inputs | {name: value for name, value in overrides.items() if name not in unfed}
            values |= self._network.extract(given, wanted)
        return {name: value for name, value in values.items() if value.dtype != "int8"}  # Its scale is not known.
