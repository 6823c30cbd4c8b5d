"""Whether a size or a guard is only arithmetic. torch passes the one to `sympify`, and the other to `exec`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

_CHARACTERS = re.compile(r"[\w '()\[\].,+\-*/%<>=!&|^~]+", re.ASCII)
_SYMBOL = re.compile(r"(s|u|zf|zuf)\d+")
_DECIMAL = re.compile(r"-?\d+\.?\d*(e[+-]?\d+)?")
_SIZE_NAMES = re.compile(r"true|false|oo|nan|int_oo|(s|u|zf|zuf)\d+")
_SIZE_FUNCTIONS = re.compile(
    r"Integer|Rational|Add|Mul|Pow|Abs|Max|Min|floor|ceiling|And|Or|Not|Eq|Ne|(Une|E)quality|(Strict)?(Less|Greater)Than"
    r"|Piecewise|ExprCondPair|Where|Identity|(Floor|Ceil|Clean|FloatTrue|IntTrue)Div|(Python)?Mod|ModularIndexing"
    r"|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|[LR]Shift|PowByNatural|FloatPow"
    r"|IsNonOverlappingAndDenseIndicator|(OpaqueUnaryFn|BitwiseFn)_\w+"
)
_GUARD_FUNCTIONS = re.compile(
    r"abs|min|max|round|int|float|math\.[a-z]\w*|torch\.(sym_(float|int|max|min|not|ite)|_sym_sqrt)"
)
_TENSOR_METHODS = ("size", "stride", "storage_offset", "dim", "ndimension", "numel")
_KEY = re.compile(r"[\w ./+@-]*")
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple)


def is_plain_size(text: str) -> bool:
    return _is_plain(text, _size_operands)


def is_plain_guard(text: str) -> bool:
    return _is_plain(text, _guard_operands)


def is_plain_key(text: str) -> bool:
    """Whether it stays text when it is pasted into code, with quotes around it or none."""
    return bool(_KEY.fullmatch(text)) and not any(re.fullmatch(r"__\w+__", part) for part in text.split("."))


def _is_plain(text: str, operands: Callable[[ast.expr], list[ast.expr] | None]) -> bool:
    """Whether an expression has only numbers, operations, and nodes that `operands` accepts.

    For any other node, `operands` returns the subexpressions that are left to check, or None to reject it.
    """
    if not _CHARACTERS.fullmatch(text):
        return False
    try:
        waiting = [ast.parse(text, mode="eval").body]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    while waiting:
        node = waiting.pop()
        if isinstance(node, _OPERATIONS):
            waiting += [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        elif not (isinstance(node, ast.Constant) and isinstance(node.value, (int, float))):
            if (inner := operands(node)) is None:
                return False
            waiting += inner
    return True


def _size_operands(node: ast.expr) -> list[ast.expr] | None:
    """The subexpressions to check in a node of a symbolic size, or None if the node is not allowed.

    sympy's functions evaluate any string that they are given, so only `Symbol` and `Float` may take one.
    """
    if isinstance(node, ast.Name):
        return [] if _SIZE_NAMES.fullmatch(node.id) else None
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    given = [*node.args, *(each.value for each in node.keywords)]
    if pattern := {"Symbol": _SYMBOL, "Float": _DECIMAL}.get(node.func.id):
        first = node.args[0] if node.args else None
        return given[1:] if isinstance(first, ast.Constant) and pattern.fullmatch(str(first.value)) else None
    return given if _SIZE_FUNCTIONS.fullmatch(node.func.id) else None


def _guard_operands(node: ast.expr) -> list[ast.expr] | None:
    if not isinstance(node, ast.Call):
        return [] if ast.unparse(node) in ("inf", "math.inf", "math.nan") or _is_of_input(node) else None
    if _GUARD_FUNCTIONS.fullmatch(ast.unparse(node.func)) and not node.keywords:
        return node.args
    return [] if _is_of_input(node) else None


def _is_of_input(node: ast.expr) -> bool:
    """Whether the expression only reads from an input, as `L['batch']['ids'].size()[1]` does."""
    while not isinstance(node, ast.Name):
        if isinstance(node, ast.Call):
            is_method = isinstance(node.func, ast.Attribute) and node.func.attr in _TENSOR_METHODS
            is_plain, node = is_method and not node.args and not node.keywords, node.func
        elif isinstance(node, ast.Subscript):
            is_plain, node = isinstance(node.slice, ast.Constant) and is_plain_key(str(node.slice.value)), node.value
        elif isinstance(node, ast.Attribute):
            is_plain, node = not node.attr.startswith("_"), node.value
        else:
            return False
        if not is_plain:
            return False
    return node.id == "L"
