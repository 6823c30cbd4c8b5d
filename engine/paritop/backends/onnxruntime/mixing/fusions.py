"""Keeping ONNX Runtime's optimiser from quantizing what a mixed file has in float."""

from collections.abc import Callable, Collection, Mapping

from paritop.backends.onnxruntime.reading.nodes import Node, bodies, make_node, nested
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily

_GET_THEIR_WEIGHTS_QUANTIZED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
"""The operators whose float weights the optimiser may quantize. A MatMul becomes a Gemm if a bias is added to it."""


def keep_float_kernels(nodes: list[Node], in_float: Collection[str], new: Callable[[str], str]) -> list[Node]:
    """Put a one-operand Sum before each float kernel that reads from a DequantizeLinear, also through moves.

    Otherwise ONNX Runtime quantizes its weights to make an integer kernel of it. That Sum is the cheapest node that the
    optimiser leaves alone.
    """
    writers = {name: node for node in nested(nodes) for name in node.output}

    def guarded(nodes: list[Node]) -> list[Node]:
        found = []
        for node in nodes:
            for body in bodies(node):
                inner = guarded(list(body.node))
                del body.node[:]
                body.node.extend(inner)
            is_at_risk = node.name in in_float and node.op_type in _GET_THEIR_WEIGHTS_QUANTIZED
            if is_at_risk and _is_dequantized(name := node.input[0], writers):
                node.input[0] = new(name)
                found.append(make_node("Sum", [name], node.input[0]))
            found.append(node)
        return found

    return guarded(nodes)


def _is_dequantized(name: str, writers: Mapping[str, Node]) -> bool:
    while (node := writers.get(name)) and node.op_type != "DequantizeLinear":
        if node.op_type != "MaxPool" and family_of(node.op_type) not in (OpFamily.MOVE, OpFamily.CAST):
            return False
        name = node.input[0]
    return node is not None
