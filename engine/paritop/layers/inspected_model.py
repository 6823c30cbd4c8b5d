"""One model under inspection: its graph, and its tensors on one sample, within a bound on memory."""

from collections.abc import AsyncIterator, Iterator, Sequence

from paritop.core import requests
from paritop.core.graph import Graph, Op
from paritop.core.requests import from_text
from paritop.core.tensors import Tensors
from paritop.core.wire import Message
from paritop.targets.target import RunnerSession

BUDGET_BYTES = 512 << 20
"""For one batch of tensors, and again for those that are kept."""
_FIRST_GUESS = 8
"""Until sizes are known, a tensor is taken to be this many times the inputs."""


class InspectedModel:
    batch_share = 1
    """The budget is divided by this for one batch."""

    def __init__(self, session: RunnerSession, signature: str, inputs: Tensors) -> None:
        self._session, self._signature, self._inputs = session, signature, inputs
        self._forced: Tensors = {}
        self._kept: Tensors = {}
        self._kept_bytes = 0
        self._sizes: dict[str, int] = {}

    @property
    def captured_bytes(self) -> int:
        return sum(self._sizes.values())

    async def graph(self) -> Graph:
        return from_text((await self._ask(requests.GetGraph())).texts[0], Graph)

    async def weights(self, op: Op) -> Tensors:
        return (await self._ask(requests.GetWeights(op.name))).tensors

    async def extract(self, ops: Sequence[Op], values: Tensors, destination: str) -> tuple[list[str], list[str]]:
        """Write these operators as a model. Returns the names of its inputs and of its outputs."""
        reply = await self._ask(requests.Extract([op.name for op in ops], destination), values)
        written = from_text(reply.texts[0], requests.Extracted)
        return written.inputs, written.outputs

    async def compute(self, names: Sequence[str], overrides: Tensors, kernels: Tensors | None = None) -> Tensors:
        """What these tensors come to when the operators before them read `overrides`, and use these `kernels`."""
        if not names:
            return {}
        given = self._inputs, self._forced | overrides, kernels or {}
        return (await self._ask(requests.Compute(list(names)), *given)).tensors

    def on(self, inputs: Tensors) -> "InspectedModel":
        """The same model on the host, on another sample."""
        return InspectedModel(self._session, self._signature, inputs)

    def forcing(self, values: Tensors) -> "InspectedModel":
        """The same model on the host, with these tensors set to these values in every run."""
        forced = InspectedModel(self._session, self._signature, self._inputs)
        forced._forced, forced._kept, forced._sizes = values, dict(values), self._sizes
        return forced

    async def capture(self, names: Sequence[str]) -> AsyncIterator[Tensors]:
        """Every tensor that can be reached, in batches that are sized by the largest so far."""
        largest, start = _FIRST_GUESS * sum(array.nbytes for array in self._inputs.values()) + 1, 0
        while start < len(names):
            count = max(1, BUDGET_BYTES // self.batch_share // largest)
            batch = await self.compute(names[start : start + count], {})
            for name, array in batch.items():
                self._sizes[name] = array.nbytes
                if self._kept_bytes + array.nbytes <= BUDGET_BYTES:
                    self._kept[name] = array
                    self._kept_bytes += array.nbytes
            largest, start = max(self._sizes.values(), default=largest) + 1, start + count
            yield batch

    async def values(self, names: Sequence[str]) -> Tensors:
        missing = [name for name in dict.fromkeys(names) if name not in self._kept]
        return {name: self._kept[name] for name in names if name in self._kept} | await self.compute(missing, {})

    async def values_of_one_run(self, names: Sequence[str]) -> Tensors:
        """With nothing else exposed. A runtime picks its kernels by what is, so two runs may differ."""
        forced = {name: self._forced[name] for name in names if name in self._forced}
        return forced | await self.compute([name for name in dict.fromkeys(names) if name not in forced], {})

    def batches(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Captured tensors in groups small enough to hold three times over, with their inputs."""
        batch: list[str] = []
        size = 0
        for name in names:
            if batch and size + self._sizes[name] > BUDGET_BYTES // 4:
                yield batch
                batch, size = [], 0
            batch.append(name)
            size += self._sizes[name]
        if batch:
            yield batch

    async def _ask(self, question: requests.Question, *tensors: Tensors) -> Message:
        session = self._session
        message = requests.Inspect(session.path, self._signature, session.options, question).message(*tensors)
        return await session.runner.request(message, "inspecting", session.timeout)
