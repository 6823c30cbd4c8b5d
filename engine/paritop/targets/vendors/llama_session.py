"""A GGUF file that the user's build of llama.cpp runs on a device. No process outlives a run, and so no cache does."""

from dataclasses import replace

import numpy as np

from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors
from paritop.decoders.script import LOGITS, Script
from paritop.decoders.stepper import PartRun, Stepper
from paritop.errors import UnavailableError
from paritop.targets.vendors.invocation import MAX_OUTPUT_BYTES
from paritop.targets.vendors.placeholders import expand
from paritop.targets.vendors.presets.llama_cpp import PROMPT, RESULTS, prompt_of, read_logits, wanted_ends
from paritop.targets.vendors.session import VendorSession

_PAGE = 256
"""llama.cpp rounds a context up to a multiple of it."""
MAX_LOGITS_BYTES = 2 * MAX_OUTPUT_BYTES
"""The most logits that one run may have. The tool holds those of every token three times."""


class LlamaSession(VendorSession):
    """A session of llama.cpp's tool on a device. It implements `TakingScripts`."""

    async def decode(self, layout: DecoderLayout, script: Script) -> Array:
        """The logits of a script, from two runs: one takes the tokens in batches, and the other one at a time.

        Each row comes from the run that matches how the script feeds its token.
        """
        switches = (each.value for each in layout.first.signature.size_thresholds if each.decides_branch)
        longest = script.length + (script.writing.most if script.writing else 0)
        if any(script.ends[0] <= each < _context(longest) for each in switches):
            raise UnavailableError(f"{self._tool.title} cannot change LongRoPE's factors between two steps")
        lengths = np.diff((0, *script.ends))

        async def run(part: PartRun) -> Tensors:
            (tokens,), rows = part.inputs[Role.TOKENS], part.scored[LOGITS]
            is_alone = np.append(np.repeat(lengths == 1, lengths), [True] * longest)[: len(tokens)][-rows:]
            logits = np.empty((1, rows, self._vocabulary), np.float32)
            for kind in np.unique(is_alone).tolist():
                (places,) = np.nonzero(is_alone == kind)
                first, end = places[0], places[-1] + 1
                found = await self._logits(tokens[: len(tokens) - rows + end], end - first, kind, len(tokens))
                logits[0, places] = found[places - first]
            return {LOGITS: logits}

        whole = replace(layout.first, is_stateful=False)
        return await Stepper(replace(layout, first=whole, later=whole), run)(script)

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        if resume:
            raise UnavailableError(f"{self._tool.title} starts anew each time, so it cannot carry on a sequence")
        (tokens,) = inputs[Role.TOKENS]
        rows = min(inputs[Role.KEPT_LOGITS].item(), len(tokens))
        return {LOGITS: (await self._logits(tokens, rows, False, len(tokens)))[None]}

    @property
    def _vocabulary(self) -> int:
        return self._model.info.signatures[0].inputs[0].id_limit or 0

    async def _logits(self, tokens: Array, rows: int, one_at_a_time: bool, context: int) -> Array:
        # Unless the sizes of its tensors are multiples of 16 bytes, the tool can abort as it writes them.
        extra, wanted, row_bytes = -len(tokens) % 4, rows, 4 * self._vocabulary
        tokens, rows = np.pad(tokens, (0, extra)), rows + extra
        if len(tokens) * row_bytes > MAX_LOGITS_BYTES or (rows + 1) * row_bytes > MAX_OUTPUT_BYTES:
            raise UnavailableError(
                f"{self._tool.title} writes the logits of every token, and those of {len(tokens)} are too large. "
                "Use shorter texts"
            )
        values = {"context": [str(_context(context))], "one_at_a_time": ["--ubatch-size", "1"] * one_at_a_time}
        job = self._invocation(
            lambda _: expand(self._command, self._places | values), {PROMPT: prompt_of(tokens)}, [RESULTS]
        )
        environment = {"GGML_NO_BACKTRACE": "1", **job.environment}  # Its last line is then the cause of an abort.
        job = replace(job, environment=environment, ends=wanted_ends(tokens, rows, self._vocabulary))
        with self._blaming_program():
            files = await self._execute(job)
            return read_logits(files[RESULTS], tokens, rows, self._vocabulary)[:wanted]


def _context(tokens: int) -> int:
    return -(-tokens // _PAGE) * _PAGE
