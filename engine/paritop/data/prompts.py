"""A decoder's prompts where the user gives none: a short text that comes with paritop, or else random values."""

from importlib import resources

import numpy as np

from paritop.data.data_set import DataItem, DataKind, DataSet
from paritop.data.preprocessing.feeder import FedSample, Feeder, InputSlot

_LENGTHS = (8, 5, 13, 40, 1, 9, 3, 21)
_USUAL_SIZE = 224
_FEATURE_SPREAD = 0.5


def shipped_texts() -> DataSet:
    lines = resources.files("paritop.decoders").joinpath("passages.txt").read_text("utf-8").splitlines()
    items = [DataItem(f"passage {number}", (line,)) for number, line in enumerate(lines, 1)]
    return DataSet(name="paritop's own passages", kind=DataKind.TEXTS, items=items)


def random_prompts(slot: InputSlot, vocabulary: int, longest: float, count: int, seed: int) -> tuple[DataSet, Feeder]:
    """Random prompts: tokens, or features for an encoder that takes no text."""

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, int)
        random = np.random.default_rng([seed, item.content])
        if slot.is_float:
            shape = [dim if isinstance(dim, int) else _USUAL_SIZE for dim in slot.dims[1:]]
            return FedSample({slot.name: _FEATURE_SPREAD * random.standard_normal([1, *shape], np.float32)})
        length = int(max(min(_LENGTHS[item.content % len(_LENGTHS)], longest), 1))
        return FedSample({slot.name: random.integers(0, vocabulary, (1, length))})

    name = "random features" if slot.is_float else "prompts of random tokens"
    items = [DataItem(f"sample {index}", index) for index in range(count)]
    return DataSet(name=name, kind=DataKind.TEXTS, items=items), Feeder(inputs=[slot.name], description="", read=read)
