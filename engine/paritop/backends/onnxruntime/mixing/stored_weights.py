"""Decoding the constants that stay rounded in a mixed file for an operator that is in float."""

from collections.abc import Callable

import numpy as np

from paritop.backends.onnxruntime.reading.nodes import MICROSOFT, Node, Tensor, make_constant, make_node
from paritop.backends.onnxruntime.rounding.coding import FIRST_WITH_AXIS, Coding
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.rounding.quantized_operators import Operand
from paritop.backends.onnxruntime.rounding.stored import BYTES, linear_coding, spread
from paritop.core.graph import SMALL_CONSTANT
from paritop.core.wire import ELEMENT_TYPES


def decoding(source: Quantization, read: Operand, reader: Node, new: Callable[[], str]) -> list[Node]:
    """The nodes that give this operand in float32, or none if it is not quantized. `new` gives a fresh name.

    ONNX Runtime fuses a DequantizeLinear with a product into a kernel that rounds the activations. So bytes are decoded
    by plain arithmetic, which it does once while it loads, and other codes are hidden behind a Sum of one operand.
    """
    codes, coding, nodes = read.name, read.coding, []
    if coding or read.bias_step:
        codes = codes.removesuffix(f"#{reader.name}")
    else:
        while (writer := source.writers.get(codes)) and writer.op_type in ("Cast", "Identity"):
            codes = writer.input[0]
        if not writer or writer.op_type != "DequantizeLinear":
            return []
        codes, coding = writer.input[0], linear_coding(writer)
    stored, scales = source.stored[codes], source.stored[coding.scale].size if coding else 0
    if codes not in source.types:  # The 0 that an operator on codes pads or clips with.
        nodes.append(make_constant(codes := new(), np.asarray(stored.values(), ELEMENT_TYPES[stored.code])))
    if not coding:
        assert read.bias_step
        nodes.append(make_constant(scale := new(), step := read.bias_step(source.stored)))
        coding = Coding(scale, axis=-1 if step.ndim else 1)
    elif stored.code in BYTES and not coding.block and stored.size > max(SMALL_CONSTANT, scales):
        return _by_arithmetic(source, codes, coding, read.transposed, new)
    if coding.axis != 1 and source.file.opset < FIRST_WITH_AXIS:
        coding = Coding(coding.scale, coding.zero, coding.axis, domain=MICROSOFT)
    nodes += source.recoder.dequantizing(coding, codes, real := new(), str)
    if read.transposed:
        nodes.append(make_node("Transpose", [real], new(), perm=_last_two_swapped(len(stored.shape))))
    elif len(stored.shape) == 2 and stored.code != Tensor.INT32:
        nodes.append(make_node("Sum", [real], new()))
    return nodes


def _by_arithmetic(
    source: Quantization, codes: str, coding: Coding, transposed: bool, new: Callable[[], str]
) -> list[Node]:
    shape, nodes = source.stored[codes].shape, []
    if transposed:
        nodes.append(make_node("Transpose", [codes], codes := new(), perm=_last_two_swapped(len(shape))))
    nodes.append(make_node("Cast", [codes], real := new(), to=Tensor.FLOAT))
    for kind, name in (("Sub", coding.zero), ("Mul", coding.scale)):
        if name and ((values := spread(source.stored[name].values(), coding, shape)).any() or kind == "Mul"):
            values = values.swapaxes(-1, -2) if transposed and values.ndim else values
            is_half = source.stored[name].code == Tensor.FLOAT16  # The weights were rounded with that type's error.
            nodes.append(make_constant(given := new(), values.astype(np.float16) if is_half else values))
            if is_half:
                nodes.append(make_node("Cast", [given], given := new(), to=Tensor.FLOAT))
            nodes.append(make_node(kind, [real, given], real := new()))
    return nodes


def _last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]
