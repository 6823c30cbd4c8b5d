"""A check's two models, as its probes run them."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from paritop.checks.references import Reference
from paritop.checks.runtime_errors import naming_model
from paritop.checks.spec import CheckSpec
from paritop.core.model import Model, Precisions
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.errors import RefusedError
from paritop.inputs.cache import SampleCache
from paritop.inputs.samples import RunSource, Sample
from paritop.targets.host import HostTarget
from paritop.targets.stepped import open_model
from paritop.targets.target import Session, ignore_stage


@dataclass(frozen=True)
class RunningPair:
    """The `ProbedPair` of a running check."""

    check_spec: CheckSpec
    reference: Reference
    session: Session
    cache: SampleCache
    precisions: Precisions

    @property
    def converted(self) -> Model:
        return self.check_spec.converted

    @property
    def source_keeps_state(self) -> bool:
        return isinstance(self.check_spec.source, Model) and self.check_spec.source.info.stateful

    @property
    def source_weights(self) -> int:
        return self.check_spec.source.info.weights if isinstance(self.check_spec.source, Model) else 0

    @property
    def samples_carry_state(self) -> bool:
        return self.check_spec.options.rule.sequence

    async def run_source(self, signature: Signature, sample: Sample) -> Tensors | None:
        owner, how = self.check_spec.source, repr((signature.name, len(signature.outputs)))
        if self.cache.was_refused(owner, how, sample.source):
            return None
        try:
            return await self.reference.run(signature, sample)
        except RefusedError:
            self.cache.note_refusal(owner, how, sample.source)
            return None

    async def run_converted(self, signature: Signature, sample: Sample, resume: bool = False) -> Tensors:
        with naming_model(self.converted):
            return await self.session.run(signature, sample.converted, resume)

    async def restart(self) -> None:
        with naming_model(self.converted):
            await self.session.restart()

    async def run_on_plain_kernels(self, signature: Signature, sample: Sample) -> Tensors | None:
        spec = self.check_spec
        hosts = (each for each in (spec.target, spec.options.reference) if isinstance(each, HostTarget))
        if not (host := next(hosts, None)):
            return None
        plain = HostTarget(host.workers, options=RuntimeOptions(xnnpack=False, optimise=False))
        with suppress(RefusedError), naming_model(spec.converted):
            inner = spec.converted.info.inner_tensors([signature])
            async with open_model(plain, spec.converted, spec.options.timeout, ignore_stage, inner) as session:
                return await session.run(signature, sample.converted)
        return None

    def source_in_steps(self, signatures: Sequence[Signature]) -> AbstractAsyncContextManager[RunSource]:
        return self.reference.sequence(signatures)
