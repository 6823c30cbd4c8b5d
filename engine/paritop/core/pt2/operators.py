"""The operators that only compute. torch resolves a node's target by its name, to any function that it can reach."""

from __future__ import annotations

import re

OPERATOR = re.compile(r"torch\.ops\.(?!higher_order\.)(\w+)\.(\w+)\.\w+", re.ASCII)
"""Matches an operator that has a schema, and captures its namespace and its name."""
REACH_FILES = ("from_file", "save")
"""The ATen operators that open a file."""
_COMPUTING = {
    "aten": rf"(?!({'|'.join(REACH_FILES)})$).*",
    "prims": ".*",
    "quantized_decomposed": ".*",
    "torchao": r"(de)?quantize_affine|choose_qparams_affine",
    "torchvision": r"nms|(ps_)?roi_(align|pool)|deform_conv2d",
}
_CONTROL_FLOW = re.compile(
    r"torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|out_dtype|auto_functionalized(_v2)?"
    r"|with_effects|wrap_with_autocast|wrap_with_set_grad_enabled)"
)
_ARITHMETIC = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|lt|le|gt|ge|and_|or_|xor|[lr]shift)"
    r"|math\.(trunc|floor|ceil)|torch\.(sym_(not|int|float|ite|max|min|sum|sqrt)|_sym_sqrt)"
)


def only_computes(target: str) -> bool:
    if operator := OPERATOR.fullmatch(target):
        return operator[1] in _COMPUTING and bool(re.fullmatch(_COMPUTING[operator[1]], operator[2]))
    return bool(_CONTROL_FLOW.fullmatch(target) or _ARITHMETIC.fullmatch(target))


def is_custom(target: str) -> bool:
    """Whether it is an operator that a library, or the user, adds to torch."""
    operator = OPERATOR.fullmatch(target)
    return bool(operator and operator[1] != "aten" and not only_computes(target))
