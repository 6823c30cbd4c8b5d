"""New tensors and operators for a TFLite subgraph, as its float copy and its mixed-precision files need them."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from paritop.backends.litert.coding import TfliteCoding
from paritop.backends.litert.constants import decoded, to_stored
from paritop.backends.litert.kernels import is_rounded
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.backends.litert.versions import code_of, versioned
from paritop.core.tensors import Array

Limits = tuple[float, float]
_Step = tuple[str, Array]
"""A binary operator, and its second operand."""


def blank(like: TfliteTensor, dtype: str = "float32", coding: TfliteCoding | None = None) -> TfliteTensor:
    """A tensor of the same name and shape, with no data."""
    table = copy(like.table)
    table.type, table.sparsity = getattr(schema.TensorType, dtype.upper()), None
    table.quantization = coding and coding.parameters()
    return TfliteTensor(name=like.name, dtype=dtype, shape=like.shape, table=table, coding=coding)


def holding(like: TfliteTensor, load: Callable[[], Array]) -> TfliteTensor:
    """A constant of the same name and shape, with real values that are not rounded."""
    return replace(blank(like, "float32" if is_rounded(like) else like.dtype), load=load)


def stored_again(bias: TfliteTensor, dtype: str = "float32", coding: TfliteCoding | None = None) -> TfliteTensor:
    (values, error), result = decoded(bias), blank(bias, dtype, coding)
    return replace(result, load=partial(to_stored, result, values), earlier_error=error)


def literal(values: Array, coding: TfliteCoding | None = None) -> TfliteTensor:
    table = schema.TensorT()
    table.shape = list(values.shape)
    like = TfliteTensor(dtype=values.dtype.name, shape=values.shape, table=table)
    return replace(blank(like, like.dtype, coding), load=lambda: values)


def builtin(kind: str, inputs: Sequence[TfliteTensor], output: TfliteTensor) -> TfliteOperator:
    table = schema.OperatorT()
    return versioned(TfliteOperator(type=kind, code=code_of(kind), table=table, inputs=[*inputs], outputs=[output]))


def conversion(source: TfliteTensor, result: TfliteTensor) -> TfliteOperator:
    """The operator that gives `result` the real values of `source`."""
    if source.block_tables:
        return builtin("EMBEDDING_LOOKUP", [literal(np.arange(source.shape[0], dtype=np.int32)), source], result)
    decodes = source.coding or (source.dtype == "float16" and source.is_constant)
    return builtin("QUANTIZE" if result.coding else "DEQUANTIZE" if decodes else "CAST", [source], result)


def with_options(operator: TfliteOperator, **values: Any) -> TfliteOperator:
    table = copy(operator.table)
    table.builtinOptions = copy(table.builtinOptions)
    vars(table.builtinOptions).update(values)
    return replace(operator, table=table)


def clipping(start: TfliteTensor, limits: Limits, end: TfliteTensor) -> list[TfliteOperator]:
    steps = zip(("MAXIMUM", "MINIMUM"), limits, strict=True)
    return _chain(start, [(kind, np.asarray(limit)) for kind, limit in steps if np.isfinite(limit)], end)


def in_float(
    operator: TfliteOperator,
    inputs: Sequence[TfliteTensor | None],
    outputs: list[TfliteTensor],
    rewritten: Callable[[TfliteSubgraph], TfliteSubgraph],
) -> list[TfliteOperator]:
    """What computes the same on these float tensors. The operator itself comes last, with its bodies rewritten."""
    inputs, before = list(inputs), []
    for at, read in operator.reads_as.items():
        if (tensor := operator.inputs[at]) and (written := tensor.coding) and (real := inputs[at]):
            factor = read.scale.astype(np.float64) / np.where(written.scale, written.scale, np.inf)
            inputs[at] = misread = blank(tensor)
            before += _chain(real, [("MUL", factor), ("ADD", (written.zero - read.zero) * read.scale)], misread)
    if operator.options.get("quantizedBiasType"):
        operator = with_options(operator, quantizedBiasType=schema.TensorType.FLOAT32)
    calls = {key: list(map(rewritten, bodies)) for key, bodies in operator.calls.items()}
    made = replace(operator, inputs=inputs, outputs=outputs, intermediates=[], calls=calls)
    return [*before, versioned(made) if any(map(is_rounded, (*operator.operands, *operator.outputs))) else made]


def _chain(start: TfliteTensor, steps: list[_Step], end: TfliteTensor) -> list[TfliteOperator]:
    operators = []
    for count, (kind, values) in enumerate(steps, 1):
        number = literal(to_stored(end, values), end.coding)
        result = end if count == len(steps) else blank(end, end.dtype, end.coding)
        operators.append(builtin(kind, [start, number], start := result))
    return operators
