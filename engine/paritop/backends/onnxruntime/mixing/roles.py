"""What a plan makes of each node of an ONNX model."""

from collections.abc import Collection, Mapping

from paritop.backends.onnxruntime.reading.nodes import Node, bodies, nested
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.shared.mix_plans import carries_grid
from paritop.backends.shared.operator_families import kind_of
from paritop.core.activations import Activations
from paritop.core.graph import OpFamily

_FUSED_INTO_A_RANGE = ("Clip", "Relu")


class Roles:
    def __init__(self, source: Quantization, activations: Mapping[str, Activations], constants: Collection[str]):
        self._source = source
        nodes = [node for node in source.nodes if node.name not in source.unknown]
        renewed = {node.name for node in nodes if any(name in constants for name in source.operands(node))}
        self._casts = casts = {node.name for node in nodes if source.family(node) is OpFamily.CAST}
        self._carriers = self._find_carriers(nodes) - renewed
        self.passers = casts | self._carriers
        """The nodes that compute nothing.

        They stay for the readers that the plan does not list, and the others bypass them.
        """
        self.listed = {
            inner.name: activations[node.name]
            for node in reversed(nodes)
            if node.name in activations
            for inner in nested([node])
            if inner.name not in casts
        }
        """The activation type of each node that the plan lists.

        A branch or a loop stands for all that is in its bodies.
        """
        self.in_float: set[str] = set()
        """The nodes that become float operators. Those that are not listed still read rounded activations."""
        for node in (each for each in nodes if each.name not in self.passers):
            if node.output[0] in source.exact:  # It rounds no activation, and in float it would decode a whole table.
                is_changed = any(self.writer(name) in self.in_float for name in node.input)
            else:
                is_changed = node.name in self.listed and node.op_type != "ConstantOfShape"
            if is_changed or node.name in renewed:
                self.in_float.add(node.name)
        outputs = source.file.outputs
        self.unrounded_outputs = [name for name in outputs if name in constants or self.writer(name) in self.listed]
        self.wanted = set(self.unrounded_outputs)
        """The tensors that something reads without their rounding, if it can."""
        for node in reversed(nodes):
            if not self.wanted.isdisjoint(node.output) if node.name in self.passers else node.name in self.listed:
                self.wanted.update(node.input, (value.name for body in bodies(node) for value in body.output))

    def writer(self, name: str) -> str:
        """The operator that gives a tensor, before any casts. It is "" for an input or a constant."""
        return node.name if (node := self._source.writers.get(self.origin(name))) else ""

    def origin(self, name: str) -> str:
        """The tensor that this one is cast from, through any number of casts."""
        while (node := self._source.writers.get(name)) and node.name in self._casts:
            name = node.input[0]
        return name

    def is_from_integer_kernel(self, name: str) -> bool:
        """Whether a runtime fuses its writer with its quantizer, which it does only if nothing else reads it."""
        source, node = self._source, self._source.writers.get(name)
        if not node or node.name in self.in_float or node.name in self.passers:
            return False
        if node.op_type in _FUSED_INTO_A_RANGE and self.is_from_integer_kernel(node.input[0]):
            return True
        activations = [each for each in node.input[1:] if each and not source.file.is_constant(each)]
        read = [each for each in (*node.input[:1], *activations) if source.types.get(each) == source.types.get(name)]
        return bool(read) and all(self._is_dequantized(each, self._carriers) for each in read)

    def _find_carriers(self, nodes: list[Node]) -> set[str]:
        """The nodes that only move dequantized values, and whose results are not quantized again.

        NNCF quantizes a kernel's input before such operators, and not again after them.
        """
        source, found = self._source, set[str]()
        quantized = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
        for node in nodes:
            is_light = node.name not in source.forms and carries_grid(kind_of(node.op_type), source.family(node))
            read = (name for name in node.input if not source.file.is_constant(name))
            if is_light and quantized.isdisjoint(node.output) and any(self._is_dequantized(x, found) for x in read):
                found.add(node.name)
        return found

    def _is_dequantized(self, name: str, carriers: Collection[str]) -> bool:
        node = self._source.writers.get(name)
        return node is not None and (node.op_type == "DequantizeLinear" or node.name in carriers)
