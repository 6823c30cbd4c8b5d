"""One model under inspection: its graph, and its tensors on one sample, within a bound on memory."""

from collections.abc import Callable, Collection, Iterator, Sequence

from paritop.core import requests
from paritop.core.graph import Graph, Op
from paritop.core.layouts import Shape
from paritop.core.reductions.kernel_parts import KernelPart
from paritop.core.reductions.sketch import TensorSketch
from paritop.core.requests import from_text
from paritop.core.tensors import Tensors
from paritop.core.wire import Message
from paritop.layers.models.kernel_matches import KernelMatches
from paritop.targets.target import RunnerSession, load_key

BUDGET_BYTES = 512 << 20
"""For one batch of tensors, and again for those that are kept, where each batch is a run from the inputs."""
_RESUMING_SHARE = 8
"""The budget is divided by this where a batch starts from the one before."""
_STRETCH_BYTES = 192 << 20
"""Of the tensors that are sketched at once there. They never leave their worker."""
_FIRST_GUESS, _FIRST_COUNT = 8, 128
"""Until sizes are known, a tensor is taken to be this many times the inputs, and a stretch has at most so many."""

ReportStep = Callable[[str, float], None]
"""What is being done, and the share of it that is."""


def ignore_step(step: str, share: float) -> None:
    pass


class InspectedModel:
    stretch_share = 1
    """The budget is divided by this for one stretch."""

    def __init__(
        self, session: RunnerSession, signature: str, inputs: Tensors, report: ReportStep = ignore_step
    ) -> None:
        self._session, self._signature, self._inputs = session, signature, inputs
        self.report = report
        self.kernel_matches = KernelMatches()
        self._resumes = False
        self._forced: Tensors = {}
        self._kept: Tensors = {}
        self._latest: Tensors = {}
        self._sizes: dict[str, int] = {}

    @property
    def budget(self) -> int:
        return BUDGET_BYTES // _RESUMING_SHARE if self._resumes else BUDGET_BYTES

    @property
    def captured_bytes(self) -> int:
        return sum(self._sizes.values())

    async def graph(self) -> Graph:
        graph = from_text((await self._ask(requests.GetGraph())).texts[0], Graph)
        self._resumes = graph.resumes
        return graph

    async def weights(self, op: Op, part: KernelPart = KernelPart.WHOLE) -> Tensors:
        return requests.from_memory_order((await self._ask(requests.GetWeights(op.name, part))).tensors)

    async def extract(self, ops: Sequence[Op], values: Tensors, destination: str) -> tuple[list[str], list[str]]:
        """Write these operators as a model. Returns the names of its inputs and of its outputs."""
        reply = await self._ask(requests.Extract([op.name for op in ops], destination), values)
        written = from_text(reply.texts[0], requests.Extracted)
        return written.inputs, written.outputs

    async def compute(self, names: Sequence[str], overrides: Tensors, kernels: Tensors | None = None) -> Tensors:
        """What these tensors come to when the operators before them read `overrides`, and use these `kernels`."""
        if not names:
            return {}
        labels, kept = self.kernel_matches.labels(kernels or {}), self._session.runner.kept_kernels
        if are_stale := bool(labels) and not self.kernel_matches.has_labelled(kept):
            kept.clear()
        unsent = {op: kernel for op, kernel in (kernels or {}).items() if labels.get(op) not in kept}
        given = self._inputs, self._forced | overrides, requests.memory_order(unsent)
        reply = await self._ask(requests.Compute(list(names), labels, are_stale), *given)
        kept.update(labels.values())
        return reply.tensors

    def on(self, inputs: Tensors) -> "InspectedModel":
        """The same model on the host, on another sample."""
        return InspectedModel(self._session, self._signature, inputs)

    def forcing(self, values: Tensors) -> "InspectedModel":
        """The same model on the host, with these tensors set to these values in every run."""
        forced = InspectedModel(self._session, self._signature, self._inputs)
        forced._forced, forced._kept, forced._sizes = values, dict(values), self._sizes
        forced._resumes = self._resumes
        return forced

    async def sketches(self, names: Sequence[str], wanted: Collection[Shape], step: str) -> dict[str, TensorSketch]:
        """Of every tensor that can be reached, in stretches that are sized by the largest so far."""
        found: dict[str, TensorSketch] = {}
        largest, start = _FIRST_GUESS * sum(array.nbytes for array in self._inputs.values()) + 1, 0
        while start < len(names):
            self.report(step, start / len(names))
            count = max(1, (_STRETCH_BYTES if self._resumes else BUDGET_BYTES // self.stretch_share) // largest)
            count = min(count, max(_FIRST_COUNT, start)) if self._resumes else count
            found |= await self._sketch(names[start : start + count], wanted, is_stretch=count < len(names))
            largest, start = max(self._sizes.values(), default=largest) + 1, start + count
        return found

    @property
    def _room(self) -> int:
        return self.budget - sum(array.nbytes for array in self._kept.values())

    async def _sketch(
        self, names: Sequence[str], wanted: Collection[Shape], is_stretch: bool
    ) -> dict[str, TensorSketch]:
        reply = await self._ask(requests.Sketch(list(names), list(wanted), self._room, is_stretch), self._inputs)
        found, views = from_text(reply.texts[0], dict[str, requests.Sketched]), requests.tensor_group(reply, 0)
        self._kept |= requests.tensor_group(reply, 1)
        self._sizes |= {name: each.nbytes for name, each in found.items()}
        return {
            name: TensorSketch(each.shape, dict(zip(each.orders, views[name], strict=True)))
            for name, each in found.items()
        }

    async def values(self, names: Sequence[str]) -> Tensors:
        """Those of the last call are at hand too, since one batch's results are the next one's inputs."""
        at_hand = self._latest | self._kept
        found = self._latest = {name: at_hand[name] for name in names if name in at_hand}
        del at_hand
        self._latest = found | await self.compute([name for name in dict.fromkeys(names) if name not in found], {})
        return dict(self._latest)

    async def values_of_one_run(self, names: Sequence[str]) -> Tensors:
        """With nothing else exposed. A runtime picks its kernels by what is, so two runs may differ."""
        forced = {name: self._forced[name] for name in names if name in self._forced}
        return forced | await self.compute([name for name in dict.fromkeys(names) if name not in forced], {})

    def batches(self, names: Sequence[str], other: "InspectedModel") -> Iterator[list[str]]:
        """Sketched tensors in groups small enough to hold three times over, with their inputs."""
        batch: list[str] = []
        size = 0
        for name in names:
            if batch and size + self._sizes[name] > max(self.budget, other.budget) // 4:
                yield batch
                batch, size = [], 0
            batch.append(name)
            size += self._sizes[name]
        if batch:
            yield batch

    async def _ask(self, question: requests.Question, *tensors: Tensors) -> Message:
        session = self._session
        session.runner.inspected = load_key(session.model, session.options)
        message = requests.Inspect(session.path, self._signature, session.options, question).message(*tensors)
        return await session.runner.request(message, "inspecting", session.timeout)
