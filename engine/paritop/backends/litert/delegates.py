"""External delegates of the TFLite interpreter, and proof that one really runs something."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError


def attach(build: Callable[[list[Any]], Any], load: Callable[..., Any], chosen: RuntimeOptions) -> tuple[Any, str]:
    """An interpreter with the chosen delegate, and a note on its share. `build` takes a list of delegates."""
    name = Path(chosen.delegate).name
    # A fault of the model surfaces here, and TensorFlow's Flex delegate may already have added a node.
    before = len(build([])._get_ops_details())
    try:
        interpreter = build([load(chosen.delegate, dict(chosen.delegate_options))])
    except (OSError, AttributeError, ValueError, RuntimeError) as problem:
        raise UnavailableError(
            f"the delegate {name} did not load ({' '.join(str(problem).split())}). "
            "Check its path and options, and that it was built for this machine"
        ) from None
    nodes = interpreter._get_ops_details()
    operators = [node for node in nodes[:before] if node["op_name"] != "DELEGATE"]
    if not (taken := _replaced(operators, nodes[before:])):
        raise UnavailableError(
            f"the delegate {name} took none of the model's {len(operators)} nodes, so it would test nothing. "
            "Check which operators and types it supports"
        )
    return interpreter, f"the delegate {name} took {taken} of {len(operators)} nodes"


def _replaced(operators: list[dict[str, Any]], partitions: list[dict[str, Any]]) -> int:
    """How many operators lie between the inputs and the outputs of the nodes that a delegate added."""
    writers = {tensor: operator for operator in operators for tensor in operator["outputs"]}
    taken = set()
    for partition in partitions:
        pending, border = list(partition["outputs"]), set(partition["inputs"])
        while pending:
            writer = writers.get(tensor := pending.pop())
            if writer and tensor not in border and writer["index"] not in taken:
                taken.add(writer["index"])
                pending.extend(writer["inputs"])
    return len(taken)
