"""The real meaning of a quantized tensor, and the nodes that lead from one to the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from paritop.backends.onnxruntime.reading.narrow_types import NARROW_TYPES
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, make_constant, make_node
from paritop.core.wire import ELEMENT_TYPES

FIRST_WITH_AXIS = 13
_FIRST_WITH_OUTPUT_DTYPE = 21


@dataclass(frozen=True)
class Coding:
    """Quantization parameters: the tensor means (codes - zero) * scale.

    `zero` and `scale` are names of tensors, and "" stands for 0 or for 1.
    """

    scale: str
    zero: str = ""
    axis: int = 1
    """The axis along which the parameters vary, if they do."""
    block: int = 0
    """The block size: how many neighbours along `axis` share parameters, if those vary along the other axes too."""
    domain: str = ""
    accumulator: bool = False
    """The result of an integer product, which the model itself multiplies by the scale."""
    places: tuple[int, int] = (1, 2)
    """The positions of the scale and the zero point among the operands of the node that names them."""


@dataclass(frozen=True)
class Recoder:
    """Makes the nodes that quantize and dequantize, for a file with these element types and this operator set."""

    types: Mapping[str, int]
    opset: int

    def quantizing(self, name: str, coding: Coding, real: str, result: str, find: Callable[[str], str]) -> list[Node]:
        """The nodes that quantize `real` to the codes of the tensor `name`. `find` gives a parameter's current name."""
        code, (nodes, scale) = self.code(name, coding), self._wide_scale(coding, result, find)
        if coding.accumulator or code == Tensor.INT32:
            return [
                *nodes,
                make_node("Div", [real, scale], f"{result}#steps"),
                make_node("Round", [f"{result}#steps"], f"{result}#whole"),
                make_node("Cast", [f"{result}#whole"], result, to=code),
            ]
        operands, numbers = [real, scale], self._numbers(coding)
        if coding.zero:
            operands.append(find(coding.zero))
        elif self.opset >= _FIRST_WITH_OUTPUT_DTYPE and not coding.domain:
            numbers["output_dtype"] = code
        elif code != Tensor.UINT8:
            nodes.append(make_constant(f"{result}#zero", np.zeros((), ELEMENT_TYPES[code])))
            operands.append(f"{result}#zero")
        return [*nodes, make_node("QuantizeLinear", operands, result, domain=coding.domain, **numbers)]

    def dequantizing(self, coding: Coding, codes: str, result: str, find: Callable[[str], str]) -> list[Node]:
        nodes, scale = self._wide_scale(coding, result, find)
        if coding.accumulator:
            cast = make_node("Cast", [codes], f"{result}#float", to=Tensor.FLOAT)
            return [*nodes, cast, make_node("Mul", [cast.output[0], scale], result)]
        operands = [codes, scale, *([find(coding.zero)] if coding.zero else [])]
        return [*nodes, make_node("DequantizeLinear", operands, result, domain=coding.domain, **self._numbers(coding))]

    def code(self, name: str, coding: Coding) -> int:
        """The type that a quantized tensor is stored in."""
        found = self.types.get(coding.zero) or self.types.get(name, 0)
        return found if found in NARROW_TYPES or coding.accumulator else Tensor.UINT8

    def _numbers(self, coding: Coding) -> dict[str, int]:
        """The `axis` and `block_size` attributes, where they differ from the defaults.

        Early operator sets have neither.
        """
        has_axis = coding.axis != 1 and (self.opset >= FIRST_WITH_AXIS or bool(coding.domain))
        return ({"axis": coding.axis} if has_axis else {}) | ({"block_size": coding.block} if coding.block else {})

    def _wide_scale(self, coding: Coding, result: str, find: Callable[[str], str]) -> tuple[list[Node], str]:
        """The nodes that cast a scale to float32, and its name then.

        One that is float32 already is not cast, since a runtime fuses only the quantizers whose scale is stored.
        """
        if self.types.get(coding.scale, Tensor.FLOAT) == Tensor.FLOAT:
            return [], find(coding.scale)
        return [make_node("Cast", [find(coding.scale)], f"{result}#scale", to=Tensor.FLOAT)], f"{result}#scale"
