"""A conversion under inspection on a target that only runs whole files, as a device or a GPU does.

The host reads its graph, and the target runs copies with more outputs.
"""

import asyncio
import hashlib
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from paritop.core import requests
from paritop.core.graph import Graph
from paritop.core.layouts import Shape
from paritop.core.model import Model
from paritop.core.quantization import decode
from paritop.core.sketch import TensorSketch, sketches_of
from paritop.core.tensors import Tensors, within
from paritop.errors import ModelError, RunnerLostError, UnavailableError
from paritop.formats.registry import FORMATS, list_formats
from paritop.runners.workers import HostWorkers
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import Target, ignore_stage


@dataclass(eq=False, kw_only=True)
class InspectedDeviceModel(InspectedModel):
    stretch_share = 4

    target: Target
    workers: HostWorkers
    is_accelerated: bool = False
    """If set, each copy also keeps the file's outputs, since an accelerator would partition a shorter file otherwise.
    """

    async def graph(self) -> Graph:
        if not FORMATS[self.session.model.format].inspectable_on_devices:
            able = list_formats(lambda format: format.inspectable_on_devices)
            raise UnavailableError(f"only {able} files can be inspected on a device")
        graph = await super().graph()
        self.resumes = False  # Only the host can resume from inner tensors.
        return graph

    async def _sketch(
        self, names: Sequence[str], wanted: Collection[Shape], is_stretch: bool, overrides: Tensors
    ) -> dict[str, TensorSketch]:
        """Fetch the tensors and sketch them here, since a runner on a device cannot make sketches."""
        tensors = await self.compute(names, overrides)
        self._kept |= within(tensors, self._room)
        self.sizes |= {name: array.nbytes for name, array in tensors.items()}
        return await asyncio.to_thread(sketches_of, tensors, wanted)

    async def compute(self, names: Sequence[str], overrides: Tensors, in_float64: bool = False) -> Tensors:
        """Run a copy of the file that has these tensors as outputs on the target.

        A run with `overrides` or in float64 is an experiment on the file itself, so the host makes it.
        """
        if overrides or in_float64 or not names:
            return await super().compute(names, overrides, in_float64)
        model, timeout = self.session.model, self.session.timeout
        path = model.path.with_stem(uuid.uuid4().hex)  # Beside the original, to find the same external data.
        own = next(each for each in model.info.signatures if each.name == self.signature).outputs
        wanted = [*(spec.name for spec in own if self.is_accelerated), *names]
        try:
            reply = await self.ask(requests.Expose(list(dict.fromkeys(wanted)), str(path)))
            exposed = requests.from_text(reply.texts[0], requests.Exposed)
            fed, positions = exposed.inputs, exposed.positions
            if not positions:
                return reply.tensors
            digest = hashlib.sha256(ascii((model.digest, self.signature, fed, positions)).encode()).hexdigest()
            info = await self.workers.describe(path, FORMATS[model.format], timeout)
            copy, (signature,) = replace(model, digest=digest, path=path, info=info), info.signatures
            inputs = {spec.name: self.inputs[name] for spec, name in zip(signature.inputs, fed, strict=True)}
            outputs = await self._run(copy, inputs)
        finally:
            with suppress(OSError):  # Windows cannot delete a mapped file. It is then removed with its folder.
                path.unlink()
        real = [decode(outputs[spec.name], spec) for spec in signature.outputs]
        return reply.tensors | {
            name: real[at].astype("float32") if real[at].dtype == "float16" else real[at]
            for name, at in positions.items()
            if name in names
        }

    async def _run(self, copy: Model, inputs: Tensors) -> Tensors:
        """An accelerator may refuse a file with more outputs. Its inner tensors are then beyond any tool's reach."""
        try:
            async with self.target.open(copy, self.session.timeout, ignore_stage) as session:
                return await session.run(copy.info.signatures[0], inputs)
        except RunnerLostError:
            raise
        except ModelError as refusal:
            raise UnavailableError(refusal.message, refusal.detail) from None
