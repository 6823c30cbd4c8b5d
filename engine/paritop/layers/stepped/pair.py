"""Opening a stepped pair, to screen it, to examine it or to read one of its tensors."""

import math
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from paritop.checks.check import Check
from paritop.core.model import Model, Precision
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array
from paritop.core.watching import Modules
from paritop.decoders.script import LOGITS, Script
from paritop.errors import ParitopError, UnavailableError
from paritop.formats import gguf
from paritop.inputs.samples import Sample
from paritop.layers.stepped.conversion import OpenConversion, OpenFiles
from paritop.layers.stepped.examination import SteppedExamination, up_to
from paritop.layers.stepped.gguf_file import GgufConversion
from paritop.layers.stepped.graph_files import GraphFiles
from paritop.layers.stepped.source import SteppedSource
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import ReportStep, ignore_step
from paritop.targets.stepped import open_model
from paritop.targets.target import ignore_stage
from paritop.values import Compared, Values

_WITHOUT_GRAPHS: dict[str, OpenConversion] = {gguf.FORMAT.name: GgufConversion}
"""The `SteppedConversion` of each format that holds no graph, by the format's name."""


@asynccontextmanager
async def open_stepped(
    check: Check, workers: HostWorkers, report: ReportStep = ignore_step
) -> AsyncIterator[SteppedExamination]:
    """Open both decoders, compare their constants, and yield the examination that is ready to run."""
    spec, host = check.check_spec, HostTarget(workers, options=RuntimeOptions(optimise=False))
    timeout = spec.options.timeout
    assert isinstance(spec.source, Model)

    async def run_real(script: Script) -> Array:
        target = replace(spec.target, workers=workers) if isinstance(spec.target, HostTarget) else spec.target
        async with open_model(target, spec.converted, timeout, ignore_stage) as session:
            return (await session.run(spec.converted.info.signatures[0], script.tensors()))[LOGITS]

    async with AsyncExitStack() as stack:
        # Beside the conversion's snapshot, so that it goes with that even where a mapped file cannot be deleted.
        scratch = tempfile.TemporaryDirectory(dir=spec.converted.path.parent, ignore_cleanup_errors=True)
        source = SteppedSource(spec.source, host, timeout, Path(stack.enter_context(scratch)))
        reads_source = spec.source.format == spec.converted.format in _WITHOUT_GRAPHS
        if not (source.has_modules or reads_source) and spec.source.info.precision is not Precision.FP32:
            raise UnavailableError("the source is rounded too, so there is nothing exact to compare with")
        report("comparing constants", 0)
        modules = Modules({}, {}, {}, {}) if reads_source else await source.modules()
        plain = [
            await stack.enter_async_context(host.open(each, timeout, ignore_stage)) for each in spec.converted.parts
        ]
        conversion = _WITHOUT_GRAPHS.get(spec.converted.format, GraphFiles)(OpenFiles(spec, plain, source.folder))
        yield SteppedExamination(
            check, source, modules, conversion, await conversion.float_copy(modules), run_real, report
        )


async def stepped_values(pair: SteppedExamination, name: str, sample: Sample) -> Values:
    """One of the source's tensors and the float copy's, at the last step. Of a large one only a part is kept."""
    script, decoder = Script.from_tensors(sample.source), pair.copy.decoder
    runs = await pair.counterparts(decoder, up_to(script, script.length - 1, decoder)) if decoder else []
    if not (found := next((each for run in runs for each in run if each.tensor.name == name), None)):
        raise ParitopError(f"{name} is not computed at the last step of this sample. Choose another layer")
    own, is_whole = found.own.values, found.own.values.size == math.prod(found.tensor.shape)
    shape = found.tensor.shape if is_whole else own.shape
    other = found.other.values if found.other and found.is_alike else None
    if other is not None and found.in_other_order:
        other = other[other.argsort()][own.argsort().argsort()]
    converted, axis = None if other is None else other.reshape(shape), len(shape) - 1 if shape[1:] else None
    compared = Compared(name=name, source=own.reshape(shape), converted=converted, channel_axis=axis)
    return Values(inputs=sample.source, converted_inputs=sample.converted, tensors=(compared,))
