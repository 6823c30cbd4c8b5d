"""Preprocessing by itself, with no model."""

from paritop.config.schema import SharedOptions
from paritop.core.tensors import TensorSpec
from paritop.data.data_set import DataKind, DataSet
from paritop.data.preprocessing.feeder import FeedRequest, InputSlot
from paritop.data.preprocessing.pictures import picture_feeder


def feeder_for(card, **inputs):
    slots = [
        InputSlot([TensorSpec(name=name, dtype="float32", shape=dims)], dims, None) for name, dims in inputs.items()
    ]
    data = DataSet(name="data", kind=DataKind.PICTURES, items=[])
    return picture_feeder(FeedRequest(data, slots, card, SharedOptions(), channels_last=False))
