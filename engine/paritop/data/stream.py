"""The user's data as a stream of samples. Each is read when its turn comes, and not kept."""

import asyncio
import threading
from collections.abc import Sequence

import numpy as np

from paritop.core.tensors import Tensors
from paritop.data.data_set import DataItem, DataSet, UnreadableSampleError
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import FedSample, Feeder
from paritop.errors import ModelError
from paritop.results import DataUsed

_LISTED = 100


class EndOfDataError(ModelError):
    """The samples that were left could not be read."""


class DataStream:
    is_real = True

    def __init__(self, data: DataSet, card: ModelCard, feeder: Feeder, most: int, seed: int) -> None:
        """If the data has more than `most` samples, a seeded subset is used, in the data's order."""
        self.data, self.card, self.feeder = data, card, feeder
        chosen: Sequence[int] = range(len(data.items))
        if len(chosen) > most:
            chosen = sorted(np.random.default_rng(seed).permutation(len(chosen))[:most].tolist())
        self.positions = list(chosen)
        """The position in the data of each chosen sample that has not turned out unreadable."""
        self._unreadable = list(data.unreadable)
        self._known_readable = 0
        self._last: tuple[int, FedSample] | None = None
        self._turn = threading.Lock()

    @property
    def inputs(self) -> Sequence[str]:
        return self.feeder.inputs

    @property
    def origin(self) -> str:
        return f"{self.data.kind} from {self.data.name}, {self.feeder.description}"

    @property
    def count(self) -> int:
        return len(self.positions)

    def item(self, index: int) -> DataItem:
        return self.data.items[self.positions[index]]

    def used(self) -> DataUsed | None:
        return DataUsed(
            name=self.data.name,
            kind=self.data.kind.value,
            available=len(self.data.items) + len(self.data.unreadable),
            preprocessing=self.feeder.description,
            unreadable=tuple(self._unreadable[:_LISTED]),
            unreadable_count=len(self._unreadable),
        )

    async def tensors(self, index: int) -> Tensors:
        return (await self.fed(index)).tensors

    async def fed(self, index: int) -> FedSample:
        return await asyncio.to_thread(self._read, index)

    def _read(self, index: int) -> FedSample:
        """Read a sample, after all those before it, since an unreadable one drops out and the next takes its number."""
        with self._turn:
            while not self._last or self._last[0] != index:
                at = min(index, self._known_readable)
                if at >= self.count:
                    why = f"{self._unreadable[0]}. Correct it" if self._unreadable else "it is empty"
                    raise EndOfDataError(f"no sample of {self.data.name} can be used. {why}")
                try:
                    self._last = at, self.feeder.read(self.item(at))
                    self._known_readable = max(self._known_readable, at + 1)
                except UnreadableSampleError as problem:
                    self._unreadable.append(f"{self.item(at).name}: {problem.message}")
                    del self.positions[at]
            return self._last[1]
