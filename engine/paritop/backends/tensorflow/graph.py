"""One signature of a TensorFlow graph in the common vocabulary."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from paritop.backends.shared.operator_families import family_of, is_recurrence, kind_of
from paritop.backends.shared.unique_names import UniqueTensorNames, uniquely_named
from paritop.backends.tensorflow import operators, rounding
from paritop.backends.tensorflow.bodies import FunctionBodies, loops
from paritop.backends.tensorflow.constants import StoredTensors, VariableReader, declared, is_variable
from paritop.backends.tensorflow.session import CALL_SCOPES, GraphEntryPoint
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import Graph, NumberType, Op, OpFamily, coarsest
from paritop.core.graph_walk import ordered
from paritop.core.tensors import Array, QuantizationGrid

_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_FAMILIES = {"Where": OpFamily.OTHER, "StatelessRandomGetKeyCounter": OpFamily.OTHER}
_CONDITION_PLACE = {"If": 0, "StatelessIf": 0, "Switch": 1}
_LARGEST_SETTING = 64
"""The most elements that a constant such as a padding or a permutation has."""


class SignatureGraph:
    """Builds the `Graph` of one signature. Without `read`, it lacks what only the values of variables can tell."""

    def __init__(self, graph: Any, entry: GraphEntryPoint, read: VariableReader | None = None) -> None:
        ports = [(graph.get_tensor_by_name(tensor), spec.name) for tensor, spec in (*entry.inputs, *entry.outputs)]
        starts, ends = ([one for one, _ in side] for side in (ports[: len(entry.inputs)], ports[len(entry.inputs) :]))
        used = set(ordered([one.op for one in ends], lambda op: [*(one.op for one in op.inputs), *op.control_inputs]))
        top = [op for op in graph.get_operations() if op in used]
        self.inputs, self._top = [spec.name for _, spec in entry.inputs], top
        self._starts, self._ends = {one.op for one in starts}, set(map(_key, ends))
        with graph.as_default():  # Or its functions are registered for the whole process, where names can clash.
            self._functions, self._loops = FunctionBodies(top), loops(top)
        everything = [*top, *self._functions.operations]
        self.stored = StoredTensors(everything, self._functions.bound, self._starts, read)
        self.names = UniqueTensorNames(
            [(_key(tensor), name) for tensor, name in ports],
            [(_key(one), self._label(op, one.name)) for op in everything for one in op.outputs],
        )
        self._varying = self._varying_among(everything)
        self.roots: dict[str, Any] = {}
        """The tensor that each constant is."""
        self._grids: dict[str, QuantizationGrid] = {}

        outer = [*(one for op in top for one in self._outer_ops(op)), *self.names.copies()]
        writers = {name: at for at, op in enumerate(outer) for name in op.outputs}
        order = ordered(range(len(outer)), lambda at: (writers[name] for name in outer[at].operands if name in writers))
        inner = [*(op for op in self._loops if not op.type.endswith("Exit")), *self._functions.operations]
        ops = uniquely_named([*(outer[at] for at in order), *(one for op in inner for one in self._ops(op))])
        state = [(self._read(one), self._read(root)) for op, root in self.stored.mutations for one in op.inputs[1:]]
        for end in ends:
            self._read(end)
        self.graph = Graph(
            ops=ops[: len(outer)],
            bodies=ops[len(outer) :],
            constants={name: self.stored.constant(root) for name, root in self.roots.items()},
            grids=self._grids,
            state=tuple(state),
            has_float_copy=all(op.arithmetic is not NumberType.UNKNOWN for op in ops)
            and not any(op.type in rounding.QUANTIZERS for op in inner)
            and not any(map(self._stays_rounded, everything)),
        )

    def tensor(self, name: str) -> Any:
        op, place = self.names.keys[self.names.aliases.get(name, name)]
        return op.outputs[place]

    def is_constant(self, tensor: Any) -> bool:
        """Whether it is stored, or computed from what is."""
        return tensor.op not in self._varying or self.stored.root(tensor) is not None

    def readings(self, constant: str) -> list[str] | None:
        """The tensors that hold all that is read of a constant. None if a body or a lookup reads it in place."""
        root = self.roots[constant]
        if root.op in self._loops or root.graph in self._functions.scopes:
            return None
        if root.dtype != tf.resource:
            return [root.name]
        readers = [
            op for op in self._top for one in op.inputs if one.dtype == tf.resource and self.stored.root(one) is root
        ]
        reads = [op.outputs[0].name for op in readers if op.type == "ReadVariableOp"]
        return reads if all(op.type in ("Identity", "ReadVariableOp") for op in readers) else None

    def _label(self, op: Any, name: str) -> str:
        return CALL_SCOPES.sub("", self._functions.scopes.get(op.graph, "") + name).removesuffix(":0")

    def _varying_among(self, operations: list[Any]) -> set[Any]:
        changing = [root.op for _, root in self.stored.mutations]
        noise = [op for op in operations if family_of(op.type) is OpFamily.RANDOM]
        starts = [*self._starts, *changing, *noise, *self._functions.arguments]
        fixed = {op for op in self._functions.bound if self.stored.root(op.outputs[0]) is not None}
        return set(
            ordered(set(starts) - fixed, lambda op: (reader for one in op.outputs for reader in one.consumers()))
        )

    def _stays_rounded(self, op: Any) -> bool:
        """Whether an operator still rounds in the float copy.

        A variable keeps the type of its checkpoint, and integer kernels have no float twins here.
        """
        return any(
            one.dtype.is_quantized
            or rounding.float_type(one.dtype) is NumberType.FP8
            or (is_variable(one) and rounding.float_type(declared(one)[0]).rounds)
            for one in op.outputs
        )

    def _read(self, tensor: Any) -> str:
        """The name by which operators read it. A constant that is read becomes one of the graph's."""
        if (root := self.stored.root(tensor)) is not None:
            self.roots[name := self.names.of[_key(root)]] = root
            return name
        outer = self._functions.bound.get(tensor.op)
        return self.names.of[_key(tensor)] if outer is None else self._read(outer)

    def _outer_ops(self, op: Any) -> Iterator[Op]:
        if (members := self._loops.get(op)) is None:
            yield from self._ops(op)
        elif op is members[0]:
            inputs = [tensor for one in members for tensor in one.inputs if self._loops.get(tensor.op) is not members]
            outputs = [one.outputs[0] for one in members if one.type.endswith("Exit")]
            yield self._op(self._label(op, op.name.rpartition("/")[0]), "While", _loop(members), inputs, outputs)

    def _ops(self, op: Any) -> Iterator[Op]:
        if op in self._starts or op in self._functions.arguments or not op.outputs:
            return
        if op.type == "IdentityN" or self.stored.root(op.outputs[0]) is not None:
            for source, result in zip(op.inputs, op.outputs, strict=False):
                if (root := self.stored.root(result)) is None or (_key(result) in self._ends and root is not result):
                    yield self._op(self.names.of[_key(result)], "Identity", OpFamily.CAST, [source], [result])
            return
        family, operands = _FAMILIES.get(op.type) or family_of(op.type), list(op.inputs)
        if op.type.endswith("While"):
            family = _loop(self._functions.inside[op])
        elif op.type in ("Gather", "GatherV2") and self.is_constant(operands[0]):
            family = OpFamily.LOOKUP
        elif op.type == "ReadVariableOp":
            stores = [one for one in op.control_inputs if one.type.startswith("Assign")]
            operands += [one.inputs[1] for one in stores if one.inputs[0] is op.inputs[0]]
        yield self._op(self._label(op, op.name), op.type, family, operands, op.outputs, **self._details(op, family))

    def _op(self, name: str, kind: str, family: OpFamily, operands: Any, outputs: Any, **details: Any) -> Op:
        reads = [] if kind in _SHAPES else operands
        if family is OpFamily.RANDOM and kind != "RandomShuffle":
            reads = [one for one in operands if one.dtype.is_floating]
        details.setdefault("arithmetic", self._arithmetic(kind, reads, outputs))
        return Op(
            name=name,
            type=kind,
            kind="fakequantize" if kind in rounding.QUANTIZERS else kind_of(kind),
            family=family,
            operands=tuple(map(self._read, operands)),
            inputs=tuple(map(self._read, reads)),
            outputs=tuple(self.names.of[_key(one)] for one in outputs),
            **details,
        )

    def _arithmetic(self, kind: str, reads: list[Any], outputs: Any) -> NumberType:
        codes = [one for one in outputs if one.dtype.is_quantized]
        if codes and not self.is_constant(codes[0]):
            return NumberType.INT16 if codes[0].dtype.size == 2 else NumberType.INT8
        floats = coarsest(rounding.float_type(one.dtype) for one in (*reads, *outputs))
        is_unread = "Quant" in kind or (kind == "Bitcast" and floats.rounds)
        return NumberType.UNKNOWN if is_unread or any(map(self.stored.holds_codes, reads)) else floats

    def _details(self, op: Any, family: OpFamily) -> dict[str, Any]:
        def small(at: int) -> Array | None:
            return self._small_values(op.inputs[at])

        def blank(at: int) -> Array | None:
            """A placeholder array with a constant operand's shape, but not its values."""
            shape = self._shape(op.inputs[at])
            return (
                np.broadcast_to(False, shape) if self.is_constant(op.inputs[at]) and shape.is_fully_defined() else None
            )

        kernel = operators.kernel(op, family, blank)
        found: dict[str, Any] = {
            "attributes": operators.attributes(op, family, small, () if kernel is None else kernel.shape),
            "weights": 0 if kernel is None else kernel.size,
        }
        if family is OpFamily.LOOKUP and (rows := self._rows(op)):
            found["ids"] = self._read(op.inputs[op.type != "OneHot"]), rows
        if op.type in _CONDITION_PLACE and op not in self._loops and op.graph not in self._functions.scopes:
            found["condition"] = op.inputs[_CONDITION_PLACE[op.type]].name
        if op.type in rounding.QUANTIZERS:
            found |= {"arithmetic": rounding.code_type(op), "quantizes_input": not rounding.is_calibrated(op)}
            roots = map(self.stored.root, op.inputs[1:])
            limits = [None if root is None else self.stored.real_values(root) for root in roots]
            is_known = rounding.is_calibrated(op) and all(limit is not None for limit in limits)
            if is_known and (grid := rounding.grid(op, limits)):
                self._grids[self.names.of[op, 0]] = grid
        return found

    def _shape(self, tensor: Any) -> Any:
        root = self.stored.root(tensor)
        return declared(tensor if root is None else root)[1]

    def _small_values(self, tensor: Any) -> Array | None:
        if not self.is_constant(tensor) or (self._shape(tensor).num_elements() or 0) > _LARGEST_SETTING:
            return None
        root = self.stored.root(tensor)
        values = tf.get_static_value(tensor) if root is None else self.stored.real_values(root)
        return None if values is None else np.asarray(values)

    def _rows(self, op: Any) -> int | None:
        """How many ids a lookup takes."""
        if op.type == "OneHot":
            return None if (depth := self._small_values(op.inputs[1])) is None else int(depth)
        axis, shape = self._small_values(op.inputs[2]) if op.type == "GatherV2" else 0, self._shape(op.inputs[0])
        rows: int | None = shape[int(axis)] if axis is not None and shape.rank else None
        return rows


def _key(tensor: Any) -> tuple[Any, int]:
    """A hashable key for a tensor, since the tensors of a function cannot be hashed."""
    return tensor.op, tensor.value_index


def _loop(body: Iterable[Any]) -> OpFamily:
    return OpFamily.RECURRENT if is_recurrence([op.type for op in body]) else OpFamily.OTHER
