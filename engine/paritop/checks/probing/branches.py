"""Which ways the source's branches have gone, read from their conditions."""

from dataclasses import replace

from paritop.checks.references import RunSource
from paritop.core.model import Signature
from paritop.core.tensors import TensorSpec
from paritop.errors import RefusedError
from paritop.inputs.samples import Sample


class BranchCoverage:
    def __init__(self, signature: Signature, run_source: RunSource) -> None:
        self._branches, self._run_source = signature.branches, run_source
        self._seen: dict[str, set[bool]] = {each.condition: set() for each in signature.branches if each.condition}
        conditions = tuple(TensorSpec(name=name, dtype="bool", shape=None) for name in self._seen)
        self._signature = replace(signature, outputs=(*signature.outputs, *conditions))

    @property
    def is_complete(self) -> bool:
        return all(len(ways) == 2 for ways in self._seen.values())

    async def goes_a_new_way(self, sample: Sample) -> bool:
        """Follow the source on this sample. What it cannot run to the end has tested no branch."""
        if self.is_complete:
            return False
        try:
            values = await self._run_source(self._signature, sample)
        except RefusedError:
            return False
        count = sum(map(len, self._seen.values()))
        for name, ways in self._seen.items():
            ways.add(bool(values[name].all()))
        return sum(map(len, self._seen.values())) > count

    def untested(self) -> list[str]:
        found = []
        for branch in self._branches:
            ways = self._seen.get(branch.condition)
            if not ways:
                found.append(f"the branches of {branch.name}, which cannot be followed")
            elif len(ways) == 1:
                found.append(f"the {'else' if True in ways else 'then'} branch of {branch.name}, which no input took")
        return found
