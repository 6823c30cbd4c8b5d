"""What one of transformers' processors gives, as the inputs of a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from paritop.core.layouts import fit, show_shape
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Array, Tensors
from paritop.data.data_set import UnreadableSampleError
from paritop.data.preprocessing.feeder import InputSlot
from paritop.data.processors.processor import Processor, ProcessorRefusedError


def slots_by_name(outputs: Tensors, slots: Sequence[InputSlot]) -> dict[str, InputSlot]:
    by_spec = {slot.specs[0]: slot for slot in slots}
    return {name: by_spec[spec] for name in outputs if (spec := find_tensor(name, list(by_spec)))}


def as_input(values: Array, slot: InputSlot) -> Array:
    return np.repeat(values, slot.batch, axis=0) if values.ndim > 1 and len(values) == 1 else values


def misfit_of(outputs: Tensors, slots: Mapping[str, InputSlot]) -> str:
    for name, slot in slots.items():
        if slot.dims and fit(shape := as_input(outputs[name], slot).shape, slot.dims) < 0:
            return f"its {name} is {show_shape(shape)}, where the source takes {show_shape(slot.dims)}"
    return ""


@contextmanager
def refusing_samples(processor: Processor) -> Iterator[None]:
    try:
        yield
    except ProcessorRefusedError as refusal:
        raise UnreadableSampleError(f"{processor.name or 'its processor'} refuses it: {refusal.message}") from None
