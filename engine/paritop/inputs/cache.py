"""What many checks need alike: generated samples, and a source's outputs on them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from blake3 import blake3
from cachetools import LRUCache

from paritop.core.tensors import Tensors
from paritop.inputs.samples import Sample

OUTPUT_BYTES = 512 << 20
STREAMED_OUTPUT_BYTES = 16 << 20
SAMPLE_BYTES = 128 << 20
_ANSWERS = 256
T = TypeVar("T")
_REFUSED = "refused by "


class SampleCache:
    """Keeps generated samples and a source's outputs on them, so that other checks need not compute them again."""

    def __init__(self) -> None:
        self._outputs: LRUCache[tuple[Hashable, Hashable], Tensors] = LRUCache(OUTPUT_BYTES, _size)
        self._streamed: LRUCache[tuple[Hashable, Hashable], Tensors] = LRUCache(STREAMED_OUTPUT_BYTES, _size)
        self._samples: LRUCache[Hashable, Sample] = LRUCache(
            SAMPLE_BYTES, lambda sample: _size(sample.source) + _size(sample.converted)
        )
        self._answers: LRUCache[tuple[Hashable, Hashable], Any] = LRUCache(_ANSWERS)
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def outputs(
        self,
        owner: Hashable,
        how: str,
        inputs: Tensors,
        compute: Callable[[], Awaitable[Tensors]],
        is_streamed: bool = False,
    ) -> Tensors:
        key, kept = (owner, _fingerprint(how, inputs)), self._streamed if is_streamed else self._outputs
        if (outputs := kept.get(key)) is None:
            # One at a time for each source, so that only one worker loads it.
            async with self._turns.setdefault(owner, asyncio.Lock()):
                if (outputs := kept.get(key)) is None:
                    outputs = await compute()
                    with suppress(ValueError):  # It is larger than the cache.
                        kept[key] = outputs
        return outputs

    async def answer(self, owner: Hashable, question: Hashable, work_out: Callable[[], Awaitable[T]]) -> T:
        """Something small that is found out about a source, once for all its conversions."""
        async with self._turns.setdefault(key := (owner, question), asyncio.Lock()):
            if key not in self._answers:
                self._answers[key] = await work_out()
            return cast(T, self._answers[key])

    def was_refused(self, owner: Hashable, how: str, inputs: Tensors) -> bool:
        return (owner, _fingerprint(_REFUSED + how, inputs)) in self._outputs

    def note_refusal(self, owner: Hashable, how: str, inputs: Tensors) -> None:
        self._outputs[owner, _fingerprint(_REFUSED + how, inputs)] = {}

    async def sample(self, key: Hashable, make: Callable[[], Sample]) -> Sample:
        if (sample := self._samples.get(key)) is None:
            sample = await asyncio.to_thread(make)
            with suppress(ValueError):
                self._samples[key] = sample
        return sample

    def forget(self, owners: Collection[Hashable]) -> None:
        for kept in (self._outputs, self._streamed, self._answers):
            for key in [key for key in kept if key[0] in owners]:
                del kept[key]

    def keep_only(self, owners: Collection[Hashable]) -> None:
        self.forget({key[0] for key in (*self._outputs, *self._streamed, *self._answers)}.difference(owners))

    def clear(self) -> None:
        self._outputs.clear()
        self._streamed.clear()
        self._answers.clear()
        self._samples.clear()


def _size(tensors: Tensors) -> int:
    return 1000 + sum(array.nbytes + 1000 for array in tensors.values())


def _fingerprint(how: str, inputs: Tensors) -> bytes:
    digest = blake3(ascii(how).encode())
    for name, array in inputs.items():
        digest.update(ascii((name, array.shape, array.dtype)).encode())
        digest.update(array.reshape(-1).view("uint8").data)
    return digest.digest()
