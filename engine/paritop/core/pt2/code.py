"""What loading a .pt2 would run besides torch's own arithmetic.

torch turns the graph into Python source, and pastes names and keys into that as they are. So each string of the program
must be a bare word, unless its place is known to allow more. A field that a later torch adds is held to that too.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .archive import Archive
from .expressions import is_plain_guard, is_plain_key, is_plain_size
from .operators import OPERATOR, is_custom, only_computes
from .pickles import Pickle

_WORD = re.compile(r"-?\w*")
_PATHS = ("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name", "fqn", "as_string")
_FACTORIES = ("list", "dict", "set", "tuple", "int", "float")


class EmbeddedCode(NamedTuple):
    parts: list[str]
    """A description of each piece of code."""
    digest: str
    """A hash of all that decides what runs. It leaves out the elements of tensors."""


def code_in(archive: Archive) -> EmbeddedCode | None:
    odd = [
        (key, text) for key, text in set(live_strings(archive.program)) if not _RULES.get(key, _WORD.fullmatch)(text)
    ]
    custom = sorted({text for key, text in odd if key in OPERATOR_KEYS and is_custom(text)})
    others = sorted({text for key, text in odd if not (key in OPERATOR_KEYS and is_custom(text))})
    pickles = archive.pickles
    if not (odd or pickles):
        return None
    names = sorted({name for each in pickles for name in each.names})
    parts = [f"pickles that use {_listed(names)}" if names else "pickles"] if pickles else []
    parts += [f"the operators {_listed(custom)}"] if custom else []
    parts += [f"a graph that holds {_listed(others)}"] if others else []
    bound = [
        sorted({(each.loader, hashlib.sha256(each.program).hexdigest()) for each in pickles}),
        archive.structures[0][0] if isinstance(archive.examples, Pickle) else None,  # Its classes are imported.
        custom,
        _without_metadata(archive.program) if others else None,  # What these do depends on all the rest.
    ]
    return EmbeddedCode(parts, hashlib.sha256(json.dumps(bound).encode()).hexdigest())


def live_strings(part: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string that torch may resolve or paste into code, after the key of the field or the list that holds it."""
    if isinstance(part, str) and key != "torch_version":
        yield key, part
    elif isinstance(part, list):
        for each in part:
            yield from live_strings(each, key)
    elif isinstance(part, dict):
        if key == "nodes" and isinstance(target := part.get("target"), str):
            part = {**part, "metadata": None}
            if OPERATOR.fullmatch(target):  # Its literal arguments reach the source through `repr`.
                part["inputs"] = [
                    {**each, "arg": None} if _is_literal(each["arg"]) else each for each in part["inputs"]
                ]
        for name, each in part.items():
            yield from live_strings(each, name)


def _is_literal(argument: Any) -> bool:
    return set(argument) <= {"as_string", "as_strings"}


def _is_plain_structure(text: str, is_pasted: bool) -> bool:
    """Whether a serialized pytree spec can be loaded without running code from the file.

    torch pastes the keys of the inputs into code, and an enum or a defaultdict makes it import a module.
    """

    def is_plain(structure: Any) -> bool:
        kind, context = structure["type"], structure["context"]
        if kind == "collections.defaultdict":
            if context["default_factory_module"] != "builtins" or context["default_factory_name"] not in _FACTORIES:
                return False
            context = context["dict_context"]
        elif kind == "collections.namedtuple":
            context = None
        elif isinstance(context, str):
            context = json.loads(context)
        return _is_plain_context(context, is_pasted) and all(map(is_plain, structure["children_spec"]))

    try:
        return is_plain(json.loads(text)[1])
    except (ValueError, LookupError, TypeError):
        return False


def _is_plain_context(context: Any, is_pasted: bool) -> bool:
    if isinstance(context, dict):
        return "__enum__" not in context and _is_plain_context([*context, *context.values()], is_pasted)
    if isinstance(context, list):
        return all(_is_plain_context(each, is_pasted) for each in context)
    return not (is_pasted and isinstance(context, str)) or is_plain_key(context)


OPERATOR_KEYS = ("target", "as_operator")
_RULES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_PATHS, is_plain_key),
    **dict.fromkeys(OPERATOR_KEYS, only_computes),
    "expr_str": is_plain_size,
    "guards_code": is_plain_guard,
    "in_spec": lambda text: _is_plain_structure(text, True),
    "out_spec": lambda text: _is_plain_structure(text, False),
}


def _without_metadata(part: Any, key: str = "") -> Any:
    """Drop the nodes' metadata, which changes when a line of the model's source merely moves."""
    if isinstance(part, dict):
        kept = (name for name in part if (key, name) != ("nodes", "metadata") or "target" not in part)
        return {name: _without_metadata(part[name], name) for name in kept}
    return [_without_metadata(each, key) for each in part] if isinstance(part, list) else part


def _listed(texts: list[str]) -> str:
    return ", ".join(f"`{text}`" for text in texts)
