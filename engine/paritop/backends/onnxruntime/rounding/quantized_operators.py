"""The quantized operators that paritop knows, each as the float operator that it stands for.

To add one, add an entry to `_FORMS`. The graph, the decoded constants and the float copy all follow from it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_TYPES, unpacked
from paritop.backends.onnxruntime.reading.nodes import (
    MICROSOFT,
    STANDARD_DOMAINS,
    Node,
    Tensor,
    make_node,
    operand,
    settings,
)
from paritop.backends.onnxruntime.rounding.coding import Coding
from paritop.backends.onnxruntime.rounding.stored import (
    Stored,
    dequantized,
    gaps_in_blocks,
    linear_coding,
    scaled,
    spread,
)
from paritop.core.backend import DecodedConstant
from paritop.core.graph import NumberType
from paritop.core.tensors import Array

_StoredTensors = Mapping[str, Stored]
_SOUNDS_QUANTIZED = re.compile(r"Quant|^Q[A-Z]|Integer|NBits|Bnb|Fp[48Q]|Float8")
_ACCURACY_LEVELS = {2: NumberType.FP16, 3: NumberType.BF16, 4: NumberType.INT8}
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
], np.float32)  # fmt: skip


class Operand(NamedTuple):
    name: str
    coding: Coding | None = None
    """The quantization parameters with which the operator reads it, if it reads codes."""
    decode: Callable[[_StoredTensors], Stored | None] | None = None
    """Decodes a constant that no `Coding` describes. It gives None if something that it needs is not stored."""
    transposed: bool = False
    """The float operator takes this constant with its last two axes swapped."""
    bias_step: Callable[[_StoredTensors], Array] | None = None
    """For a bias that has no scale of its own, what one of its codes stands for."""


@dataclass(frozen=True)
class FloatForm:
    type: str
    """The float operator's type. A third operand of "MatMul" is a bias."""
    operands: list[Operand]
    result: Coding | None = None
    """The quantization parameters of its first output."""
    attributes: dict[str, int] = field(default_factory=dict)
    """Attributes that add to the node's own, or replace them."""
    keeps_attributes: bool = True
    domain: str = ""
    kind: str = ""
    """`Op.kind`, if the type does not tell it."""
    rounds_input_to: NumberType = NumberType.FP32
    """The type to which the operator itself rounds an input that it takes as floats."""
    channels_last: bool = False

    def node(self, quantized: Node) -> Node:
        names = [each.name for each in self.operands]
        while not names[-1]:
            names.pop()
        outputs = quantized.output[: 1 if self.type == "Identity" else None]
        node = make_node(self.type, names, *outputs, domain=self.domain, **self.attributes)
        dropped = {"channels_last", "opset", *self.attributes}
        node.attribute.extend(one for one in quantized.attribute if self.keeps_attributes and one.name not in dropped)
        node.name = quantized.name
        return node


class _Links:
    """Which nodes write and read each tensor, in bodies too."""

    def __init__(self, file: OnnxFile) -> None:
        self.file = file

    @cached_property
    def writers(self) -> dict[str, Node]:
        return {name: node for node in self.file.all_nodes for name in node.output if name}

    @cached_property
    def readers(self) -> dict[tuple[str, str], Node]:
        """By tensor and operator type, one node of that type that reads the tensor."""
        return {(name, node.op_type): node for node in self.file.all_nodes for name in node.input}


class _Site:
    """A node whose operands are named by their positions."""

    def __init__(self, node: Node, links: _Links) -> None:
        self.node, self.links, self.given = node, links, settings(node)

    def name(self, at: int) -> str:
        return operand(self.node, at)

    def plain(self, *places: int) -> list[Operand]:
        return [Operand(self.name(at)) for at in places]

    def coding(self, scale: int, zero: int | None = None, axis: int = 1) -> Coding:
        """The `Coding` whose scale is at this position. The zero point follows it, unless another position is given."""
        zero = scale + 1 if zero is None else zero
        return Coding(self.name(scale), self.name(zero), axis, places=(scale, zero))

    def coded(self, at: int, scale: int | None = None, zero: int | None = None, axis: int = -1) -> Operand:
        """The quantized operand at this position. Its scale follows it, unless another position is given."""
        name = self.name(at)
        return Operand(name, self.coding(at + 1 if scale is None else scale, zero, axis) if name else None)

    def bias(self, at: int, factor: float = 1.0) -> Operand:
        """The bias operand. The kernel adds it to its sums, so its scale is the input's times the weights'."""
        if not (name := self.name(at)):
            return Operand("")
        return Operand(name, decode=partial(_bias, self, at, factor), bias_step=partial(_bias_step, self, factor))

    def dims(self, name: str) -> list[int]:
        return list(tensor.dims) if (tensor := self.links.file.tensors.get(name)) is not None else []


def _bias_step(n: _Site, factor: float, stored: _StoredTensors) -> Array:
    first, second = (stored[n.name(place)].values() for place in (1, 4))
    return np.asarray(first.astype(np.float32) * second * np.float32(factor)).squeeze()


def _bias(n: _Site, at: int, factor: float, stored: _StoredTensors) -> Stored | None:
    codes, first, second = (stored.get(n.name(place)) for place in (at, 1, 4))
    if not (codes and first and second):
        return None

    def read() -> DecodedConstant:
        step = _bias_step(n, factor, stored)
        return DecodedConstant(np.asarray(codes.values() * step.astype(np.float64), np.float32), np.abs(step) / 2)

    return Stored(np.broadcast_shapes(codes.shape, (second.size,)), Tensor.FLOAT, NumberType.INT32, read)


def _in_blocks(n: _Site, stored: _StoredTensors) -> Stored | None:
    """Decode the weights of MatMulNBits: each row is in blocks with a scale each. GPTQ may give each column's block."""
    rows, columns, bits = n.given["N"], n.given["K"], n.given.get("bits", 4)
    data, scales, zeros, groups = parts = [stored.get(n.name(at)) for at in (1, 2, 3, 4)]
    if any(n.name(at) and not each for at, each in enumerate(parts, 1)) or not (data and scales):
        return None

    def read() -> DecodedConstant:
        codes = unpacked(data.values().reshape(rows, -1), bits)[:, :columns]
        blocks = groups.values()[:columns] if groups else np.arange(columns) // n.given["block_size"]
        middle = np.asarray(1 << bits - 1, np.float32)
        if zeros:
            middle = zeros.values().reshape(rows, -1)
            middle = (unpacked(middle, bits) if middle.dtype == np.uint8 else middle)[:, blocks]
        steps = scales.values().reshape(rows, -1).astype(np.float32)[:, blocks]
        return scaled(codes, middle, steps, gaps_in_blocks(codes, (1 << bits) - 1), scales.stored_as)

    is_readable = 8 % bits == 0 and not n.given.get("weight_prepacked")
    return Stored((rows, columns), scales.code, _of_bits(bits), read) if is_readable else None


def _from_table(n: _Site, stored: _StoredTensors) -> Stored | None:
    """Decode the weights of MatMulBnb4. The high half of each byte is first, and blocks run on from row to row."""
    data, peaks, shape = stored.get(n.name(1)), stored.get(n.name(2)), (n.given["N"], n.given["K"])
    if not (data and peaks):
        return None

    def read() -> DecodedConstant:
        table, size = _NF4 if n.given["quant_type"] else np.concatenate([_FP4, -_FP4]), shape[0] * shape[1]
        levels = np.unique(table)
        gaps = np.pad(np.diff(levels), 1)
        wider = np.maximum(gaps[:-1], gaps[1:])[np.searchsorted(levels, table)]
        codes = unpacked(data.values().reshape(-1, 1), 4)[:, ::-1].ravel()[:size].reshape(shape)
        steps = np.repeat(peaks.values(), n.given["block_size"])[:size].reshape(shape)
        return scaled(table[codes], None, steps, wider[codes], peaks.stored_as)

    return Stored(shape, peaks.code, NumberType.INT4, read)


def _table_in_blocks(n: _Site, stored: _StoredTensors) -> Stored | None:
    """Decode the table of GatherBlockQuantized: 4-bit types, or bytes that hold several codes along the last axis."""
    coding = Coding(n.name(2), n.name(3), n.given.get("quantize_axis", 1), n.given.get("block_size", 128))
    data, scales, zeros = (stored.get(n.name(at)) for at in (0, 2, 3))
    if not (data and scales) or (coding.zero and not zeros) or data.code not in NARROW_TYPES:
        return None
    if data.code != Tensor.UINT8:
        return dequantized(data, coding, stored)
    bits = n.given.get("bits", 4)
    shape = (*data.shape[:-1], data.shape[-1] * 8 // bits)

    def read() -> DecodedConstant:
        codes, middle = unpacked(data.values(), bits), np.asarray(1 << bits - 1, np.float32)
        if zeros:
            middle = spread(unpacked(zeros.values(), bits), coding, shape)
        steps = spread(scales.values(), coding, shape)
        return scaled(codes, middle, steps, gaps_in_blocks(codes, (1 << bits) - 1), scales.stored_as)

    return Stored(shape, scales.code, _of_bits(bits), read)


def _of_bits(bits: int) -> NumberType:
    return NumberType.INT8 if bits == 8 else NumberType.INT4


def _quantizer(kind: str, source: Operand, result: Coding | None = None) -> FloatForm:
    return FloatForm("Identity", [source], result, keeps_attributes=False, kind=kind)


def _product(operands: list[Operand], rounds_input_to: NumberType = NumberType.FP32) -> FloatForm:
    return FloatForm("MatMul", operands, keeps_attributes=False, rounds_input_to=rounds_input_to)


def _unary(kind: str, n: _Site) -> FloatForm:
    return FloatForm(kind, [n.coded(0)], n.coding(3))


def _softmax(n: _Site) -> FloatForm | None:
    """The float form of a quantized softmax. None if it and the model lie on different sides of operator set 13.

    Softmax changed its meaning there.
    """
    is_alike = (n.given.get("opset", 13) < 13) == (n.links.file.opset < 13)
    return replace(_unary("Softmax", n), attributes={"axis": n.given.get("axis", -1)}) if is_alike else None


def _lstm(n: _Site) -> FloatForm:
    """The float form of a quantized LSTM, whose kernels have a scale per direction, or per direction and column."""
    axes = [0 if len(n.dims(n.name(scale))) == 1 else -1 for scale in (8, 10)]
    kernels = [n.coded(1, 8, axis=axes[0]), n.coded(2, 10, axis=axes[1])]
    operands = [*n.plain(0), *(each._replace(transposed=True) for each in kernels), *n.plain(3, 4, 5, 6, 7)]
    return FloatForm("LSTM", operands, rounds_input_to=NumberType.INT8)


def _rescaling(product: Node, links: _Links) -> tuple[Node, Node, Coding] | None:
    """The Cast and the Mul that follow an integer product, and so the coding of its sums."""
    cast = links.readers.get((product.output[0], "Cast"))
    times = links.readers.get((cast.output[0], "Mul")) if cast else None
    if not cast or not times or len(scales := [name for name in times.input if name != cast.output[0]]) != 1:
        return None
    return cast, times, Coding(scales[0], accumulator=True)


def _integer_product(kind: str, n: _Site) -> FloatForm | None:
    """The float form of an integer product. It names no scales: they are the two factors that rescale its sums."""
    after = _rescaling(n.node, n.links)
    both = n.links.writers.get(after[2].scale) if after else None
    if not after or not both or both.op_type != "Mul":
        return None
    (first, second), stored, source = both.input, n.links.file.tensors, n.links.writers.get(n.name(0))
    is_swapped = first in stored and second not in stored and n.name(0) not in stored
    if is_swapped or (source and second in (*source.input, *source.output)):
        first, second = second, first
    dims = n.dims(second)
    if kind == "Conv" and max(dims, default=1) > 1 and len(dims) < len(n.dims(n.name(1))) - 1:
        return None  # That scale does not lie along the channels.
    left, right = Coding(first, n.name(2), -2), Coding(second, n.name(3), 0 if kind == "Conv" else -1)
    return FloatForm(kind, [Operand(n.name(0), left), Operand(n.name(1), right)], after[2])


_FORMS: dict[str, Callable[[_Site], FloatForm | None]] = {
    "QuantizeLinear": lambda n: _quantizer("quantize", Operand(n.name(0)), linear_coding(n.node)),
    "DequantizeLinear": lambda n: _quantizer("dequantize", Operand(n.name(0), linear_coding(n.node))),
    "DynamicQuantizeLinear": lambda n: _quantizer(
        "quantize", Operand(n.name(0)), Coding(n.node.output[1], n.node.output[2])
    ),
    "QLinearConv": lambda n: FloatForm("Conv", [n.coded(0), n.coded(3, axis=0), n.bias(8)], n.coding(6)),
    "QLinearMatMul": lambda n: FloatForm("MatMul", [n.coded(0, axis=-2), n.coded(3)], n.coding(6)),
    "QGemm": lambda n: FloatForm(
        "Gemm",
        [n.coded(0), n.coded(3, axis=0 if n.given.get("transB") else 1), n.bias(6, n.given.get("alpha", 1.0))],
        n.coding(7) if n.name(7) else None,
    ),
    "QLinearAdd": lambda n: FloatForm("Add", [n.coded(0), n.coded(3)], n.coding(6)),
    "QLinearMul": lambda n: FloatForm("Mul", [n.coded(0), n.coded(3)], n.coding(6)),
    "QLinearSigmoid": partial(_unary, "Sigmoid"),
    "QLinearLeakyRelu": partial(_unary, "LeakyRelu"),
    "QLinearAveragePool": partial(_unary, "AveragePool"),
    "QLinearGlobalAveragePool": partial(_unary, "GlobalAveragePool"),
    "QLinearSoftmax": _softmax,
    "QLinearConcat": lambda n: FloatForm("Concat", [n.coded(at) for at in range(2, len(n.node.input), 3)], n.coding(0)),
    "QLinearWhere": lambda n: FloatForm("Where", [*n.plain(0), n.coded(1), n.coded(4)], n.coding(7)),
    "MatMulInteger": partial(_integer_product, "MatMul"),
    "ConvInteger": partial(_integer_product, "Conv"),
    "MatMulIntegerToFloat": lambda n: _product([n.coded(0, 2, 4, axis=-2), n.coded(1, 3, 5), *n.plain(6)]),
    "DynamicQuantizeMatMul": lambda n: _product([*n.plain(0), n.coded(1), *n.plain(4)], NumberType.INT8),
    "DynamicQuantizeLSTM": _lstm,
    "QAttention": lambda n: FloatForm(
        "Attention", [n.coded(0, 3, 6), n.coded(1, 4, 7), *n.plain(2, 5, 8)], domain=MICROSOFT
    ),
    "QEmbedLayerNormalization": lambda n: FloatForm(
        "EmbedLayerNormalization",
        [*n.plain(0, 1), *(n.coded(at, at + 6, at + 11) for at in range(2, 7)), *n.plain(7)],
        domain=MICROSOFT,
    ),
    "MatMulNBits": lambda n: _product(
        [*n.plain(0), Operand(n.name(1), decode=partial(_in_blocks, n), transposed=True), *n.plain(5)],
        _ACCURACY_LEVELS.get(n.given.get("accuracy_level", 0), NumberType.FP32),
    ),
    "MatMulBnb4": lambda n: _product(
        [*n.plain(0), Operand(n.name(1), decode=partial(_from_table, n), transposed=bool(n.given.get("transB", 1)))]
    ),
    "GatherBlockQuantized": lambda n: FloatForm(
        "Gather",
        [Operand(n.name(0), decode=partial(_table_in_blocks, n)), *n.plain(1)],
        attributes={"axis": n.given.get("gather_axis", 0)},
        keeps_attributes=False,
    ),
}


def float_forms(file: OnnxFile) -> dict[str, FloatForm]:
    """The float form of each of the file's quantized nodes, by the node's name."""
    links, found = _Links(file), {}
    for node in file.all_nodes:
        entry = _FORMS.get(node.op_type)
        if entry and node.domain in (*STANDARD_DOMAINS, MICROSOFT) and (form := entry(site := _Site(node, links))):
            found[node.name] = replace(form, channels_last=True) if site.given.get("channels_last") else form
            if form.result and form.result.accumulator and (after := _rescaling(node, links)):
                cast, times, sums = after
                found[cast.name] = _quantizer("cast", Operand(node.output[0], sums), sums)
                found[times.name] = _quantizer("dequantize", Operand(cast.output[0], sums))
    return found


def sounds_quantized(node: Node) -> bool:
    """Whether its type, or its setting for a cache, says that it works on codes."""
    if node.op_type == "GroupQueryAttention":
        return any(key.endswith("quant_type") and value != "NONE" for key, value in settings(node).items())
    return bool(_SOUNDS_QUANTIZED.search(node.op_type))
