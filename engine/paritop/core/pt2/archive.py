"""The parts of a .pt2 that make up its program. The rest, such as what AOTInductor compiled, is never read."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from .pickles import Call, NotDataError, Pickle, StoredTensor

_PROGRAM, _EARLY_PROGRAM = "models/model.json", "serialized_exported_program.json"
_LAYOUT_VERSION = b"0"
_USED_METADATA = ("stack_trace", "nn_module_stack", "torch_fn")
"""The keys of a node's metadata that are kept. torch resolves names in some of the others."""
_OBJECT_LOADERS = {"custom_obj_": "script", "opaque_obj_": "python"}
_SAVE_AGAIN = "Save it again with torch.export.save"


class ArchiveError(ValueError):
    """A .pt2 cannot be read. The message follows the file's name, and ends with the next step."""


@contextmanager
def reading() -> Iterator[None]:
    """Whatever a broken archive raises becomes an ArchiveError."""
    try:
        yield
    except ArchiveError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ArchiveError(f"it is cut short, or is no archive. {_SAVE_AGAIN}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as problem:
        raise ArchiveError(f"a part of it is missing or damaged ({problem!r:.100}). {_SAVE_AGAIN}") from None


class Archive:
    """The contents of a .pt2. Each value is a `StoredTensor` where it can be read as one, and otherwise a `Pickle`."""

    def __init__(self, path: Path) -> None:
        self._zip = zipfile.ZipFile(path)
        listed = self._zip.infolist()
        root = "".join(listed[0].filename.partition("/")[:2]) if listed and "/" in listed[0].filename else ""
        self._entries = {entry.filename.removeprefix(root): entry for entry in listed}
        if len(self._entries) < len(listed):  # torch might read the other one, and so load another model.
            self.close()
            raise ArchiveError(f"it has two entries of one name. {_SAVE_AGAIN}")

    def close(self) -> None:
        self._zip.close()

    @cached_property
    def program(self) -> Any:
        """The exported program, parsed from its JSON."""
        if not {_PROGRAM, _EARLY_PROGRAM} & set(self._entries):
            is_compiled = any("aotinductor" in name for name in self._entries)
            holds = "only code that AOTInductor compiled" if is_compiled else "no program"
            raise ArchiveError(f"it holds {holds}. Save the exported program itself, with torch.export.save")
        if _PROGRAM in self._entries and self._read("archive_version") != _LAYOUT_VERSION:
            raise ArchiveError("its layout is newer than this paritop knows. Update paritop")
        return json.loads(self._read(_PROGRAM, _EARLY_PROGRAM), object_hook=_with_used_metadata)

    @property
    def structures(self) -> list[tuple[Any, Any]]:
        """How the inputs and the outputs are nested: those of the program, and then of any submodule that says."""
        signatures = (call.get("signature") for call in self.program["graph_module"]["module_call_graph"])
        return [(json.loads(each["in_spec"])[1], json.loads(each["out_spec"])[1]) for each in signatures if each]

    @cached_property
    def weights(self) -> dict[str, StoredTensor | Pickle] | Pickle:
        return self._values("weights", "serialized_state_dict.pt")

    @cached_property
    def constants(self) -> dict[str, StoredTensor | Pickle] | Pickle:
        return self._values("constants", "serialized_constants.pt")

    @cached_property
    def examples(self) -> list[Any] | Pickle | None:
        """The example inputs, flattened."""
        content = self._read("data/sample_inputs/model.pt", "serialized_example_inputs.pt")
        if not content:
            return None
        saved = Pickle(content)
        with suppress(NotDataError, LookupError, TypeError, ValueError):
            return list(_leaves(saved, saved.value, self.structures[0][0]))
        return saved

    @property
    def pickles(self) -> list[Pickle]:
        """The pickles that must be executed to load the model."""
        parts = (self.weights, self.constants, self.examples)
        values = (each for part in parts for each in (part.values() if isinstance(part, dict) else [part]))
        return [each for each in values if isinstance(each, Pickle)]

    @property
    def raw_tensors(self) -> dict[str, StoredTensor]:
        """The weights and constants that are entries of the file itself."""
        listed = ((kind, *each) for kind in ("weights", "constants") for each in (self._listing(kind) or {}).items())
        return {name: self._raw(kind, each) for kind, name, each in listed if not each["use_pickle"]}

    def _listing(self, kind: str) -> dict[str, Any] | None:
        name = f"data/{kind}/model_{kind}_config.json"
        is_used = name in self._entries and f"data/{kind}/model.pt" not in self._entries  # As torch decides.
        return json.loads(self._read(name))["config"] if is_used else None

    def _read(self, *names: str) -> bytes:
        """Read the first of these entries that the archive has."""
        return self._zip.read(self._entries[next((name for name in names if name in self._entries), names[0])])

    def _values(self, kind: str, early: str) -> dict[str, StoredTensor | Pickle] | Pickle:
        if (listing := self._listing(kind)) is not None:
            return {
                name: self._pickled(kind, each) if each["use_pickle"] else self._raw(kind, each)
                for name, each in listing.items()
            }
        content = self._read(f"data/{kind}/model.pt", early)  # Before 2.9, torch pickled them all together.
        if not content:
            return {}
        saved = Pickle(content)
        with suppress(NotDataError):
            if isinstance(saved.value, dict):
                return {name: saved.tensor(each) for name, each in saved.value.items()}
        return saved

    def _pickled(self, kind: str, listed: Any) -> StoredTensor | Pickle:
        loaders = (loader for prefix, loader in _OBJECT_LOADERS.items() if listed["path_name"].startswith(prefix))
        saved = Pickle(self._read(f"data/{kind}/{listed['path_name']}"), next(loaders, "torch"))
        with suppress(NotDataError):
            return saved.tensor(saved.value)
        return saved

    def _raw(self, kind: str, listed: Any) -> StoredTensor:
        name, layout = f"data/{kind}/{listed['path_name']}", listed["tensor_meta"]
        sizes, strides = ([each["as_int"] for each in layout[key]] for key in ("sizes", "strides"))
        place = sizes, strides, layout["storage_offset"]["as_int"]
        roles = listed["is_param"], layout["requires_grad"]
        return StoredTensor(self._zip, self._entries[name], layout["dtype"], *place, *roles)


def _with_used_metadata(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(metadata := part.get("metadata"), dict) and ("target" in part or "graph" in part):
        part["metadata"] = {key: metadata[key] for key in _USED_METADATA if key in metadata}
    return part


def dataclass_fields(context: Any) -> list[str] | None:
    """The names of the fields that hold a value, if `context` is torch's record of a dataclass.

    That record is two lists: these fields, and the fields that are None.
    """
    is_pair = isinstance(context, list) and [type(each) for each in context] == [list, list]
    return context[0] if is_pair else None


def _leaves(saved: Pickle, value: Any, structure: Any) -> Iterator[Any]:
    """Flatten a container. `structure` says where its leaves are, so the container's class is not needed."""
    kind, children = structure["type"], structure["children_spec"]
    if kind is None:
        yield value if value is None or isinstance(value, (bool, int, float, str)) else saved.tensor(value)
        return
    if kind in ("builtins.tuple", "builtins.list", "collections.namedtuple"):
        parts = value.arguments if isinstance(value, Call) and kind == "collections.namedtuple" else value
    elif (fields := dataclass_fields(context := json.loads(structure["context"]))) is not None:
        parts = [getattr(value, "state", {})[name] for name in fields]
    else:
        parts = [value[key] for key in context]
    if not isinstance(parts, (list, tuple)) or len(parts) != len(children):
        raise NotDataError
    for part, child in zip(parts, children):  # noqa: B905
        yield from _leaves(saved, part, child)
