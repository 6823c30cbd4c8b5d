"""Arm NN's ExecuteNetwork, through its TFLite parser."""

import re
from collections.abc import Mapping, Sequence

from paritop.config.runners import RunnerRule, TensorRule
from paritop.core.model import Model, Precision
from paritop.errors import UnavailableError
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.program import LogSummary, VendorProgram, VendorProgramError
from paritop.targets.vendors.tensor_file import TensorFile

_TYPES = {"float32": "float", "int32": "int", "uint8": "qasymm8", "int8": "qasymms8"}
_COMPLAINT = re.compile(r"^(?:Error|Fatal): (.*?)\.?$", re.MULTILINE)
_VERSION = re.compile(r"ArmNN v([\d.]+)")
_TIME = re.compile(r"Inference time: (\d+\.\d+) ms")


class ExecuteNetwork(VendorProgram):
    program = "ExecuteNetwork"
    # Early releases need the format, the names and the types. Later ones find them out, and only warn.
    arguments = (
        *("--model-format", "tflite-binary", "--model-path", "{model}"),
        *("--input-name={input_names}", "--input-type={input_types}", "--input-tensor-data={inputs}"),
        *("--output-name={output_names}", "--output-type={output_types}", "--write-outputs-to-file={outputs}"),
    )
    formats = ("tflite",)
    input = output = TensorRule(encoding="text")
    takes_batches = False

    def __init__(self, rule: RunnerRule) -> None:
        super().__init__(rule)
        self.command += ["--compute", rule.backend]

    @property
    def precision(self) -> Precision:
        return Precision.FP16 if {"--fp16-turbo-mode", "--fp16-turbo-mode=true"} & {*self.command} else Precision.FP32

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        for port in (*inputs, *outputs):
            if port.stored.dtype not in _TYPES:
                raise UnavailableError(f"{self.title} has no files of {port.stored.dtype}, as {port.spec.name} needs")
            if "," in port.spec.name:
                raise UnavailableError(f"{self.title} cannot be given a name with a comma, such as {port.spec.name}")
        for port in inputs:  # It would read past the end of its buffer.
            if any(size != (dim or 1) for dim, size in zip(port.spec.shape or (), port.dims or (), strict=False)):
                raise UnavailableError(
                    f"{self.title} cannot resize {port.spec.name}. Convert the model with fixed sizes to check it there"
                )
        return {
            "input_types": [_TYPES[port.stored.dtype] for port in inputs],
            "output_types": [_TYPES[port.stored.dtype] for port in outputs],
        }

    def read_log(self, log: str) -> LogSummary:
        # It carries on after an input that it could not read.
        if complaint := _COMPLAINT.search(log):
            raise VendorProgramError(f"exited with status 0 after an error: {complaint[1]}. Check its output")
        version, time = _VERSION.search(log), _TIME.search(log)
        notes = (f"Arm NN computed on {self.rule.backend}, and printed floats with six digits.",)
        return LogSummary(version[1] if version else "", float(time[1]) if time else None, notes)

    def unwrap(self, files: Mapping[str, bytes], outputs: Sequence[TensorFile]) -> Mapping[str, bytes]:
        """Match each file to its output by the name that it starts with, and strip that name.

        Later releases fill the files in the order of the names, whatever was asked.
        """
        labelled = {}
        for data in files.values():
            label, _, values = data.rpartition(b": ")
            labelled[re.sub(r", \w+ $", "", label.decode(errors="replace"))] = values
        if lacking := [port.spec.name for port in outputs if port.spec.name not in labelled]:
            raise VendorProgramError(f"wrote no file that starts with the name {lacking[0]}. Check its output")
        return {port.file: labelled[port.spec.name] for port in outputs}
