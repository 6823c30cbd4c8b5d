"""The tensors that a TensorFlow graph stores: its Const nodes and its variables, perhaps cast or quantized."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from paritop.backends.tensorflow import rounding
from paritop.backends.tensorflow.nodes import MUTATION
from paritop.backends.tensorflow.startup import tf
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, Constant, NumberType
from paritop.core.tensors import Array

VariableReader = Callable[[list[Any]], list[Array]]
"""The initial values of these variables."""


def is_variable(tensor: Any) -> bool:
    """Whether it is a variable or its handle. A traced function gets those handles through placeholders."""
    kind = tensor.op.type
    return kind in ("VarHandleOp", "VariableV2") or (kind == "Placeholder" and tensor.dtype == tf.resource)


def declared(tensor: Any) -> tuple[Any, Any]:
    """The type and the shape of its values. For a handle, those of its variable's."""
    from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data

    if tensor.dtype == tf.resource and (found := get_eager_safe_handle_data(tensor).shape_and_type):
        return tf.as_dtype(found[0].dtype), tf.TensorShape(found[0].shape)
    return tensor.dtype.base_dtype, tensor.shape


class StoredTensors:
    """A graph's constants. Each is known by its root: the Const, the variable, or the operator that decodes one."""

    def __init__(
        self, operations: Sequence[Any], bound: Mapping[Any, Any], fed: Collection[Any], read: VariableReader | None
    ) -> None:
        """`bound` has the outer tensor for each placeholder of a body, and `fed` the operators of the inputs."""
        self._operations, self._bound, self._read = operations, bound, read
        self._roots: dict[tuple[Any, int], Any] = {(op, 0): None for op in fed}
        self._mutated: set[Any] = set()
        self.mutations = [
            (op, root)
            for op in operations
            if MUTATION.fullmatch(op.type) and (root := self.root(op.inputs[0])) is not None
        ]
        """Each operator that changes a variable, with that variable."""
        self._mutated = {root.op for _, root in self.mutations}

    def root(self, tensor: Any) -> Any:
        """The root of a constant, or None if the tensor is no constant."""
        if (key := (tensor.op, tensor.value_index)) not in self._roots:
            self._roots[key] = self._find_root(tensor)
        return self._roots[key]

    def _find_root(self, tensor: Any) -> Any:
        op = tensor.op
        if (source := self._copied(tensor)) is not None:
            root = self.root(source)
            return None if root is None or (root.op in self._mutated and tensor.dtype != tf.resource) else root
        if op.type == "Const" or is_variable(tensor):
            dtype, shape = declared(tensor)
            return tensor if dtype.is_numpy_compatible and dtype != tf.string and shape.is_fully_defined() else None
        if op.type in rounding.QUANTIZERS or (op.type == "Cast" and not self.holds_codes(op.inputs[0])):
            roots = map(self.root, op.inputs)
            return tensor if all(root is not None and root.op not in self._mutated for root in roots) else None
        return None

    def _copied(self, tensor: Any) -> Any:
        """The tensor that it passes on. Mixed precision narrows a weight as it reads it, and stores it exactly."""
        op = tensor.op
        if op.type in ("Identity", "IdentityN", "ReadVariableOp") or (
            op.type == "Enter" and op.get_attr("is_constant")
        ):
            return op.inputs[tensor.value_index]
        if op.type == "Cast" and tensor.dtype.name in rounding.NARROW_FLOATS and op.inputs[0].dtype == tf.float32:
            return op.inputs[0]
        return self._bound.get(op)

    def holds_codes(self, tensor: Any) -> bool:
        """Whether it is made of quantized weights, which the graph's own operators go on to decode."""
        if (root := self.root(tensor)) is None:
            return False
        dtype, shape = declared(root)
        return bool(dtype.is_quantized or (dtype == tf.int8 and (shape.rank or 0) > 1))

    def constant(self, root: Any) -> Constant:
        shape = self._shape(root)
        values = self.real_values(root) if math.prod(shape) <= SMALL_CONSTANT else None
        numbers = () if values is None or values.dtype.kind == "c" else tuple((values + 0).ravel().tolist())
        return Constant(shape, self._stored_as(root), numbers)

    def _shape(self, root: Any) -> tuple[int, ...]:
        return self._shape(self.root(root.op.inputs[0])) if root.op.inputs else tuple(declared(root)[1])

    def _stored_as(self, root: Any) -> NumberType:
        op, (dtype, _) = root.op, declared(root)
        if op.type in rounding.QUANTIZERS:
            return rounding.code_type(op)
        if self.holds_codes(root):
            return {1: NumberType.INT8, 2: NumberType.INT16}.get(dtype.size, NumberType.INT32)
        if dtype.is_integer or dtype.is_bool:
            return NumberType.WHOLE
        if op.type == "Cast" and not (stored := rounding.float_type(op.inputs[0].dtype)).rounds:
            stored = self._stored_as(self.root(op.inputs[0]))
        return stored if op.type == "Cast" and stored.rounds else rounding.float_type(dtype)

    def decoded(self, root: Any) -> DecodedConstant:
        values = np.asarray(self.real_values(root))
        if root.op.type in rounding.QUANTIZERS:
            return DecodedConstant(values, rounding.half_step(root.op, list(map(self._values, root.op.inputs))))
        return DecodedConstant(values, np.array(0.5, np.float32) if self.holds_codes(root) else None)

    def real_values(self, root: Any) -> Array | None:
        """A constant's real values. None if that takes a variable, and those cannot be read."""
        values = self._values(root)
        is_plain = values is None or (values.dtype.kind in "biufc" and values.dtype.isbuiltin == 1)
        return values if values is None or (is_plain and not self.holds_codes(root)) else values.astype(np.float32)

    def _values(self, tensor: Any) -> Array | None:
        op = tensor.op
        if op.type == "Cast" or op.type in rounding.QUANTIZERS:
            operands = [values for values in map(self._values, op.inputs) if values is not None]
            if len(operands) < len(op.inputs):
                return None
            return (
                operands[0].astype(tensor.dtype.as_numpy_dtype) if op.type == "Cast" else rounding.rounded(op, operands)
            )
        if (source := self._copied(tensor)) is not None:
            return self._values(source)
        return np.asarray(tf.get_static_value(tensor)) if op.type == "Const" else self._variables.get(op)

    @cached_property
    def _variables(self) -> dict[Any, Array]:
        found = [one for op in self._operations for one in op.outputs if is_variable(one) and self.root(one) is one]
        return dict(zip((one.op for one in found), self._read(found), strict=True)) if found and self._read else {}
