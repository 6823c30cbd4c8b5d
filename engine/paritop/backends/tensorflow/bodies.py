"""Finding what lies inside the branches and loops of a TensorFlow graph."""

from collections import defaultdict
from typing import Any

from paritop.backends.tensorflow.startup import tf

_FUNCTIONS = {
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
    "While": ("body", "cond"),
    "PartitionedCall": ("f",),
}


class FunctionBodies:
    """The operators of the functions that some operators call, at any depth."""

    def __init__(self, callers: list[Any]) -> None:
        self.inside: dict[Any, list[Any]] = {}
        """For each caller, the operators of the functions that it calls."""
        self.scopes: dict[Any, str] = {}
        """A prefix for the names in the graph of each body."""
        self.arguments: set[Any] = set()
        """The placeholders of the bodies."""
        self.bound: dict[Any, Any] = {}
        """The caller's tensor, for each placeholder that always holds it."""
        self.operations = [inner for op in callers for inner in self._open(op)]

    def _open(self, op: Any) -> list[Any]:
        from tensorflow.python.ops.control_flow_util_v2 import get_func_graph

        if (keys := _FUNCTIONS.get(op.type.removeprefix("Stateless").removeprefix("Stateful"))) is None:
            return []
        names = [one.name for key in keys for one in (op.get_attr(key) if key == "branches" else [op.get_attr(key)])]
        bodies, found = [get_func_graph(op, None, name) for name in names], []
        given = list(op.inputs)[len(op.inputs) - len(bodies[0].inputs) :]
        for body in bodies:
            self.scopes[body] = f"{self.scopes.get(op.graph, '')}{op.name}/"
            for at, (inner, outer) in enumerate(zip(body.inputs, given, strict=True)):
                self.arguments.add(inner.op)
                if "body" not in keys or outer.dtype == tf.resource or _is_invariant(bodies[0], at):
                    self.bound[inner.op] = outer
            found += [each for one in body.get_operations() for each in (one, *self._open(one))]
        self.inside[op] = found
        return found


def _is_invariant(body: Any, at: int) -> bool:
    tensor = body.outputs[at]
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor is body.inputs[at]


def loops(operations: list[Any]) -> dict[Any, list[Any]]:
    """For each operator in a loop that is spelled out with Enter and Exit, all operators of the outermost loop."""
    entries: dict[bytes, list[Any]] = defaultdict(list)
    readers: dict[Any, list[Any]] = defaultdict(list)
    for op in operations:
        if op.type in ("Enter", "RefEnter"):
            entries[op.get_attr("frame_name")].append(op)
        for source in (*(tensor.op for tensor in op.inputs), *op.control_inputs):
            readers[source].append(op)
    found: list[list[Any]] = []
    for starts in entries.values():
        depths, pending = dict.fromkeys(starts, 1), list(starts)
        while pending:
            op = pending.pop()
            for reader in readers[op] if depths[op] else ():
                if reader not in depths:
                    depths[reader] = depths[op] + reader.type.endswith("Enter") - reader.type.endswith("Exit")
                    pending.append(reader)
        found.append(list(depths))
    return {op: members for members in sorted(found, key=len) for op in members}
