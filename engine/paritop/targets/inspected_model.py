"""One model under inspection: its graph, and its tensors on one sample, within a bound on memory."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar, Self

from paritop.core import requests
from paritop.core.definitions import Definition, Definitions, structural_hash
from paritop.core.graph import Graph, Op
from paritop.core.layouts import Shape
from paritop.core.mixing import MixPlan
from paritop.core.requests import from_text
from paritop.core.sketch import TensorSketch, sketches_of
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import Message
from paritop.errors import ModelError, RunnerLostError
from paritop.targets.target import RunnerSession, load_key

BUDGET_BYTES = 512 << 20
"""The memory for one batch of tensors, and again for those that are kept, if each batch runs from the inputs."""
_RESUMING_SHARE = 8
"""The budget is divided by this where a batch starts from the one before."""
STRETCH_BYTES = 192 << 20
"""The bytes of the tensors that are sketched at once, if runs can resume. They never leave their worker."""
_FIRST_GUESS, _FIRST_COUNT = 8, 128
"""Until sizes are known, a tensor is taken to be this many times the inputs, and a stretch has at most so many."""

ReportStep = Callable[[str, float], None]
"""Reports progress: the current step, and the share of it that is done."""
KeepReply = Callable[[str, Tensors, Callable[[], Awaitable[Message]]], Awaitable[Message]]
"""Gives the reply that it has kept for a question on these inputs, or else asks for it and keeps it."""


def ignore_step(step: str, share: float) -> None:
    pass


@dataclass(eq=False)
class InspectedModel:
    stretch_share: ClassVar[int] = 1
    """The budget is divided by this for one stretch."""

    session: RunnerSession
    signature: str
    inputs: Tensors = field(default_factory=dict)
    report: ReportStep = ignore_step
    float_copy: str = ""
    """See `requests.Inspect`."""
    forced: Tensors = field(default_factory=dict)
    """Tensors that are set to these values in every run."""
    resumes: bool = False
    pair_scores: int = 0
    """See `Signature.pair_scores`. On a long input those dwarf the tensors that come before them."""
    keep_reply: KeepReply | None = None
    """Set if another save may follow. The source and the float copy rarely change when a model is quantized anew."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each tensor that has been sketched."""
    _kept: Tensors = field(default_factory=dict, init=False)
    _latest: Tensors = field(default_factory=dict, init=False)
    _graphs: dict[str, Graph] = field(default_factory=dict)
    """The last graph that was read, by its JSON. Most samples have the same."""
    _definitions: dict[str, Definitions] = field(default_factory=dict)
    _hashes: dict[str, str | None] = field(default_factory=dict)
    """All the views of one file share these two, so their keys include `float_copy`."""

    def on(self, inputs: Tensors) -> Self:
        """The same model on another sample."""
        return replace(self, inputs=inputs, forced={}, sizes={})

    def forcing(self, values: Tensors) -> Self:
        return replace(self, forced=self.forced | values)

    @property
    def budget(self) -> int:
        return BUDGET_BYTES // _RESUMING_SHARE if self.resumes else BUDGET_BYTES

    async def graph(self) -> Graph:
        """The model's graph, with the branches that the sample takes inlined."""
        text = (await self.ask(requests.GetGraph())).texts[0]
        if text not in self._graphs:
            self._graphs.clear()
            self._graphs[text] = _parsed_graph(text)
        self.resumes = self._graphs[text].resumes
        return self._graphs[text]

    async def definitions(self) -> Definitions:
        """They hold on every sample, so they are asked for without one, and leave branches undefined."""
        if self.float_copy not in self._definitions:
            reply = await self.on({}).ask(requests.GetDefinitions())
            self._definitions[self.float_copy] = from_text(reply.texts[0], dict[str, Definition])
        return self._definitions[self.float_copy]

    async def structural_hash(self, names: Sequence[str], inputs: Mapping[str, str]) -> str | None:
        """The hash of all that computes these tensors from the inputs, which are given with their labels."""
        if (key := repr((self.float_copy, names, inputs))) not in self._hashes:
            self._hashes[key] = structural_hash(await self.definitions(), names, inputs)
        return self._hashes[key]

    async def constants(self, new_file: Path, with_lines: bool, as_codes: bool = False) -> requests.StoredConstants:
        reply = await self.ask(requests.GetConstants(str(new_file), with_lines, as_codes))
        return from_text(reply.texts[0], requests.StoredConstants)

    async def weights(self, op: Op) -> Tensors:
        return (await self.ask(requests.GetWeights(op.name))).tensors

    async def extract(self, ops: Sequence[Op], values: Tensors, destination: str) -> tuple[list[str], list[str]]:
        """Write these operators as a model. Returns the names of its inputs and of its outputs."""
        reply = await self.ask(requests.Extract([op.name for op in ops], destination), values)
        written = from_text(reply.texts[0], requests.Extracted)
        return written.inputs, written.outputs

    async def write_mixed(self, plan: MixPlan, new_file: Path) -> list[Path]:
        """Write a mixed-precision model, and return its files with the main one first."""
        reply = await self.ask(requests.WriteMixed(plan, str(new_file)))
        return list(map(Path, from_text(reply.texts[0], list[str])))

    async def compute(self, names: Sequence[str], overrides: Tensors, in_float64: bool = False) -> Tensors:
        """What these tensors come to when the operators before them read `overrides`."""
        if not names:
            return {}
        return (await self._ask_given(requests.Compute(list(dict.fromkeys(names)), in_float64), overrides)).tensors

    async def compute_once(self, names: Sequence[str]) -> Tensors:
        """As `compute` without overrides, for small tensors that the next save will ask for again."""
        return (await self._ask_once(requests.Compute(list(names)))).tensors if names else {}

    async def kept(self, names: Sequence[str], overrides: Tensors) -> dict[str, tuple[Shape, Array]]:
        """The shape of each float tensor, and what `watching.kept_of` leaves of it."""
        reply = await self._ask_given(requests.Keep(list(names)), overrides)
        return {
            name: (shape, reply.tensors[name]) for name, shape in from_text(reply.texts[0], dict[str, Shape]).items()
        }

    async def sketches(
        self, names: Sequence[str], wanted: Collection[Shape] = (), step: str = "", overrides: Tensors | None = None
    ) -> dict[str, TensorSketch]:
        """Sketch each of these tensors that can be reached."""
        found: dict[str, TensorSketch] = {}
        for stretch in self._stretches(names, step):
            found |= await self._sketch(stretch, wanted, len(stretch) < len(names), overrides or {})
        shared = {name: self.forced[name] for name in found.keys() & self.forced.keys()}
        return found | await asyncio.to_thread(sketches_of, shared, wanted) if shared else found

    async def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value of every tensor that can be reached. See `requests.TensorRange`."""
        found: dict[str, tuple[float, float]] = {}
        for stretch in self._stretches(names):
            reply = await self.ask(requests.Ranges(list(stretch), len(stretch) < len(names)))
            for name, each in from_text(reply.texts[0], dict[str, requests.TensorRange]).items():
                found[name], self.sizes[name] = (each.lowest, each.highest), each.nbytes
        return found

    def _stretches(self, names: Sequence[str], step: str = "") -> Iterator[Sequence[str]]:
        """Split the names into stretches that fit the memory budget, by their sizes or else by the largest so far."""
        guess, start = _FIRST_GUESS * sum(array.nbytes for array in self.inputs.values()), 0
        elements = next((each.elements for each in self._graphs.values()), {})
        while start < len(names):
            if step:
                self.report(step, start / len(names))
            room = STRETCH_BYTES if self.resumes else BUDGET_BYTES // self.stretch_share
            count = max(1, room // (max(max(self.sizes.values(), default=guess), self._score_bytes) + 1))
            count = (
                min(count, max(_FIRST_COUNT, start)) if self.resumes and not self.sizes.keys() >= {*names} else count
            )
            if elements:
                sizes = itertools.accumulate(4 * elements.get(name, 0) for name in names[start:])
                count = max(1, sum(total <= room for total in sizes))
            yield names[start : start + count]
            start += count

    @property
    def _score_bytes(self) -> int:
        """The estimated size of the attention scores for token inputs.

        Sound and pictures are strided, and not counted.
        """
        lengths = (each.shape[1] for each in self.inputs.values() if each.ndim == 2 and each.dtype.kind in "iu")
        return 4 * self.pair_scores * int(max(lengths, default=0)) ** 2

    @property
    def _room(self) -> int:
        return self.budget - sum(array.nbytes for array in self._kept.values())

    async def _sketch(
        self, names: Sequence[str], wanted: Collection[Shape], is_stretch: bool, overrides: Tensors
    ) -> dict[str, TensorSketch]:
        question = requests.Sketch(list(names), list(wanted), 0 if overrides else self._room, is_stretch)
        reply = await (self._ask_given(question, overrides) if overrides else self._ask_once(question))
        found, views = from_text(reply.texts[0], dict[str, requests.Sketched]), requests.tensor_group(reply, 0)
        self._kept |= requests.tensor_group(reply, 1)
        self.sizes |= {name: each.nbytes for name, each in found.items()}
        return {
            name: TensorSketch(each.shape, each.dtype, dict(zip(each.orders, views[name], strict=True)))
            for name, each in found.items()
        }

    def at_hand(self, names: Sequence[str]) -> Tensors:
        """Those of these tensors whose values are known without a run."""
        known = self._latest | self._kept | self.forced
        return {name: known[name] for name in names if name in known}

    async def values(self, names: Sequence[str]) -> Tensors:
        """The values of these tensors.

        The last call's are reused, since one batch's results are the next one's inputs.
        """
        found = self._latest = self.at_hand(names)
        self._latest = found | await self.compute([name for name in names if name not in found], {})
        return dict(self._latest)

    async def values_of_one_run(self, names: Sequence[str]) -> Tensors:
        """The values from a run that exposes only these tensors. A runtime picks its kernels by what is exposed."""
        forced = {name: self.forced[name] for name in names if name in self.forced}
        return forced | await self.compute([name for name in names if name not in forced], {})

    def batches(self, names: Sequence[str], other: "InspectedModel") -> Iterator[list[str]]:
        """Sketched tensors in groups small enough to hold three times over, with their inputs."""
        batch: list[str] = []
        size = 0
        for name in names:
            if batch and size + self.sizes[name] > max(self.budget, other.budget) // 4:
                yield batch
                batch, size = [], 0
            batch.append(name)
            size += self.sizes[name]
        if batch:
            yield batch

    async def _ask_once(self, question: requests.Sketch | requests.Compute) -> Message:
        """Send a request, unless tensors of the very same structure have been asked for on these inputs before."""
        ask = partial(self._ask_given, question, {})
        if self.forced or not self.keep_reply:
            return await ask()
        computed = [name for name in question.names if name not in self.inputs]
        if not (structure := await self.structural_hash(computed, {name: name for name in self.inputs})):
            return await ask()
        key = requests.to_text((structure, self.session.runtime, self.session.options, self.signature, question))
        return await self.keep_reply(key, self.inputs, ask)

    async def _ask_given(self, question: requests.Question, overrides: Tensors) -> Message:
        """Send a request with overrides.

        If the run fails, as on a wrong index, retry with the float overrides alone.
        """
        try:
            return await self.ask(question, self.forced | overrides)
        except ModelError as problem:
            if isinstance(problem, RunnerLostError) or len(floats(overrides)) == len(overrides):
                raise
        return await self.ask(question, self.forced | floats(overrides))

    async def ask(self, question: requests.Question, overrides: Tensors | None = None) -> Message:
        session = self.session
        session.runner.inspected = load_key(session.model, session.options)
        request = requests.Inspect(session.path, self.signature, session.options, question, self.float_copy)
        return await session.runner.request(
            request.message(self.inputs, overrides or {}), "inspecting", session.timeout
        )


@lru_cache(4)
def _parsed_graph(text: str) -> Graph:
    """A check reads the conversion's graph for each of its kinds of kernels, and the source's at each save."""
    return from_text(text, Graph)


def floats(tensors: Tensors) -> Tensors:
    return {name: array for name, array in tensors.items() if array.dtype.kind in "fc"}
