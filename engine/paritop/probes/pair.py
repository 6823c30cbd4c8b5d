"""What probing needs of a check."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.model import Model, Precisions
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.inputs.samples import RunSource, Sample
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.verdict.probe_rule import UsualError


class ProbedPair(Protocol):
    """Both models, ready to run. A signature's outputs may include inner tensors, but not in `run_converted`."""

    @property
    def converted(self) -> Model: ...

    @property
    def precisions(self) -> Precisions: ...

    @property
    def source_weights(self) -> int: ...

    @property
    def source_keeps_state(self) -> bool: ...

    @property
    def samples_carry_state(self) -> bool: ...

    async def run_source(self, signature: Signature, sample: Sample) -> Tensors | None:
        """The source's outputs, or None if it refuses the sample."""

    async def run_converted(self, signature: Signature, sample: Sample, resume: bool = False) -> Tensors:
        """The conversion's outputs on the check's own target."""

    async def run_on_plain_kernels(self, signature: Signature, sample: Sample) -> Tensors | None:
        """The conversion on the host, with no delegate or optimiser. None if it refuses."""

    def source_in_steps(self, signatures: Sequence[Signature]) -> AbstractAsyncContextManager[RunSource]:
        """Open a function that runs the source and carries its state from one call to the next."""


class OrdinarySamples(Protocol):
    """How the pair did before the probes."""

    @property
    def count(self) -> int: ...

    def usual_errors(self, mapping: TensorMapping) -> Mapping[str, UsualError]: ...

    def meets_own_tolerance(self, mapping: TensorMapping, output: OutputMapping, run: SampleOutputs) -> bool: ...
