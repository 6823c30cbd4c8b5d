"""The subgraphs of a TFLite file as objects that refer to each other, where the file has indices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from paritop.backends.litert.coding import TfliteCoding
from paritop.backends.litert.model_file import TYPES, TfliteFile, text
from paritop.backends.litert.schema import schema
from paritop.core.tensors import Array


@dataclass(eq=False, kw_only=True)
class TfliteTensor:
    name: str = ""
    dtype: str
    shape: tuple[int, ...]
    table: Any
    """Its `TensorT`."""
    coding: TfliteCoding | None = None
    block_tables: "dict[str, TfliteTensor]" = field(default_factory=dict)
    """The scales and zero points of its blocks, by the fields of `quantization.details` that name them."""
    unreadable: bool = False
    """It is quantized in a way that is not known here."""
    stored: Array | None = None
    """Its bytes in the file."""
    decoded_from: "TfliteTensor | None" = None
    """The constant that it is decoded from, by a mere change of type."""
    load: Callable[[], Array] | None = None
    """Gives the values of a constant that is not in the file."""
    earlier_error: Array | None = None
    """How far rounding had moved each element of a bias before it was stored in this way."""

    @property
    def is_constant(self) -> bool:
        return self.stored is not None or self.decoded_from is not None or self.load is not None


@dataclass(eq=False, kw_only=True)
class TfliteOperator:
    name: str = ""
    type: str
    """A builtin's name, or "CUSTOM"."""
    code: Any
    """Its `OperatorCodeT`."""
    table: Any
    """Its `OperatorT`."""
    inputs: list[TfliteTensor | None]
    outputs: list[TfliteTensor]
    intermediates: list[TfliteTensor] = field(default_factory=list)
    calls: "dict[str, list[TfliteSubgraph]]" = field(default_factory=dict)
    """The subgraphs that it runs, by the options that name them."""
    reads_as: dict[int, TfliteCoding] = field(default_factory=dict)
    """For each operand that its kernel takes to have another coding than it was written with, that coding."""
    unknown: bool = False
    """It handles rounded numbers in a way that is not known here."""

    @property
    def options(self) -> dict[str, Any]:
        options = self.table.builtinOptions or getattr(self.table, "builtinOptions2", None)
        return vars(options) if options else {}

    @property
    def operands(self) -> list[TfliteTensor]:
        return [tensor for tensor in self.inputs if tensor]

    @property
    def bodies(self) -> "list[TfliteSubgraph]":
        return [body for bodies in self.calls.values() for body in bodies]

    @property
    def decodes(self) -> bool:
        """Whether all that it does is to decode a constant."""
        return bool(self.outputs) and self.outputs[0].is_constant

    def operand(self, place: int | None) -> TfliteTensor | None:
        return self.inputs[place] if place is not None and place < len(self.inputs) else None


@dataclass(eq=False, kw_only=True)
class TfliteSubgraph:
    inputs: list[TfliteTensor]
    outputs: list[TfliteTensor]
    operators: list[TfliteOperator]
    tensors: list[TfliteTensor] = field(default_factory=list)
    """The tensors that have names, in the order of the file."""
    index: int = 0
    """Its place in the file."""
    table: Any = field(default_factory=schema.SubGraphT)
    """Its `SubGraphT`."""

    @cached_property
    def writers(self) -> dict[TfliteTensor, TfliteOperator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    @cached_property
    def family(self) -> "list[TfliteSubgraph]":
        """Itself, and then each subgraph that it runs, however deep."""
        called = (each for operator in self.operators for body in operator.bodies for each in body.family)
        return list(dict.fromkeys([self, *called]))

    def all_operators(self) -> Iterator[TfliteOperator]:
        return (operator for subgraph in self.family for operator in subgraph.operators)


def read_subgraph(file: TfliteFile, index: int, known: dict[int, TfliteSubgraph]) -> TfliteSubgraph:
    """Read a subgraph and those that it calls. `known` collects the ones that have been read."""
    if index in known:
        return known[index]
    table = schema.SubGraphT.InitFromObj(file.graphs[index])
    tensors = [_tensor(each) for each in table.tensors or ()]

    def chosen(indices: Any) -> list[TfliteTensor]:
        return [tensors[at] for at in _listed(indices)]

    operators = []
    for each in table.operators or ():
        if each.largeCustomOptionsOffset > 1:
            each.customOptions = file.after_structure(each.largeCustomOptionsOffset, each.largeCustomOptionsSize)
            each.largeCustomOptionsOffset = each.largeCustomOptionsSize = 0
        operator = TfliteOperator(
            type=file.ops[each.opcodeIndex],
            code=file.codes[each.opcodeIndex],
            table=each,
            inputs=[tensors[at] if at >= 0 else None for at in _listed(each.inputs)],
            outputs=chosen(each.outputs),
            intermediates=chosen(each.intermediates),
        )
        for key, value in operator.options.items():
            if "subgraph" in key.lower():
                operator.calls[key] = [read_subgraph(file, at, known) for at in _listed(value)]
        operators.append(operator)
    written = {tensor for operator in operators for tensor in operator.outputs}
    subgraph = known[index] = TfliteSubgraph(
        inputs=chosen(table.inputs),
        outputs=chosen(table.outputs),
        operators=operators,
        tensors=tensors,
        index=index,
        table=table,
    )
    for tensor in tensors:
        if tensor not in subgraph.inputs and not tensor.table.isVariable:
            data = file.buffer(tensor.table.buffer)
            tensor.stored = data if data.size or (0 in tensor.shape and tensor not in written) else None
    # onnx2tf leaves data in some tensors that an operator writes. The interpreter then skips that operator.
    subgraph.operators = [each for each in operators if not each.decodes]
    for tensor in tensors:
        if details := tensor.table.quantization and tensor.table.quantization.details:
            _read_blocks(tensor, vars(details), tensors)
    return subgraph


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else [indices] if isinstance(indices, int) else indices.tolist()


def _tensor(table: Any) -> TfliteTensor:
    dtype, shape = TYPES[table.type], tuple(_listed(table.shape))
    coding = TfliteCoding.declared(table.quantization, len(shape)) if "int" in dtype else None
    return TfliteTensor(
        name=text(table.name), dtype=dtype, shape=shape, table=table, coding=coding, unreadable="float8" in dtype
    )


def _read_blocks(tensor: TfliteTensor, details: dict[str, Any], tensors: list[TfliteTensor]) -> None:
    """Set the coding of blockwise weights, which keep their scales in another tensor."""
    tensor.block_tables = {key: tensors[details[key]] for key in ("scales", "zeroPoints") if details.get(key, -1) >= 0}
    block, shape = details.get("blockSize", 0), tensor.shape
    values = {
        key: each.stored.view(each.dtype)
        for key, each in tensor.block_tables.items()
        if each.stored is not None
        and each.dtype in np.sctypeDict
        and each.stored.view(each.dtype).size * block == np.prod(shape)
    }
    if "scales" in values and len(values) == len(tensor.block_tables) and shape and not shape[-1] % block:
        values = {key: each.reshape(*shape[:-1], -1) for key, each in values.items()}
        tensor.coding = TfliteCoding(values["scales"], values.get("zeroPoints", np.zeros((), np.float32)), block)
    else:
        tensor.unreadable = True
