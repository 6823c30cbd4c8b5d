"""Refusing TensorFlow graphs that reach outside the process: a graph can write files, call servers and run Python."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from paritop.backends.tensorflow.nodes import every_node

CHECKPOINT_OPS = frozenset(
    {"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "Restore", "RestoreV2", "RestoreSlice"}
)

# An operator with side effects must be known to keep them in memory, so one that a later release adds is refused.
_CONTAINED = re.compile(
    r"Variable(V2|Shape)?|TemporaryVariable|Var(Handle|IsInitialized)Op|(Read|Assign(Add|Sub)?)VariableOp"
    r"|Resource(Gather|Scatter|Apply|SparseApply|StridedSlice|CountUpTo)\w*|DestroyResourceOp|DisableCopyOnRead"
    r"|If|While|Case|StatefulPartitionedCall|XlaCallModule|DeviceIndex|Assert|CheckNumerics(V2)?|Print"
    r"|TensorArray\w*|Stack\w*|Empty|DeepCopy|GuaranteeConst|Mutex\w*|ConsumeMutexLock|Timestamp|CudnnRNN\w*"
    r"|(Anonymous)?(Mutable)?(Dense)?HashTable\w*|LookupTable\w*|InitializeTableV2|(Is)?BoostedTrees\w*"
    r"|Random\w*|Rng\w*|Stateless\w*|Stateful(Uniform|Standard|Truncated|Random)\w*|\w*TruncatedNormal|Multinomial"
)
# These reach outside although TensorFlow declares them free of side effects.
_UNDECLARED = re.compile(
    r"File(?!name|spec)|PyFunc|Dataset|Reader|^Debug(?!Gradient)|ImmutableConst|Abort|XlaCustomCall"
)
_LOG_STREAMS = (b"", b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")


def check_graph(graph_def: Any, allowed: Collection[str] = ()) -> None:
    functions = {function.signature.name for function in graph_def.library.function}
    check_nodes((node for node in every_node(graph_def) if node.op not in allowed), functions)


def check_nodes(nodes: Iterable[Any], functions: Collection[str] = ()) -> None:
    from tensorflow.python.framework import op_def_registry

    unsafe, unknown = set(), set()
    for node in nodes:
        if (definition := op_def_registry.get(node.op)) is None:
            if node.op not in functions:
                unknown.add(node.op)
        elif node.op == "PrintV2":
            if "output_stream" in node.attr and node.attr["output_stream"].s not in _LOG_STREAMS:
                unsafe.add(node.op)
        elif _UNDECLARED.search(node.op) or (definition.is_stateful and not _CONTAINED.fullmatch(node.op)):
            unsafe.add(node.op)
    refuse(unsafe)
    if unknown:
        raise ValueError(
            f"it uses operators that this TensorFlow lacks: {', '.join(sorted(unknown))}. "
            "Install the TensorFlow that made it, or export it with standard operators only"
        )


def refuse(ops: Collection[str]) -> None:
    if ops:
        raise ValueError(
            f"it has operators that can reach files, the network or Python ({', '.join(sorted(ops))}), "
            "so paritop will not run it. Export the network alone, without them"
        )
