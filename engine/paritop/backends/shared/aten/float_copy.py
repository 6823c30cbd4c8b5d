"""The changes that take the rounding out of a graph of ATen operators. Each runtime applies them in its own way.

Quantized tensors keep their scale and their zero point, and hold unrounded "integers" in float64. So whatever the file
does to them between a quantizer and a dequantizer, the copy does too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paritop.backends.shared.aten.constants import number_type
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.program import AtenCall
from paritop.backends.shared.aten.quantizers import AtenQuantizer
from paritop.backends.shared.aten.rounding import AtenRounding
from paritop.core.graph import NumberType
from paritop.core.tensors import Tensors

Step = tuple[str, Any]
"""An ATen operator to apply in float64, and its other operand, if any.

That is a float, nested lists of floats, or as an `int` the place of a tensor among the call's `inputs`.
"""
Clips = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class AtenEdits:
    """The edits that make a float copy, by the program's own names. The calls that decode `constants` must not run."""

    dtypes: dict[str, str] = field(default_factory=dict)
    """The tensors that get another type."""
    constants: Tensors = field(default_factory=dict)
    numbers: dict[str, Any] = field(default_factory=dict)
    """The arguments that get other values, as CALL:ARGUMENT."""
    replaced: dict[str, list[Step]] = field(default_factory=dict)
    """The calls whose result is their first operand after these steps."""
    kept: dict[str, list[list[Step] | None]] = field(default_factory=dict)
    """The calls that still read and write the file's types.

    For each of their `inputs` that has another type now, the steps that round it before it is cast back.
    """


def float_edits(reader: AtenGraphReader, constants: Tensors, clips: Clips) -> AtenEdits:
    rounding, keys = reader.rounding, reader.names.keys
    narrow = (
        name for name, each in reader.program.tensors.items() if number_type(each.dtype).rounds and not each.is_opaque
    )
    edits = AtenEdits(dict.fromkeys(narrow, "float32") | dict.fromkeys(rounding.integers, "float64"))
    for name in reader.graph.constants:
        if name in reader.numbers:
            if name in constants and not np.array_equal(constants[name], reader.numbers[name].astype(np.float32)):
                edits.numbers[name] = constants[name].tolist()
        elif name in constants:
            edits.constants[keys[name]] = constants[name]
        elif keys[name] in edits.dtypes or keys[name] in rounding.constants.decoders:
            edits.constants[keys[name]] = rounding.constants.values(keys[name])
    clips = {keys[name]: limits for name, limits in clips.items()}
    for call in rounding.calls:
        if call.name in rounding.quantizers:
            edits.replaced[call.name] = _unrounded(call, rounding, clips)
        elif call.delegate or rounding.arithmetic(call) is NumberType.UNKNOWN:
            edits.kept[call.name] = [_rounded(name, rounding) if name in edits.dtypes else None for name in call.inputs]
    return edits


def float64_edits(reader: AtenGraphReader, edits: AtenEdits | None) -> AtenEdits:
    """The edits that make the file, or the copy with these edits, compute in float64."""
    rounding, tensors = reader.rounding, reader.program.tensors
    floats = (name for name, each in tensors.items() if "float" in each.dtype and not each.is_opaque)
    base = edits or AtenEdits()
    dtypes = base.dtypes | dict.fromkeys(floats, "float64")
    quantizing = (
        call for call in reader.program.all_calls if "quant" in call.target and call.name not in base.replaced
    )
    unknown = (call for call in rounding.calls if rounding.arithmetic(call) is NumberType.UNKNOWN)
    kept = {
        call.name: [_rounded(name, rounding) if name in dtypes else None for name in call.inputs]
        for call in (*quantizing, *unknown)
    }
    return replace(base, dtypes=dtypes, kept=kept)


def _rounded(tensor: str, rounding: AtenRounding) -> list[Step]:
    found = rounding.integers.get(tensor)
    return [("round", None), *_clip(found.low, found.high)] if found else []


def _unrounded(call: AtenCall, rounding: AtenRounding, clips: Clips) -> list[Step]:
    quantizer, operand = rounding.quantizers[call.name], call.inputs[0]
    clip = _clip(*clips[call.outputs[0]]) if call.outputs[0] in clips else []
    scale, zero = _parameters(quantizer, call, rounding)
    if quantizer.kind != "dequantize":
        return [*clip, ("div", scale), ("add", zero)] if quantizer.kind == "quantize" else clip
    writer, early = rounding.program.writers.get(operand), list[Step]()
    if operand in clips and not (writer and writer.name in rounding.quantizers):
        own_scale, own_zero = map(np.asarray, _parameters(rounding.integers[operand], call, rounding))
        low, high = (limit / own_scale + own_zero for limit in clips[operand])
        early = [("maximum", low.tolist()), ("minimum", high.tolist())]
    return [*early, ("sub", zero), ("mul", scale), *clip]


def _parameters(quantizer: AtenQuantizer, call: AtenCall, rounding: AtenRounding) -> list[Any]:
    """The scale and the zero point, as the operands of steps."""
    given, is_fixed = (quantizer.scale, quantizer.zero), rounding.constants.is_fixed
    stored = quantizer.parameters(
        rounding.program.shape(call.inputs[0]),
        lambda name: rounding.constants.values(name) if is_fixed(name) else np.zeros(()),
    )
    return [
        call.inputs.index(each) if isinstance(each, str) and not is_fixed(each) else values.tolist()
        for each, values in zip(given, stored, strict=True)
    ]


def _clip(low: float, high: float) -> list[Step]:
    return [(name, float(limit)) for name, limit in (("maximum", low), ("minimum", high)) if math.isfinite(limit)]
