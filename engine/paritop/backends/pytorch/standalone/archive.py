"""Loading a .pt2 in a process that has none of the code that wrote it, and saying why where that cannot be done."""

from __future__ import annotations

import importlib
import json
import logging
import zipfile
from collections import namedtuple
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

_REGISTERED_BY = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed"}
_OWN_PYTHON = "Set `python` in paritop.toml to the environment that exported it"


class _Container(list):  # type: ignore[type-arg]
    """Stands in for a class that only holds inputs or outputs, such as a Hugging Face ModelOutput."""

    context: Any = None


class _Complaints(logging.Handler):
    """`torch.export.load` logs the real cause, and raises another."""

    cause: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.cause = self.cause or (record.exc_info[1] if record.exc_info else None)


def load(path: str) -> Any:
    stored = _stored_program(path)
    for call in stored["graph_module"].get("module_call_graph", [])[:1]:
        fields = stored["graph_module"].get("treespec_namedtuple_fields") or {}
        for key in ("in_spec", "out_spec"):
            _register_containers(json.loads(call["signature"][key])[1], fields, is_input=key == "in_spec")
    for target in sorted(set(_targets(stored))):
        _require_operator(target)
    complaints, log = _Complaints(), logging.getLogger("torch.export")
    log.addHandler(complaints)
    try:
        with Path(path).open("rb") as file:  # On Windows torch itself cannot open a path with an accent.
            return torch.export.load(path if path.isascii() else file)
    except Exception as problem:
        cause = complaints.cause or problem
        said = " ".join(f"{type(cause).__name__}: {cause}".split())
        written_by = str(stored.get("torch_version") or "another version")
        if isinstance(cause, (ImportError, AttributeError)) or written_by != torch.__version__:
            versions = f"torch {written_by} wrote it, and torch {torch.__version__} cannot load it"
            raise ValueError(f"{versions} ({said[:150]}). {_OWN_PYTHON}") from None
        raise ValueError(
            f"torch cannot load it ({said[:200]}). Move the model to the CPU, and export it again"
        ) from None
    finally:
        log.removeHandler(complaints)


def _stored_program(path: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            found = [name for name in names if name.endswith(("models/model.json", "serialized_exported_program.json"))]
            if found:
                return json.loads(archive.read(found[0]))
    except (zipfile.BadZipFile, ValueError):
        raise ValueError("it is cut short, or is no archive. Save it again with torch.export.save") from None
    holds = "only code that AOTInductor compiled" if any("aotinductor" in name for name in names) else "no program"
    raise ValueError(f"it holds {holds}. Save the exported program itself, with torch.export.save")


def _targets(stored: Any) -> Iterator[str]:
    if isinstance(stored, dict):
        if isinstance(stored.get("target"), str):
            yield stored["target"]
        stored = list(stored.values())
    for each in stored if isinstance(stored, list) else ():
        yield from _targets(each)


def _require_operator(target: str) -> None:
    """A library such as torchvision registers its operators when it is imported."""
    if not target.startswith("torch.ops."):
        return
    namespace, name = target.split(".")[2:4]
    if namespace in ("aten", "higher_order", "prims") or hasattr(getattr(torch.ops, namespace), name):
        return
    with suppress(ImportError):
        importlib.import_module(_REGISTERED_BY.get(namespace, namespace))
    if not hasattr(getattr(torch.ops, namespace), name):
        raise ValueError(
            f"it uses the custom operator {namespace}::{name}. "
            f"{_OWN_PYTHON}, where `import {namespace}` must register it"
        )


def _register_containers(spec: Any, namedtuples: Any, is_input: bool) -> None:
    kind = spec["type"]
    name = spec["context"] if kind == "collections.namedtuple" else kind
    if name and is_input and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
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
        _register_containers(child, namedtuples, is_input)


def _register_container(name: str) -> None:
    kind = type("Container", (_Container,), {})

    def unflatten(values: Any, context: Any) -> Any:
        container = kind(values)
        container.context = context
        return container

    def with_keys(container: Any) -> Any:
        context = container.context
        names = context[0] if isinstance(context, list) and context and isinstance(context[0], list) else context
        names = names if isinstance(names, list) and len(names) == len(container) else range(len(container))
        return [(pytree.MappingKey(key), value) for key, value in zip(names, container)], context  # noqa: B905

    pytree.register_pytree_node(
        kind,
        lambda each: (list(each), each.context),
        unflatten,
        serialized_type_name=name,
        flatten_with_keys_fn=with_keys,
    )
