"""Opening a .pte file: its plans as data, and its methods ready to run."""

import importlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type
from executorch.runtime import Runtime

from paritop.backends.shared.ascii_paths import ascii_path
from paritop.core.tensors import Array
from paritop.errors import UnavailableError

with suppress(ImportError, OSError):
    importlib.import_module("executorch.kernels.quantized")

_ALIGNMENT = 64


def read(path: Path) -> Any:
    """The file, which is shared: copy whatever is to be changed."""
    return _read(path, path.stat().st_mtime_ns)


@lru_cache(1)
def _read(path: Path, modified: int) -> Any:
    data = path.read_bytes()
    if data[4:6] != b"ET":
        raise ValueError("it is not an ExecuTorch program")
    try:
        return deserialize_pte_binary(data)
    except Exception as problem:
        cause = str(problem).strip().partition("\n")[0][:100]
        raise ValueError(
            f"it is cut short, or from a newer ExecuTorch ({cause}). Export it again, or upgrade"
        ) from None


def plans(file: Any) -> dict[str, Any]:
    """The file's plans by signature name. A method with no inputs only returns a setting, and is left out."""
    return {("" if plan.name == "forward" else plan.name): plan for plan in file.program.execution_plan if plan.inputs}


def dtype_name(tensor: Any) -> str:
    return str(get_scalar_type(tensor.scalar_type)).removeprefix("torch.")


def is_external(tensor: Any) -> bool:
    """Whether its values are in the .ptd file."""
    return bool(tensor.extra_tensor_info and tensor.extra_tensor_info.location == schema.TensorDataLocation.EXTERNAL)


def is_constant(value: Any) -> bool:
    is_stored = isinstance(value, schema.Tensor) and bool(value.data_buffer_idx or is_external(value))
    return is_stored and not value.allocation_info


def byte_size(tensor: Any) -> int:
    """A tensor's size in bytes, rounded up so that the next tensor is aligned."""
    size = math.prod(tensor.sizes) * get_scalar_type(tensor.scalar_type).itemsize
    return int(size // _ALIGNMENT + 1) * _ALIGNMENT


def placed(tensor: Any, memory: int, start: int) -> Any:
    """The tensor, at this place in one of a plan's buffers."""
    return replace(tensor, allocation_info=schema.AllocationDetails(memory, start % 2**32, start >> 32))


def tensors_of(values: list[Any], index: int) -> list[int]:
    """The tensor or the list of tensors at this place among a plan's values."""
    value = values[index].val
    held = value.items if isinstance(value, schema.TensorList | schema.OptionalTensorList) else [index]
    return [each for each in held if each >= 0 and isinstance(values[each].val, schema.Tensor)]


def swapped(values: list[Any], index: int, stand_ins: dict[int, int]) -> int:
    """An argument with stand-ins for its tensors. For a list, a new one is added to the values."""
    if index in stand_ins or stand_ins.keys().isdisjoint(tensors_of(values, index)):
        return stand_ins.get(index, index)
    tensors = values[index].val
    values.append(schema.EValue(replace(tensors, items=[stand_ins.get(at, at) for at in tensors.items])))
    return len(values) - 1


class LoadedMethod:
    def __init__(self, data: Path | bytes, plan: Any, weights: Path) -> None:
        runtime, self._plan = Runtime.get(), plan
        if lacking := {each.id for each in plan.delegates} - set(runtime.backend_registry.registered_backend_names):
            raise UnavailableError(
                f"it is delegated to {min(lacking)}, which ExecuTorch lacks here. "
                'Run it on a device, through a [[runner]] with preset = "executorch"'
            )
        known = {name.removesuffix(".") for name in runtime.operator_registry.operator_names}
        if missing := {f"{each.name}.{each.overload}".removesuffix(".") for each in plan.operators} - known:
            raise ValueError(
                f"ExecuTorch has no kernel for {min(missing)} here. "
                "Export it without that custom operator, or run it with your own executor_runner as a [[runner]]"
            )
        with ascii_path(weights) as name:
            program = Path(name).with_name(data.name) if isinstance(data, Path) else data
            self._program = runtime.load_program(program, data_path=name if Path(name).is_file() else None)
            self._method = self._program.load_method(plan.name)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run the method. It takes and returns one array for each input or output that is a tensor."""
        given = iter(arrays)
        values = [self._plan.values[index].val for index in self._plan.inputs]
        fed = [_tensor(next(given), each) if isinstance(each, schema.Tensor) else plain(each) for each in values]
        return [_array(each) for each in self._method.execute(fed) if isinstance(each, torch.Tensor)]


def plain(value: Any) -> Any:
    """The number, flag, text or list that a value of a plan holds."""
    held: Any = next(iter(vars(value).values()), None)
    return float(held) if isinstance(value, schema.Double) else held


def _tensor(array: Array, declared: Any) -> Any:
    tensor, order = (
        torch.tensor(np.asarray(array, order="C")).to(get_scalar_type(declared.scalar_type)),
        list(declared.dim_order),
    )
    return (
        tensor.permute(order).contiguous().permute(np.argsort(order).tolist()) if tensor.ndim == len(order) else tensor
    )


def _array(tensor: Any) -> Array:
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy(), order="C")
