"""Which ways a model's branches have gone, read from their conditions."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace

from paritop.core.signature import Signature
from paritop.core.tensors import Tensors, TensorSpec
from paritop.inputs.samples import Sample
from paritop.verdict.evidence import Untested

Run = Callable[[Signature, Sample], Awaitable[Tensors | None]]


class BranchCoverage:
    def __init__(self, signature: Signature, run: Run) -> None:
        self._branches, self._run = signature.branches, run
        self._seen: dict[str, set[bool]] = {each.condition: set() for each in signature.branches if each.condition}
        conditions = tuple(TensorSpec(name=name, dtype="bool", shape=None) for name in self._seen)
        self._signature = replace(signature, outputs=(*signature.outputs, *conditions))

    @property
    def is_complete(self) -> bool:
        """Whether every branch whose condition can be read has gone both ways."""
        return all(len(ways) == 2 for ways in self._seen.values())

    @property
    def is_blind(self) -> bool:
        """Whether some branch's condition cannot be read, so that any input may be the one that takes it."""
        return not all(each.condition for each in self._branches)

    async def goes_a_new_way(self, sample: Sample) -> bool:
        """Run the sample, and return whether a branch went a new way. A run that fails covers no branch."""
        if self.is_complete or (values := await self._run(self._signature, sample)) is None:
            return False
        count = sum(map(len, self._seen.values()))
        for name, ways in self._seen.items():
            ways.add(bool(values[name].all()))
        return sum(map(len, self._seen.values())) > count

    def gaps(self, is_shared: bool, fixed_inputs: Collection[str]) -> Iterator[Untested]:
        """The branches that were not covered.

        Each rules out a pass, unless the other model has as many branches (`is_shared`), or it depends only on
        `fixed_inputs`.
        """
        for branch in self._branches:
            ways = self._seen.get(branch.condition)
            if not ways:
                words = f"the branches of {branch.name}, which cannot be followed"
            elif len(ways) == 1:
                words = f"the {'else' if True in ways else 'then'} branch of {branch.name}, which no input took"
            else:
                continue
            if is_shared or (branch.inputs and all(name in fixed_inputs for name in branch.inputs)):
                yield Untested(words)
            else:
                yield Untested(f"{words} and the other model lacks", "Give it --data that takes every branch")
