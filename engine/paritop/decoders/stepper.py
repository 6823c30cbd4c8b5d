"""Taking a decoder through a script, whichever way it keeps its cache."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from paritop.core.decoder_layout import DecoderLayout, DecoderPart, Role
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors, TensorSpec
from paritop.decoders.layout_reader import cache_shape, is_of_encoder
from paritop.decoders.script import Script


@dataclass(frozen=True, kw_only=True)
class PartRun:
    """One run of one of a decoder's files. Whoever runs it holds on to its inputs for the runs that follow."""

    file: int
    signature: Signature
    inputs: Tensors
    """The inputs that have changed since the last run."""
    wanted: Sequence[str]
    scored: Mapping[str, int] = field(default_factory=dict)
    """The logits among those, with how many tokens at the end they are wanted for. More may come back."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """Outputs that need not come back, each with the input that it is at the next run."""
    starts: bool
    """Nothing is left of earlier runs: no input and no state."""


RunPart = Callable[[PartRun], Awaitable[Tensors]]


class HeldInputs:
    """A `RunPart` for what takes all its inputs at each run, and gives all its outputs."""

    def __init__(self, run: Callable[[PartRun, Tensors], Awaitable[Tensors]]) -> None:
        self._run = run
        self._held: dict[tuple[int, str], Tensors] = {}

    async def __call__(self, run: PartRun) -> Tensors:
        key = run.file, run.signature.name
        inputs = ({} if run.starts else self._held[key]) | run.inputs
        outputs = await self._run(run, inputs)
        self._held[key] = inputs | {name: outputs[output] for output, name in run.carried.items()}
        return {name: outputs[name] for name in run.wanted}


@dataclass(frozen=True)
class Stepper:
    """A `Decoder` that runs a model's files step by step."""

    layout: DecoderLayout
    run: RunPart

    async def __call__(self, script: Script) -> Array:
        context = _Context(self.layout, self.run)
        await context.encode(script)
        rows = [await context.step(script, end, script.first_scored) for end in self._ends(script)]
        writing, written = script.writing, list[int]()
        if writing and writing.in_prompt:
            written = [writing.choose(rows[-1][0, -1], at) for at in range(writing.in_prompt)]
            opened = replace(script.followed_by(written, len(written)), first_scored=script.length)
            context.forget_tokens()
            rows += [await context.step(opened, end, opened.first_scored) for end in self._ends(opened)]
        while writing and not writing.is_over(written := [*written, writing.choose(rows[-1][0, -1], len(written))]):
            longer = script.followed_by(written)
            rows.append(await context.step(longer, longer.length, longer.length - 1))
        return np.concatenate([each for each in rows if each.size], 1, dtype=np.float32)

    def _ends(self, script: Script) -> Iterator[int]:
        """Where each run ends.

        A step is split into single tokens where the export cannot take or score more at once.
        """
        layout = self.layout
        for start, end in pairwise((0, *(script.ends if layout.has_cache else [script.length]))):
            part = layout.later if start else layout.first
            first_alone = end if part.scores_every_token else min(max(script.first_scored, start) + 1, end)
            yield from range(first_alone if part.takes_many_tokens else start + 1, end + 1)


class _Context:
    """What a decoder has seen of one script."""

    def __init__(self, layout: DecoderLayout, run: RunPart) -> None:
        self._layout, self._run, self._seen = layout, run, 0
        self._last: DecoderPart | None = None
        self._encoded: dict[Role, Array] = {}
        self._from_encoder: Tensors = {}
        self._handed: Tensors = {}
        """The entries of the cache that one file leaves for another, by their keys."""

    async def encode(self, script: Script) -> None:
        if not (encoder := self._layout.encoder):
            return
        assert script.encoder_input is not None
        given = ((encoder.content, script.encoder_input), (encoder.mask, script.encoder_mask))
        inputs = {spec.name: values.astype(spec.dtype, copy=False) for spec, values in given if spec}
        wanted = [encoder.encoded, *encoder.presents.values()]
        outputs = await self._run(
            PartRun(file=encoder.file, signature=encoder.signature, inputs=inputs, wanted=wanted, starts=True)
        )
        encoded = outputs[encoder.encoded]
        mask = script.encoder_mask
        self._encoded = {
            Role.ENCODED: encoded,
            Role.ENCODER_MASK: mask if mask.shape == encoded.shape[:2] else np.ones(encoded.shape[:2]),
        }
        self._from_encoder = {key: outputs[name] for key, name in encoder.presents.items()}
        self.forget_tokens()

    def forget_tokens(self) -> None:
        self._seen, self._handed = 0, dict(self._from_encoder)

    async def step(self, script: Script, end: int, first_scored: int) -> Array:
        """Feed the tokens up to `end`, and return the logits of the new ones from `first_scored` on."""
        layout, scored = self._layout, end - max(first_scored, self._seen)
        start = self._seen if layout.has_cache else 0
        part = layout.later if start else layout.first
        starts, hands_over = part is not self._last or not start, part is not layout.later
        inputs = step_inputs(part, script, start, end, scored)
        if starts:
            inputs |= {spec.name: self._encoded[role].astype(spec.dtype) for role, spec in _roles(part, self._encoded)}
            for key, spec in part.pasts.items():
                empty = np.zeros(cache_shape(part.cache_dims[key], len(script.tokens), 0), spec.dtype)
                inputs[spec.name] = self._handed.get(key, empty).astype(spec.dtype, copy=False)
        # A merged decoder gives nothing for the encoder's keys once it has them.
        grown = (key for key in part.pasts if key in part.presents and not (start and is_of_encoder(key)))
        outputs = await self._run(
            PartRun(
                file=part.file,
                signature=part.signature,
                inputs=inputs,
                wanted=[*[part.logits.name] * (scored > 0), *(part.presents.values() if hands_over else ())],
                scored={part.logits.name: scored},
                carried={part.presents[key]: part.pasts[key].name for key in grown},
                starts=starts,
            )
        )
        if hands_over:
            self._handed |= {key: outputs[name] for key, name in part.presents.items()}
        self._seen, self._last = end, part
        if scored <= 0:
            return np.empty(0)
        logits = outputs[part.logits.name]
        logits = logits.reshape(len(script.tokens), -1, logits.shape[-1])
        return logits[:, -scored:, : layout.vocabulary]


def step_inputs(part: DecoderPart, script: Script, start: int, end: int, scored: int) -> Tensors:
    """The inputs of the step that takes these tokens, except the cache and what comes from an encoder."""
    batch = len(script.tokens)
    positions = script.positions[:, start:end]
    values: dict[Role, Array] = {
        Role.TOKENS: script.tokens[:, start:end],
        Role.MASK: script.mask[:, :end],
        Role.POSITIONS: positions,
        Role.TOKEN_TYPES: np.zeros_like(positions),
        Role.CACHE_POSITIONS: np.arange(start, end) if Role.POSITIONS in part.roles else positions[0],
        Role.USES_CACHE: np.array([start > 0]),
        Role.BEAMS: np.arange(batch),
        Role.KEPT_LOGITS: np.array([max(scored, 1)]),
    }
    return {
        spec.name: np.asarray(values[role][0] if spec.shape == () else values[role], spec.dtype, order="C")
        for role, spec in _roles(part, values)
    }


def _roles(part: DecoderPart, known: Mapping[Role, Array]) -> list[tuple[Role, TensorSpec]]:
    return [(role, spec) for role, spec in part.roles.items() if role in known]
