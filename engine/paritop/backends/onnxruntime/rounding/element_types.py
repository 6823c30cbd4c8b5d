"""The element type of each tensor, as far as it can be told without the runtime."""

from collections.abc import Mapping

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import FLOATS, NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import STANDARD_DOMAINS, TYPE_ATTRIBUTES, Node, Tensor, operand
from paritop.backends.onnxruntime.rounding.quantized_operators import FloatForm

_BOOLEAN = """And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OptionalHasElement Or RegexFullMatch
    Xor"""
_COUNTS = "ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size"
_FIXED: dict[str, int] = {
    **dict.fromkeys(_BOOLEAN.split(), Tensor.BOOL),
    **dict.fromkeys(_COUNTS.split(), Tensor.INT64),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "Multinomial"), Tensor.INT32),
    **dict.fromkeys(("ConstantOfShape", "RandomNormal", "RandomUniform", "TfIdfVectorizer"), Tensor.FLOAT),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"), Tensor.FLOAT),
}
"""The operators whose result always has one type, unless an attribute names another."""
_AS_OPERAND = {"CastLike": 1, "DequantizeLinear": 1, "OneHot": 2, "Where": 1}
_LATER_RESULTS: dict[str, list[int]] = {
    "Dropout": [Tensor.BOOL],
    "DynamicQuantizeLinear": [Tensor.FLOAT, Tensor.UINT8],
    "EmbedLayerNormalization": [Tensor.INT32],
    "MaxPool": [Tensor.INT64],
    "QEmbedLayerNormalization": [Tensor.INT32],
    "TopK": [Tensor.INT64],
    "Unique": [Tensor.INT64] * 3,
}


def element_types(file: OnnxFile, forms: Mapping[str, FloatForm]) -> dict[str, int]:
    """The element type of each tensor, or 0 where it is not known."""
    ports = [*file.inputs.values(), *(value for body in file.bodies for value in body.input)]
    types = {value.name: value.type.tensor_type.elem_type for value in ports}
    types |= {name: (one if isinstance(one, Tensor) else one.values).data_type for name, one in file.tensors.items()}
    for node in file.all_nodes:
        outputs, found = node.output, _results(node, forms.get(node.name), types)
        types.update(zip(outputs, found + found[:1] * len(outputs), strict=False))
    types.pop("", None)
    return types


def _results(node: Node, form: FloatForm | None, types: Mapping[str, int]) -> list[int]:
    kind = node.op_type
    for one in node.attribute:
        if (one.name in TYPE_ATTRIBUTES and one.i) or one.HasField("t"):
            return [one.i or one.t.data_type]
        if one.HasField("g"):
            return [types.get(value.name, 0) for value in one.g.output[kind == "Loop" :]]
    if kind in _FIXED:
        first = _FIXED[kind]
    elif form and form.result and not form.result.accumulator:
        read = (types.get(each.name, 0) for each in form.operands if each.coding)
        first = types.get(form.result.zero) or next(read, Tensor.UINT8)
    elif node.domain in STANDARD_DOMAINS or kind in _AS_OPERAND:
        first = types.get(operand(node, _AS_OPERAND.get(kind, 0)), 0)
    else:
        floats = (code for name in node.input if (code := types.get(name, 0)) in FLOATS)
        first = next((code for code in floats if form or code in NARROW_FLOATS), 0)
    return [first, *_LATER_RESULTS.get(kind, ())]
