"""What a plan makes of each node of an ONNX model."""

from collections.abc import Collection, Mapping

from paritop.backends.onnxruntime.reading.nodes import Node, bodies, nested, operand
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.core.graph import OpFamily
from paritop.core.mixing import Activations

_FUSED_INTO_A_RANGE = ("Clip", "Relu")


class Roles:
    """Quantizers and other casts are never listed. They stay for the readers that are not, and the rest go past them."""

    def __init__(self, source: Quantization, activations: Mapping[str, Activations], constants: Collection[str]):
        self._source = source
        nodes = [node for node in source.nodes if node.name not in source.unknown]
        self.casts = {node.name for node in nodes if source.family(node) is OpFamily.CAST}
        listed = {
            inner.name: activations[node.name]
            for node in reversed(source.nodes)
            if node.name in activations
            for inner in nested([node])
        }
        computing = [node for node in nodes if node.name not in self.casts]
        self.listed = {node.name: listed[node.name] for node in computing if node.name in listed}
        """A branch or a loop stands for all that is in its bodies."""
        self.in_float = {
            node.name
            for node in computing
            if any(name in constants for name in source.operands(node))
            or (node.name in listed and not self._only_picks_codes(node))
        }
        """The nodes that become float operators. Those that are not listed still read rounded activations."""
        for node in (each for each in computing if each.output[0] in source.exact):
            if any(self.writer(name) in self.in_float for name in node.input):
                self.in_float.add(node.name)
        self.unrounded_outputs = [
            name
            for name in source.file.outputs
            if name in constants or (self.writer(name) in self.listed and self.writer(name) in self.in_float)
        ]
        self.wanted = set(self.unrounded_outputs)
        """The tensors that something reads without their rounding, if it can."""
        for node in reversed(nodes):
            if node.name in self.listed or (node.name in self.casts and not self.wanted.isdisjoint(node.output)):
                self.wanted.update(node.input, (value.name for body in bodies(node) for value in body.output))

    def writer(self, name: str) -> str:
        """The operator that computes a tensor, before any casts. It is "" for an input or a constant."""
        while (node := self._source.writers.get(name)) and node.name in self.casts:
            name = node.input[0]
        return node.name if node else ""

    def is_from_integer_kernel(self, name: str) -> bool:
        """Whether a runtime fuses its writer with the quantizer that reads it. It does not if anything else reads it."""
        source, node = self._source, self._source.writers.get(name)
        if not node or node.name in self.in_float or node.name in self.casts:
            return False
        if node.op_type in _FUSED_INTO_A_RANGE and self.is_from_integer_kernel(node.input[0]):
            return True
        code = source.types.get(name)
        read = (each for each in node.input if each and source.types.get(each) == code)
        found = [
            source.writers.get(each) for each in read if not source.file.is_constant(each) or each == operand(node, 0)
        ]
        return bool(found) and all(each and each.op_type == "DequantizeLinear" for each in found)

    def _only_picks_codes(self, node: Node) -> bool:
        """It rounds no activation as it is, and in float it would take the whole of its table or its fill decoded."""
        return node.output[0] in self._source.exact or node.op_type == "ConstantOfShape"
