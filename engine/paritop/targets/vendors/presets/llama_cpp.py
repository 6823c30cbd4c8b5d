"""llama.cpp's llama-results, the one of its tools that writes the unrounded logits of every token."""

import re
import struct
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from paritop.core.model import Model, Precision, timeout_for
from paritop.core.tensors import Array
from paritop.errors import ModelError, UnavailableError
from paritop.targets.adb.host_programs import run_on_host
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.vendors.program import LogSummary, VendorProgram, VendorProgramError

PROMPT, RESULTS = "prompt.txt", "results.gguf"
_FIRST_CHARACTER = 0x10000
_ALIGNMENT, _MOST_HEADER_BYTES, _INT32, _FLOAT32 = 32, 4096, 26, 0
_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers to GPU")


class LlamaResults(VendorProgram):
    program = "llama-results"
    arguments = (
        *("--model", "{model}", "--file", PROMPT, "--output", RESULTS, "--fit", "off", "--verbosity", "4"),
        *("--ctx-size", "{context}", "--batch-size", "{context}", "{one_at_a_time}"),
    )
    formats = ("gguf",)

    @property
    def precision(self) -> Precision:
        """The precision of its key-value cache, but no finer than the default, fp16."""
        caches = self._values("-ctk", "-ctv", "--cache-type-k", "--cache-type-v")
        rounded = Precision.DYNAMIC if any("q" in each for each in caches) else Precision.BF16
        return Precision.FP16 if {*caches} <= {"f16", "f32"} else rounded

    def admit(self, model: Model) -> None:
        if model.format in self.formats and len(model.info.signatures) > 1:
            raise UnavailableError(f"{self.title} cannot run a model that has an encoder")
        super().admit(model)

    async def bundle(self, model: Model, scratch: Path) -> FileBundle:
        """A copy of the model whose tokenizer has one character for each id, since the program only takes text."""
        copy, own = scratch / model.path.name, FileBundle.of_model(model)
        step = (sys.executable, "-P", "-m", "paritop.backends.llama_cpp.numbered", model.path, copy, _FIRST_CHARACTER)
        written, log = await run_on_host(*map(str, step), timeout=timeout_for(model.size))
        if not written:
            raise ModelError(f"{model.name} could not be copied for {self.title}. Check the free disk space", log)
        companions = dict(list(own.files.items())[1:])  # It finds them by the first file's name.
        return replace(own, digest=f"{model.digest}-numbered", files={copy.name: copy} | companions)

    def read_log(self, log: str) -> LogSummary:
        if "no usable GPU found" in log and self._values("-ngl", "--gpu-layers", "--n-gpu-layers")[-1:] != ["0"]:
            raise UnavailableError(f"{self.title} was asked to use a GPU, and its build finds none on this device", log)
        shares = _OFFLOADED.findall(log)[-1:]
        return LogSummary(notes=tuple(f"llama.cpp ran {on} of {total} layers on the GPU." for on, total in shares))

    def _values(self, *flags: str) -> list[str]:
        return [value for flag, value in pairwise(self.command) if flag in flags]


def prompt_of(tokens: Array) -> bytes:
    return "".join(chr(_FIRST_CHARACTER + each) for each in tokens.tolist()).encode()


def wanted_ends(tokens: Array, rows: int, vocabulary: int) -> tuple[int, int]:
    """How many bytes at the start of its file hold the tokens, and at the end the logits of the last ones."""
    return _MOST_HEADER_BYTES + 4 * len(tokens), 4 * rows * vocabulary + -4 * len(tokens) * vocabulary % _ALIGNMENT


def read_logits(ends: bytes, tokens: Array, rows: int, vocabulary: int) -> Array:
    """Read the logits from the two ends of the output file, and check that it was run on exactly these tokens."""
    head, tail = ends[: -(size := wanted_ends(tokens, rows, vocabulary)[1])], ends[-size:]
    shown = (
        b"tokens" + struct.pack("<IqI", 1, len(tokens), _INT32),
        b"logits" + struct.pack("<IqqI", 2, len(tokens), vocabulary, _FLOAT32),
        tokens.astype("<i4").tobytes(),
    )
    if not all(each in head for each in shown):
        raise VendorProgramError("ran, but not on the tokens that it was given. Check `command`, or use another build")
    return np.frombuffer(tail, "<f4", rows * vocabulary).reshape(rows, vocabulary)
