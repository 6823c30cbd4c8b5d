"""Opening both models of a pair in workers, to look inside them."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from paritop.checks.spec import CheckSpec
from paritop.core.concurrency import meanwhile
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.formats.registry import FORMATS
from paritop.layers.float_copies import FloatCopies, Side
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel, KeepReply, ReportStep, ignore_step
from paritop.targets.target import RunnerSession, Target, ignore_stage

_PLAIN = RuntimeOptions(optimise=False)


@dataclass(frozen=True)
class OpenPair:
    """One signature of both models, opened for inspection."""

    source: InspectedModel
    converted: InspectedModel
    """`source` and `converted` both run on the host, with the optimiser off."""
    real: InspectedModel
    """The conversion on the check's own target."""
    mapping: TensorMapping
    folder: Path

    async def float_copies(self, found_before: set[bytes] | None = None) -> FloatCopies:
        mapping, sample = self.mapping, await self.mapping.sample(0)
        async with meanwhile(Side.of(self.converted, mapping.converted, self.folder, sample.converted)) as converted:
            source = await Side.of(self.source, mapping.source, self.folder, sample.source)
            return await FloatCopies.make(source, await converted, sample, found_before)


@asynccontextmanager
async def open_pair(
    check_spec: CheckSpec,
    mapping: TensorMapping,
    workers: HostWorkers,
    report: ReportStep = ignore_step,
    is_accelerated: bool = False,
    keep_reply: KeepReply | None = None,
) -> AsyncIterator[OpenPair]:
    assert isinstance(check_spec.source, Model)
    target, timeout = check_spec.target, check_spec.options.timeout
    async with AsyncExitStack() as stack:

        async def start(place: Target, model: Model) -> RunnerSession:
            assert isinstance(place, HostTarget)
            return await stack.enter_async_context(place.open(model, timeout, ignore_stage))

        plain = HostTarget(workers, options=_PLAIN)
        # The source goes first, and so gets back the worker that has read it before.
        async with meanwhile(start(plain, check_spec.converted)) as other:
            source, converted = await start(plain, check_spec.source), await other
        scores = mapping.source.pair_scores
        inspected = partial(InspectedModel, signature=mapping.converted.name, report=report, pair_scores=scores)
        if not isinstance(target, HostTarget) or _runs_whole_files(target, check_spec.converted):
            real: InspectedModel = InspectedDeviceModel(
                converted,
                mapping.converted.name,
                report=report,
                target=target,
                workers=workers,
                is_accelerated=is_accelerated,
            )
        elif target.runtime in ("", converted.runtime) and not target.compiles_shaders:
            real = inspected(replace(converted, options=target.options_for(check_spec.converted)))
        else:
            session = await start(replace(target, workers=workers), check_spec.converted)
            real = inspected(replace(session, timeout=session.compiling_timeout))
        # Beside the conversion's snapshot, so that it is removed with that even if a mapped file cannot be deleted
        # here.
        scratch = tempfile.TemporaryDirectory(dir=check_spec.converted.path.parent, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        kept = partial(inspected, keep_reply=keep_reply)
        yield OpenPair(kept(source, signature=mapping.source.name), kept(converted), real, mapping, folder)


def _runs_whole_files(target: HostTarget, model: Model) -> bool:
    """Whether the target is inspected as a device is, by running copies of the file with more outputs.

    A user's interpreter can do no more, and a GPU's runtime splits and fuses the graph as a whole.
    """
    return bool(target.python) or (target.compiles_shaders and FORMATS[model.format].inspectable_on_devices)
