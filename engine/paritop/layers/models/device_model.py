"""A conversion under inspection on a device: the host reads its graph, and the device runs copies with more outputs."""

import asyncio
import hashlib
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from paritop.core import requests
from paritop.core.graph import Graph
from paritop.core.layouts import Shape
from paritop.core.quantization import decode
from paritop.core.reductions.sketch import TensorSketch, sketches_of
from paritop.core.tensors import Tensors, within
from paritop.errors import UnavailableError
from paritop.formats.registry import FORMATS, list_formats
from paritop.layers.models.inspected_model import InspectedModel, ReportStep
from paritop.runners.workers import HostWorkers
from paritop.targets.target import RunnerSession, Target, ignore_stage


class InspectedDeviceModel(InspectedModel):
    stretch_share = 4

    def __init__(
        self,
        host: RunnerSession,
        signature: str,
        inputs: Tensors,
        target: Target,
        workers: HostWorkers,
        report: ReportStep,
    ) -> None:
        if not FORMATS[host.model.format].inspectable_on_devices:
            able = list_formats(lambda format: format.inspectable_on_devices)
            raise UnavailableError(f"only {able} files can be inspected on a device")
        super().__init__(host, signature, inputs, report)
        self._target, self._workers = target, workers

    async def graph(self) -> Graph:
        graph = await super().graph()
        self._resumes = False  # Only the host can.
        return graph

    async def _sketch(
        self, names: Sequence[str], wanted: Collection[Shape], is_stretch: bool
    ) -> dict[str, TensorSketch]:
        """A runner on a device can only send the tensors themselves."""
        tensors = await self.compute(names, {})
        self._kept |= within(tensors, self._room)
        self._sizes |= {name: array.nbytes for name, array in tensors.items()}
        return await asyncio.to_thread(sketches_of, tensors, wanted)

    async def compute(self, names: Sequence[str], overrides: Tensors, kernels: Tensors | None = None) -> Tensors:
        """An experiment with `overrides` asks how the file itself behaves, so the host makes it."""
        if overrides or kernels or not names:
            return await super().compute(names, overrides, kernels)
        model, timeout = self._session.model, self._session.timeout
        path = model.path.with_stem(uuid.uuid4().hex)  # Beside the original, to find the same external data.
        try:
            reply = await self._ask(requests.Expose(list(names), str(path)), self._inputs)
            exposed = requests.from_text(reply.texts[0], requests.Exposed)
            fed, positions = exposed.inputs, exposed.positions
            if not positions:
                return reply.tensors
            digest = hashlib.sha256(ascii((model.digest, self._signature, fed, positions)).encode()).hexdigest()
            info = await self._workers.describe(path, FORMATS[model.format], timeout)
            copy, (signature,) = replace(model, digest=digest, path=path, info=info), info.signatures
            inputs = {spec.name: self._inputs[name] for spec, name in zip(signature.inputs, fed, strict=True)}
            async with self._target.open(copy, timeout, ignore_stage) as session:
                outputs = await session.run(signature, inputs)
        finally:
            with suppress(OSError):  # Windows keeps a file that is mapped. It then goes with its folder.
                path.unlink()
        real = [decode(outputs[spec.name], spec) for spec in signature.outputs]
        return reply.tensors | {
            name: real[at].astype("float32") if real[at].dtype == "float16" else real[at]
            for name, at in positions.items()
        }
