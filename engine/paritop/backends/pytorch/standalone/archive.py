"""Loading a .pt2 in a process that has none of the code that wrote it, and saying why where that cannot be done.

`torch.export.load` would run every pickle in the file, and load what AOTInductor compiled. Here torch is handed only
the parts that `core.pt2` has read. A `Pickle` among those is one that the user has approved.
"""

from __future__ import annotations

import importlib
import io
import json
import pickle
from collections import namedtuple
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

from paritop.core.pt2.archive import Archive, dataclass_fields, reading
from paritop.core.pt2.code import OPERATOR_KEYS, live_strings
from paritop.core.pt2.operators import OPERATOR
from paritop.core.pt2.pickles import Pickle, StoredTensor

_REGISTERED_BY = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed"}
_OWN_PYTHON = "Set `python` in paritop.toml to the environment that exported it"


class _Container(list):  # type: ignore[type-arg]
    """Stands in for a class that only holds inputs or outputs, such as a Hugging Face ModelOutput."""

    context: Any = None


def load(path: str) -> Any:
    with reading():
        archive = Archive(Path(path))
    with closing(archive):
        with reading():
            stored, parts, examples = archive.program, (archive.weights, archive.constants), archive.examples
        for target in sorted({text for key, text in live_strings(stored) if key in OPERATOR_KEYS}):
            _require_operator(target)
        try:
            fields = stored["graph_module"].get("treespec_namedtuple_fields") or {}
            for index, (given, returned) in enumerate(archive.structures):
                _register_containers(given, fields, needs_class=index == 0 and isinstance(examples, Pickle))
                _register_containers(returned, fields, needs_class=False)
            values = (*map(_values, parts), _examples(examples, stored))
            return serialize.deserialize(serialize.SerializedArtifact(json.dumps(stored).encode(), *values))
        except Exception as problem:
            raise _explained(problem, str(stored.get("torch_version") or "another version")) from None


def _explained(problem: BaseException, written_by: str) -> ValueError:
    cause = problem.__cause__ or problem
    said = " ".join(f"{type(cause).__name__}: {cause}".split())
    if isinstance(cause, (ImportError, AttributeError)) or written_by != torch.__version__:
        versions = f"torch {written_by} wrote it, and torch {torch.__version__} cannot load it"
        return ValueError(f"{versions} ({said[:150]}). {_OWN_PYTHON}")
    return ValueError(f"torch cannot load it ({said[:200]}). Move the model to the CPU, and export it again")


def _values(part: dict[str, StoredTensor | Pickle] | Pickle) -> Any:
    if isinstance(part, Pickle):
        return part.runnable()
    storages: dict[Any, Any] = {}
    return {name: _run(each) if isinstance(each, Pickle) else _tensor(each, storages) for name, each in part.items()}


def _examples(examples: list[Any] | Pickle | None, stored: Any) -> Any:
    if not isinstance(examples, list):
        return examples and examples.runnable()
    structure = pytree.treespec_loads(stored["graph_module"]["module_call_graph"][0]["signature"]["in_spec"])
    leaves = [_tensor(each, {}) if isinstance(each, StoredTensor) else each for each in examples]
    return pytree.tree_unflatten(leaves, structure)


def _run(approved: Pickle) -> Any:
    if approved.loader == "script":
        return torch._C._pickle_load_obj(approved.runnable())
    if approved.loader == "python":
        return pickle.loads(approved.runnable())
    return torch.load(io.BytesIO(approved.runnable()), map_location="cpu", weights_only=False)


def _tensor(stored: StoredTensor, storages: dict[Any, Any]) -> Any:
    """Load a stored tensor. Tensors that shared their memory share it again, through `storages`."""
    name = stored.dtype
    dtype = getattr(torch, name) if isinstance(name, str) else serialize._SERIALIZE_TO_TORCH_DTYPE[name]
    if not stored.entry.file_size:  # It is empty, or was only a shape when it was saved.
        tensor = torch.zeros(stored.sizes, dtype=dtype)
    else:
        if stored.entry not in storages:
            storages[stored.entry] = torch.empty(stored.entry.file_size, dtype=torch.uint8)
            with stored.archive.open(stored.entry) as file:
                if file.readinto(storages[stored.entry].numpy()) != stored.entry.file_size:  # type: ignore[attr-defined]
                    raise EOFError(f"{stored.entry.filename} is cut short")
        tensor = storages[stored.entry].view(dtype).as_strided(stored.sizes, stored.strides, stored.offset)
    return torch.nn.Parameter(tensor, stored.requires_grad) if stored.is_parameter else tensor


def _require_operator(target: str) -> None:
    """Raise unless torch has this operator, after importing the library, such as torchvision, that registers it."""
    if not OPERATOR.fullmatch(target):
        return
    namespace, name, overload = target.split(".")[2:]
    if namespace not in ("aten", "prims") and not hasattr(getattr(torch.ops, namespace), name):
        with suppress(ImportError):
            importlib.import_module(_REGISTERED_BY.get(namespace, namespace))
        if not hasattr(getattr(torch.ops, namespace), name):
            raise ValueError(
                f"it uses the custom operator {namespace}::{name}. "
                f"{_OWN_PYTHON}, where `import {namespace}` must register it"
            )
    with suppress(AttributeError):  # Another version of torch has it, as loading will say.
        if not isinstance(getattr(getattr(getattr(torch.ops, namespace), name), overload), torch._ops.OpOverload):
            raise ValueError(f"it calls {target}, which is no operator. Export it again")


def _register_containers(spec: Any, namedtuples: Any, needs_class: bool) -> None:
    kind = spec["type"]
    name = spec["context"] if kind == "collections.namedtuple" else kind
    if name and needs_class and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        with suppress(ImportError, ValueError):  # The example inputs are pickled with the real class.
            importlib.import_module(name.rpartition(".")[0])
    if name and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        if kind == "collections.namedtuple":
            numbered = [f"field{index}" for index in range(len(spec["children_spec"]))]
            fields = namedtuples.get(name, {}).get("field_names", numbered)
            pytree._register_namedtuple(namedtuple("Container", fields), serialized_type_name=name)
        else:
            _register_container(name)
    for child in spec["children_spec"]:
        _register_containers(child, namedtuples, needs_class)


def _register_container(name: str) -> None:
    kind = type("Container", (_Container,), {})

    def unflatten(values: Any, context: Any) -> Any:
        container = kind(values)
        container.context = context
        return container

    def with_keys(container: Any) -> Any:
        """Flatten a container with the real class's keys, since the program's guards name its inputs by them."""
        context = container.context
        fields = dataclass_fields(context)
        names = fields or context
        names = names if isinstance(names, list) and len(names) == len(container) else range(len(container))
        key = pytree.GetAttrKey if fields else pytree.MappingKey
        return [(key(name), value) for name, value in zip(names, container)], context  # noqa: B905

    pytree.register_pytree_node(
        kind,
        lambda each: (list(each), each.context),
        unflatten,
        serialized_type_name=name,
        flatten_with_keys_fn=with_keys,
    )
