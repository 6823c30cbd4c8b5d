"""A GGUF file as a `SteppedConversion`. It holds no graph, so its float copy is another file for llama.cpp to run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from paritop.core.gguf_copies import CopyReport, OddTensor, WriteCopy
from paritop.core.model import Model
from paritop.core.requests import from_text
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, Modules
from paritop.decoders.script import LOGITS, Script
from paritop.decoders.stepper import PartRun
from paritop.layers.constants.comparison import new_file
from paritop.layers.inspection import LayerInspection
from paritop.layers.stepped.causes import Cause
from paritop.layers.stepped.conversion import CopyMend, FloatCopy, OpenFiles, WrongConstant
from paritop.layers.stepped.gguf_kernels import judge_kernels
from paritop.layers.stepped.tables import ropes_of
from paritop.layers.stepped.watched import Seen, WatchedDecoder, watched_in_worker
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import RunnerSession

_GELU = 2.0**-11
"""The relative error of llama.cpp's GELU.

It comes from a float16 table of the tanh approximation, whichever GELU the source has.
"""
_SAME_FREQUENCY = 1e-5
_COPIED = {
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "attention.clamp_kqv": ("clip_qkv",),
    "attention.scale": ("attention_multiplier",),
    "embedding_scale": ("embedding_multiplier",),
    "residual_scale": ("residual_multiplier",),
    "logit_scale": ("logit_scale", "logits_scaling"),
    "expert_used_count": ("num_experts_per_tok",),
    "expert_weights_scale": ("routed_scaling_factor",),
    "use_parallel_residual": ("use_parallel_residual",),
}
"""The file's settings that the converter copies as they are, with their names in config.json."""


class GgufConversion:
    def __init__(self, files: OpenFiles) -> None:
        assert files.spec.converted.decoder
        self._files, self._layout, self._session = files, files.spec.converted.decoder, files.plain[0]
        self._decoded = self._when_needed(WriteCopy(""))

    async def _write(self, question: WriteCopy, of: RunnerSession) -> tuple[WatchedDecoder, CopyReport]:
        path = str(new_file(self._files.folder))
        reply = await InspectedModel(of, "").ask(structs.replace(question, new_file=path))
        return watched_in_worker(self._layout, replace(of, path=path)), from_text(reply.texts[0], CopyReport)

    def _when_needed(self, question: WriteCopy) -> WatchedDecoder:
        written: list[WatchedDecoder] = []

        async def run(part: PartRun, inputs: Tensors, watches: bool) -> tuple[Tensors, Sequence[Seen]]:
            if not written:
                written.append((await self._write(question, self._session))[0])
            return await written[0].run(part, inputs, watches)

        return WatchedDecoder(self._layout, run)

    async def float_copy(self, source: Modules) -> FloatCopy:
        origin = self._files.spec.source
        assert isinstance(origin, Model)
        is_gguf = origin.format == self._files.spec.converted.format
        question = WriteCopy("", source.parameters, str(origin.path) * is_gguf)
        decoder, found = await self._write(question, self._session)
        wrong, reference = [*map(_constant, found.wrong), *_wrong_factors(found, source)], None
        if is_gguf:
            reference, own = await self._write(WriteCopy(""), replace(self._session, path=str(origin.path)))
            wrong += _wrong_settings(own.settings, found.settings)
        tuned = f"Its quantizer has tuned {len(found.tuned)} of its tensors, within rounding error. That is no fault."
        return FloatCopy(
            decoder=decoder,
            reference=reference,
            alternative=self._when_needed(structs.replace(question, shaken=True)) if found.unknown else None,
            wrong=wrong,
            suspects=[*map(_constant, found.suspects)],
            doubt=_doubt(found),
            roundoff={"gelu": _GELU},
            stated=_stated(found.settings),
            wrong_settings=[*_miscopied(found.settings, source.text_config)],
            mends=lambda module: (
                self._orders(question, found)
                if "Attention" in source.types.get(module, "")
                else _scaled(decoder, source)
            ),
            of_runtime=partial(_of_runtime, found.settings, source),
            notes=[*[tuned] * bool(found.tuned), *_shorter_context(found.settings, source.text_config)],
        )

    def _orders(self, question: WriteCopy, found: CopyReport) -> Iterator[CopyMend]:
        options = (
            (found.not_interleaved, True, "turns neighbours here, so it needs the two halves of each head interleaved"),
            (found.interleaved, False, "needs them in the source's order here"),
        )
        for names, interleaved, why in sorted((each for each in options if each[0]), key=lambda each: len(each[0])):
            message = f"The rows of {_some(names)} are not permuted as they should be: llama.cpp's RoPE {why}"
            finding = Finding(
                kind=FindingKind.ROPE, message=message, evidence="", fix="Convert it with convert_hf_to_gguf.py"
            )
            yield CopyMend(finding, self._when_needed(structs.replace(question, interleaved=interleaved)))

    async def kernels(self, script: Script, real: Array) -> LayerInspection:
        plain = watched_in_worker(self._layout, self._session)
        return await judge_kernels(self._files.spec, self._decoded, plain, script, real)


def _scaled(copy: WatchedDecoder, source: Modules) -> Iterator[CopyMend]:
    async def run(part: PartRun, inputs: Tensors, watches: bool) -> tuple[Tensors, Sequence[Seen]]:
        outputs, seen = await copy.run(part, inputs, watches)
        return {name: each / factor if name == LOGITS else each for name, each in outputs.items()}, seen

    if source.config.get("scale_decoder_outputs"):
        factor = source.config["d_model"] ** 0.5
        message = f"llama.cpp's logits are {factor:.3g} times T5's, which scales them down for its tied embeddings"
        fix = f"The top tokens are the same. To sample, multiply the temperature by {factor:.3g}"
        yield CopyMend(
            Finding(kind=FindingKind.LOGIT_SCALE, message=message, evidence="", fix=fix), replace(copy, run=run)
        )


def _of_runtime(settings: Mapping[str, Any], source: Modules, cause: Finding) -> Finding | None:
    window = source.text_config.get("sliding_window")
    if cause.kind is FindingKind.WINDOW and window and settings.get("attention.sliding_window") == window:
        message = f"llama.cpp ignores the sliding window of {window} tokens that the file has"
        return replace(cause, message=message, fix=f"Keep the context to {window} tokens")
    return cause if cause.kind is FindingKind.LOGIT_SCALE else None


def _constant(odd: OddTensor) -> WrongConstant:
    fix = "Convert it again, from the same checkpoint"
    finding = Finding(
        kind=FindingKind.WEIGHTS, message=f"The tensor {odd.name} {odd.how}", evidence=odd.evidence, fix=fix
    )
    return WrongConstant(name=odd.name, parameter=odd.parameter, finding=finding)


def _some(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} other tensors"


def _doubt(found: CopyReport) -> str:
    if found.unknown:
        return f"paritop cannot tell how {_some(found.unknown)} came from the source's weights"
    if found.unlike_the_rest:
        return (
            f"llama-quantize does not make {_some(found.unlike_the_rest)} from the source's weights, as it does the "
            "rest. They may be those of a close checkpoint, such as one without a LoRA"
        )
    return ""


def _stated(settings: Mapping[str, Any]) -> dict[str, Any]:
    def having(part: str) -> list[Any]:
        return [each for key, each in settings.items() if part in key and not isinstance(each, list)]

    kind, factor = (settings.get(f"rope.scaling.{key}") for key in ("type", "factor"))
    trained = settings.get("rope.scaling.original_context_length")
    scaling = {"rope_type": kind or "linear", "factor": factor}
    scaling |= {"original_max_position_embeddings": trained} if trained and kind == "yarn" else {}
    heads, turned = settings.get("attention.head_count"), settings.get("rope.dimension_count")
    head = settings.get("attention.key_length") or (
        isinstance(heads, int) and heads and settings["embedding_length"] // heads
    )
    return {
        "turned_share": turned / head if turned and head else None,
        "rope_theta": having("rope.freq_base"),
        "epsilon": having("epsilon"),
        "sliding_window": settings.get("attention.sliding_window"),
        "rope_parameters": [scaling] * bool(factor and kind != "none"),
    }


def _miscopied(settings: Mapping[str, Any], config: Mapping[str, Any]) -> Iterator[Cause]:
    """Causes for the settings whose values differ between the file and config.json.

    A setting that only one side has is left to the float copy, since llama.cpp has defaults of its own.
    """
    for key, name in ((key, name) for key, names in _COPIED.items() for name in names):
        other, own = settings.get(key), config.get(name)
        if isinstance(other, int | float) and isinstance(own, int | float) and np.float32(other) != np.float32(own):
            message = f"Its {key} is {other:g}, where the source has {own:g}" + f" as {name}" * (name != key)
            yield Cause(FindingKind.SETTING, message, Change({name: other}))


def _shorter_context(settings: Mapping[str, Any], config: Mapping[str, Any]) -> Iterator[str]:
    """A note if the file's context is shorter. It computes the same, but llama.cpp's programs stop at that length."""
    other, own = settings.get("context_length"), config.get("max_position_embeddings")
    if other and own and other < own:
        yield f"Its context_length is {other:,} tokens, where the source takes {own:,}."


def _wrong_factors(found: CopyReport, source: Modules) -> Iterator[WrongConstant]:
    """The tensors of RoPE factors that differ from the source's. Some only matter at positions that no test reaches."""
    base = found.settings.get("rope.freq_base", 1e4)
    if (source.text_config.get("rope_parameters") or {}).get("rope_theta") != base:
        return
    for name, factors in found.rope_factors.items():
        own = base ** -(np.arange(len(factors)) / len(factors)) / factors
        if not (ropes := [each for each in ropes_of(source) if each.frequencies.shape == own.shape]):
            continue
        rope = ropes[0 if "long" in name else -1]
        if len(wrong := np.flatnonzero(~np.isclose(own, rope.frequencies, _SAME_FREQUENCY, 1e-20))):
            at = wrong[0]
            wanted = factors[at] * own[at] / rope.frequencies[at]
            evidence = (
                f"{len(wrong)} of its {len(own)} factors differ. Number {at} is {factors[at]:.4g}, not {wanted:.4g}"
            )
            finding = Finding(
                kind=FindingKind.ROPE, message=f"RoPE's scaling in {name} is not the source's", evidence=evidence
            )
            yield WrongConstant(name=name, parameter=rope.parameter, finding=finding)


def _wrong_settings(own: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[WrongConstant]:
    """The settings that differ between two GGUF files. One that only one file has is left to the float copies."""
    kinds = {"rope.": FindingKind.ROPE, "epsilon": FindingKind.EPSILON, "sliding_window": FindingKind.WINDOW}
    for key in (each for each in own if other.get(each, own[each]) != own[each]):
        for kind in (each for part, each in kinds.items() if part in key):
            values = (f"{each:g}" if isinstance(each, float) else each for each in (other[key], own[key]))
            message = "Its {} is {}, where the source has {}".format(key, *values)
            yield WrongConstant(
                name=key,
                parameter="",
                finding=Finding(kind=kind, message=message, evidence="Read from the two models' metadata"),
            )
