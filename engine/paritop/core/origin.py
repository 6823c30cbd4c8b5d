"""Where in the user's PyTorch code an operator comes from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_FRAME = re.compile(
    r'^\s*File "(?P<file>.*)", line (?P<line>\d{1,9}), in .*(\n(?!\s*File ")(?P<code>.*))?', re.MULTILINE
)
_TORCHS_OWN = re.compile(
    r"-packages/torch/|/torch/((nn|fx|ao|amp|utils|export|onnx|autograd|_[a-z_]+)/|(functional|_[a-z_]+)\.py$)"
    r"|^<eval_with_key>"
)
_MAX_TEXT = 200


@dataclass(frozen=True, kw_only=True)
class CodeOrigin:
    """The module and the source line that an operator was exported from.

    All of it is text from a model file. No path in it is ever opened.
    """

    module: str = ""
    """The dotted path of the innermost module. It is empty for the model itself."""
    module_type: str = ""
    location: str = ""
    """As "networks.py:41"."""
    code: str = ""
    """The text of that line when the model was exported."""


def code_origin(module: str, qualified_type: str, stack_trace: str) -> CodeOrigin:
    """Build a `CodeOrigin` from a stack trace. The location is the innermost frame outside torch itself."""
    frames = [(found["file"].replace("\\", "/"), found) for found in _FRAME.finditer(stack_trace)]
    file, frame = next(((file, found) for file, found in reversed(frames) if not _TORCHS_OWN.search(file)), ("", None))
    return CodeOrigin(
        module=module[:_MAX_TEXT],
        module_type=qualified_type.rpartition(".")[2][:_MAX_TEXT],
        location=f"{file.rpartition('/')[2][-_MAX_TEXT:]}:{frame['line']}" if frame else "",
        code=(frame["code"] or "").strip()[:_MAX_TEXT] if frame else "",
    )


def shared_origin(origins: Iterable[CodeOrigin]) -> CodeOrigin:
    """The origin that these have in common: the module that contains them, and their line if it is the same."""
    first, *others = distinct = list(dict.fromkeys(origins)) or [CodeOrigin()]
    if not others:
        return first
    shared = []
    for parts in zip(*(each.module.split(".") for each in distinct), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    module = ".".join(shared)
    return CodeOrigin(module=module, module_type=next((e.module_type for e in distinct if e.module == module), ""))
