"""One signature of a SavedModel or a frozen graph in the common vocabulary."""

from collections.abc import Iterator
from typing import Any

from paritop.backends.shared.graph_walk import UniqueTensorNames, ordered, trimmed
from paritop.backends.shared.operator_families import family_of, is_recurrence
from paritop.backends.tensorflow.loops import loops
from paritop.backends.tensorflow.nodes import called, to_graph, upstream
from paritop.backends.tensorflow.session import CALL_SCOPES, GraphModel
from paritop.core.graph import Op, OpFamily

_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class SignatureGraph:
    """Its operators, without their attributes."""

    def __init__(self, model: GraphModel, signature: str) -> None:
        self._model, self.graph, entry = model, to_graph(model.flat), model.entries[signature]
        used = {node.name for node in upstream(model.flat, entry.ends)}
        everything = [op for op in self.graph.get_operations() if op.name in used]
        self.names = UniqueTensorNames(
            [(tensor, spec.name) for tensor, spec in (*entry.inputs, *entry.outputs)],
            [(one.name, _short(one.name)) for op in everything for one in op.outputs],
        )
        self._loops = loops(everything)
        inputs = [spec.name for _, spec in entry.inputs]
        ops = [*(one for op in everything for one in self._ops(op)), *self.names.copies()]
        self.ops = {op.name: op for op in trimmed(ops, inputs, [spec.name for _, spec in entry.outputs])}
        starts = [self.graph.get_tensor_by_name(tensor) for tensor, _ in entry.inputs]
        self._fed = set(ordered([one.op for one in starts], lambda op: (r for t in op.outputs for r in t.consumers())))

    def tensor(self, name: str) -> Any:
        return self.graph.get_tensor_by_name(self.names.keys[self.names.aliases.get(name, name)])

    def is_constant(self, tensor: Any) -> bool:
        return tensor.op not in self._fed

    def _ops(self, op: Any) -> Iterator[Op]:
        if members := self._loops.get(op):
            if op is members[0]:
                inputs = [
                    tensor for one in members for tensor in one.inputs if self._loops.get(tensor.op) is not members
                ]
                outputs = [one.outputs[0] for one in members if one.type.endswith("Exit")]
                yield self._op(
                    op.name.rpartition("/")[0], "While", _loop([one.type for one in members]), inputs, outputs
                )
        elif op.type == "ReadVariableOp":
            stores = [one for one in op.control_inputs if one.type.startswith("Assign")]
            values = [one.inputs[1] for one in stores if one.inputs[0] is op.inputs[0]]
            yield self._op(op.name, op.type, OpFamily.OTHER, values, op.outputs)
        elif op.type == "IdentityN":
            for source, result in zip(op.inputs, op.outputs, strict=True):
                yield self._op(self.names.of[result.name], "Identity", OpFamily.CAST, [source], [result])
        else:
            family = OpFamily.OTHER if op.type == "Where" else family_of(op.type)
            if op.type.endswith("While"):
                family = _loop([node.op for node in called(self._model.flat, [op.node_def])])
            yield self._op(op.name, op.type, family, [] if op.type in _SHAPES else op.inputs, op.outputs)

    def _op(self, name: str, kind: str, family: OpFamily, inputs: Any, outputs: Any) -> Op:
        reads, writes = (tuple(self.names.of[one.name] for one in side) for side in (inputs, outputs))
        return Op(name=_short(name), type=kind, family=family, inputs=reads, outputs=writes)


def _short(name: str) -> str:
    return CALL_SCOPES.sub("", name).removesuffix(":0")


def _loop(body: list[str]) -> OpFamily:
    return OpFamily.RECURRENT if is_recurrence(body) else OpFamily.OTHER
