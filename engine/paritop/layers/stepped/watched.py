"""A decoder whose inner tensors can be read as it goes through a script."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from paritop.core import requests
from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.requests import from_text, tensor_group
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, InnerTensor, Modules
from paritop.decoders.script import Script
from paritop.decoders.stepper import HeldInputs, PartRun, Stepper
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import RunnerSession


class Seen(NamedTuple):
    tensor: InnerTensor
    values: Array
    """The elements that `watching.kept_of` keeps."""
    file: int = 0


@dataclass(frozen=True)
class WatchedDecoder:
    """A `Decoder` that can also return its inner tensors."""

    layout: DecoderLayout
    run: Callable[[PartRun, Tensors, bool], Awaitable[tuple[Tensors, Sequence[Seen]]]]
    """Runs one part once. It returns the outputs and, if its last argument is true, the inner tensors in order."""

    async def __call__(self, script: Script) -> Array:
        async def run(part: PartRun, inputs: Tensors) -> Tensors:
            return (await self.run(part, inputs, False))[0]

        return await Stepper(self.layout, HeldInputs(run))(script)

    async def watch(self, script: Script) -> list[Sequence[Seen]]:
        """The inner tensors of the encoder's run, if there is one, and of the run that takes the last token."""
        found: list[Sequence[Seen]] = []
        layout, taken = self.layout, 0

        async def run(part: PartRun, inputs: Tensors) -> Tensors:
            nonlocal taken
            is_encoder = bool(layout.encoder and part.signature is layout.encoder.signature)
            if not is_encoder:
                own = layout.first if part.signature is layout.first.signature else layout.later
                taken += inputs[own.roles[Role.TOKENS].name].shape[1]
            outputs, seen = await self.run(part, inputs, is_encoder or taken >= script.length)
            found.extend([seen] if seen else [])
            return outputs

        await Stepper(layout, HeldInputs(run))(replace(script, writing=None))
        return found


def watched_in_worker(layout: DecoderLayout, session: RunnerSession, change: Change | None = None) -> WatchedDecoder:
    """A decoder that runs in a worker, whose backend must be a `WatchingBackend`."""

    async def run(part: PartRun, inputs: Tensors, watches: bool) -> tuple[Tensors, Sequence[Seen]]:
        question = requests.Step(list(part.wanted), part.starts, watches, change or Change())
        reply = await InspectedModel(session, part.signature.name, inputs).ask(question)
        inner = zip(from_text(reply.texts[0], list[InnerTensor]), tensor_group(reply, 1).values(), strict=True)
        return tensor_group(reply, 0), [Seen(*each) for each in inner]

    return WatchedDecoder(layout, run)


async def read_modules(session: RunnerSession, new_file: Path) -> Modules:
    """Read the source's modules from a worker, whose backend must be a `ModulesBackend`."""
    return from_text((await InspectedModel(session, "").ask(requests.GetModules(str(new_file)))).texts[0], Modules)
