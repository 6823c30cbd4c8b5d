"""Finding the loops of a TensorFlow graph that spells them out with Enter, Switch, Merge and Exit."""

from collections import defaultdict
from typing import Any


def loops(operations: list[Any]) -> dict[Any, list[Any]]:
    """For each operator in a loop, all those of the outermost loop around it."""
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
