"""Arrays that are already what a model takes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paritop.core.layouts import fit, show_shape
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot
from paritop.errors import MismatchError
from paritop.inputs.tensor_files import UnreadableTensorError, read_archive, read_tensor


def array_feeder(request: FeedRequest) -> Feeder:
    def arrays_of(item: DataItem) -> Mapping[str, Array]:
        try:
            if isinstance(path := item.content, int):
                return {key: np.array(array[path]) for key, array in request.data.arrays.items()}
            assert isinstance(path, Path)
            return read_archive(path) if path.suffix.lower() == ".npz" else {"": read_tensor(path, "")}
        except UnreadableTensorError as problem:
            raise UnreadableSampleError(problem.cause) from None

    first: Mapping[str, Array] = {}
    for item in request.data.items:
        try:
            first = arrays_of(item)
            break
        except UnreadableSampleError:
            continue
    slots = _slots(first, request)

    def read(item: DataItem) -> FedSample:
        arrays = arrays_of(item)
        if lacking := slots.keys() - arrays.keys():
            raise UnreadableSampleError(f"it has no array named {min(lacking)}")
        return FedSample({slot.name: _as_input(arrays[key], slot) for key, slot in slots.items()})

    return Feeder(inputs=[slot.name for slot in slots.values()], description="as they are", read=read)


def _slots(arrays: Mapping[str, Array], request: FeedRequest) -> dict[str, InputSlot]:
    """Match arrays to inputs by name. A single array with no match goes to the first input that has its shape."""
    by_name = {slot.specs[0]: slot for slot in request.slots}
    found = {key: by_name[spec] for key in arrays if key and (spec := find_tensor(key, list(by_name)))}
    if not found and len(arrays) == 1 and request.slots:
        ((key, array),) = arrays.items()
        return {key: next((slot for slot in request.slots if _fits(_batched(array, slot), slot)), request.slots[0])}
    if not found:
        inputs = ", ".join(slot.name for slot in request.slots)
        raise MismatchError(
            f"{request.data.name} has {', '.join(arrays) or 'no arrays'}. Name them as the inputs: {inputs}"
        )
    return found


def _batched(array: Array, slot: InputSlot) -> Array:
    return np.repeat(array[None], slot.batch, axis=0) if array.ndim == len(slot.dims) - 1 else array


def _fits(array: Array, slot: InputSlot) -> bool:
    return not slot.dims or fit(array.shape, slot.dims) >= 0


def _as_input(array: Array, slot: InputSlot) -> Array:
    if not _fits(batched := _batched(array, slot), slot):
        raise UnreadableSampleError(f"it is {show_shape(array.shape)}, and {slot.name} takes {show_shape(slot.dims)}")
    return batched
