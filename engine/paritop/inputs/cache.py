"""A cache of what many checks share: generated samples, and a source's outputs on them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from blake3 import blake3
from cachetools import LRUCache

from paritop.core.model import Model
from paritop.core.tensors import Tensors
from paritop.core.wire import Message
from paritop.inputs.samples import Sample
from paritop.inputs.spill import Spill

OUTPUT_BYTES = 512 << 20
STREAMED_OUTPUT_BYTES = 16 << 20
SAMPLE_BYTES = 128 << 20
REPLY_BYTES = 96 << 20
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
        self._replies: LRUCache[tuple[Hashable, Hashable], Message] = LRUCache(
            REPLY_BYTES, lambda reply: _size(reply.tensors) + sum(map(len, reply.texts))
        )
        self._answers: LRUCache[tuple[Hashable, Hashable], Any] = LRUCache(_ANSWERS)
        self._spills: dict[Hashable, Spill] = {}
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

        def known() -> Tensors | None:
            spilled = self._spills[owner].get(key[1]) if owner in self._spills else None
            return kept.get(key) if spilled is None else spilled

        if (outputs := known()) is None:
            # One at a time for each source, so that only one worker loads it.
            async with self._turns.setdefault(owner, asyncio.Lock()):
                if (outputs := known()) is None:
                    outputs = await compute()
                    if not await self._spill(owner, key[1], outputs):
                        with suppress(ValueError):  # It is larger than the cache.
                            kept[key] = outputs
        return outputs

    async def float_copy_outputs(
        self, source: Hashable, structure: str, inputs: Tensors, compute: Callable[[], Awaitable[Tensors]]
    ) -> Tensors:
        """The outputs of a float copy with this structure, which are kept for the source's next conversion."""
        return await _kept_in(self._outputs, (source, _fingerprint(structure, inputs)), compute)

    async def inspection_reply(
        self, source: Hashable, question: str, inputs: Tensors, ask: Callable[[], Awaitable[Message]]
    ) -> Message:
        """A worker's reply about inner tensors, which is kept for the source's next conversion."""
        return await _kept_in(self._replies, (source, _fingerprint(question, inputs)), ask)

    async def _spill(self, owner: Hashable, key: Hashable, outputs: Tensors) -> bool:
        """Store a stepped source's logits on disk for as long as it is in the folder.

        Returns whether they were stored.
        """
        if isinstance(owner, Model) and owner.decoder:
            with suppress(OSError):
                self._spills[owner] = spill = self._spills.get(owner) or Spill()
                return await asyncio.to_thread(spill.add, key, outputs)
        return False

    async def answer(self, owner: Hashable, question: Hashable, work_out: Callable[[], Awaitable[T]]) -> T:
        """Compute a small fact about a source once, and cache it for all its conversions."""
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
        for kept in (self._outputs, self._streamed, self._replies, self._answers):
            for key in [key for key in kept if key[0] in owners]:
                del kept[key]
        for owner in self._spills.keys() & {*owners}:
            self._spills.pop(owner).close()

    def keep_only(self, owners: Collection[Hashable]) -> None:
        """Drop the entries of all other owners. A model is known by its hash, so it stays however it was called."""
        known = {*self._spills, *(key[0] for key in (*self._outputs, *self._streamed, *self._replies, *self._answers))}
        digests = {each.digest for each in owners if isinstance(each, Model)}
        self.forget({each for each in known - {*owners} if not (isinstance(each, Model) and each.digest in digests)})
        self.forget([owner for owner, spill in self._spills.items() if spill.is_outdated()])

    def close(self) -> None:
        self.forget(list(self._spills))

    def clear(self) -> None:
        """Give back the memory."""
        self._outputs.clear()
        self._streamed.clear()
        self._replies.clear()
        self._answers.clear()
        self._samples.clear()


async def _kept_in(
    cache: LRUCache[tuple[Hashable, Hashable], T], key: tuple[Hashable, Hashable], compute: Callable[[], Awaitable[T]]
) -> T:
    if (found := cache.get(key)) is None:
        found = await compute()
        with suppress(ValueError):  # It is larger than the cache.
            cache[key] = found
    return found


def _size(tensors: Tensors) -> int:
    return 1000 + sum(array.nbytes + 1000 for array in tensors.values())


def _fingerprint(how: str, inputs: Tensors) -> bytes:
    digest = blake3(ascii(how).encode())
    for name, array in inputs.items():
        digest.update(ascii((name, array.shape, array.dtype)).encode())
        digest.update(array.reshape(-1).view("uint8").data)
    return digest.digest()
