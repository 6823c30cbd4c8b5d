"""A model that a user's program runs on a device, once for each sample."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np

from paritop.config.runners import TensorRule
from paritop.core.acceleration import Acceleration
from paritop.core.model import Model, Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors, TensorSpec
from paritop.decoders.stepper import HeldInputs, PartRun
from paritop.errors import ModelError, RunnerLostError, UnavailableError
from paritop.formats.registry import QUIET_ENVIRONMENT
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.adb.storage.layout import DEVICE_ROOT
from paritop.targets.vendors.invocation import Invocation, execute
from paritop.targets.vendors.placeholders import expand, fill
from paritop.targets.vendors.program import VendorProgram, VendorProgramError
from paritop.targets.vendors.tensor_file import TensorFile, bind_sizes, is_batched, read_outputs

_DETAIL_LINES = 60
_OWN_FOLDERS = re.compile(rf"{DEVICE_ROOT}/\w+/[\w-]+/")
_COMPLAINT = re.compile(r"^.*(?:error|fatal|what\(\)).*", re.IGNORECASE | re.MULTILINE)
"""The line that is likelier than the last to give the cause."""


class VendorSession:
    def __init__(
        self,
        connection: DeviceConnection,
        tool: VendorProgram,
        model: Model,
        path: str,
        program: FileBundle | None,
        timeout: float,
        scratch: Path,
    ) -> None:
        self.runtime, self.version, self._log = tool.rule.preset or tool.title, "", ""
        self.latency_ms: float | None = None
        self._connection, self._tool, self._model, self._timeout, self._scratch = (
            connection,
            tool,
            model,
            timeout,
            scratch,
        )
        self._held = HeldInputs(lambda run, inputs: self.run(run.signature, inputs, resume=not run.starts))
        self._files = program.folder if program else ""
        self._places = {"model": [path], "files": [self._files or "."]}
        first, *rest = tool.command
        if program and not first.startswith("/") and PurePosixPath(first).name in program.files:
            first = f"{{files}}/{PurePosixPath(first).name}"
        self._command = [first, *rest]
        specs = [spec for each in model.info.signatures for spec in (*each.inputs, *each.outputs)]
        known = {name for spec in specs for name in (spec.name, spec.alias)}
        self.precision = _precision(tool, known)
        unused = [name for name in tool.rule.tensors if name not in known]
        self._notes = [f"`tensors` names {', '.join(unused)}, which this model does not have."] if unused else []

    @property
    def notes(self) -> Sequence[str]:
        return list(dict.fromkeys(self._notes))

    async def acceleration(self) -> Acceleration | None:
        return None

    async def load(self) -> None:
        """Do nothing, since every run is a new process."""

    async def restart(self) -> None:
        """Do nothing, since every run is a first one."""

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        title = self._tool.title
        if resume and self._model.info.stateful:
            raise UnavailableError(f"{title} starts anew for each sample, so it cannot carry state through a sequence")
        sizes = {len(inputs[spec.name]) if is_batched(spec) else 0 for spec in signature.inputs}
        if self._tool.takes_batches or len(sizes) != 1 or max(sizes) < 2 or not all(map(is_batched, signature.outputs)):
            return await self._run_once(signature, inputs)
        self._notes.append(f"{title} cannot resize a model, so it was given each batch one item at a time.")
        items = [{name: array[index : index + 1] for name, array in inputs.items()} for index in range(max(sizes))]
        runs = [await self._run_once(signature, item) for item in items]
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

    async def step(self, run: PartRun) -> Tensors:
        return await self._held(run)

    async def _run_once(self, signature: Signature, inputs: Tensors) -> Tensors:
        with self._blaming_program():
            job, outputs = await asyncio.to_thread(self._job, signature, inputs)
            files = self._tool.unwrap(await self._execute(job), outputs)
            try:
                return await asyncio.to_thread(read_outputs, files, outputs, self._scratch)
            except ValueError as problem:
                raise VendorProgramError(
                    f"ran, but {problem}. Check `output` and `tensors` in its [[runner]]"
                ) from None

    @contextmanager
    def _blaming_program(self) -> Iterator[None]:
        # Never a refusal: a check forgives one of those at a second input size, and a failed run is never a pass.
        self._log = ""
        try:
            yield
        except VendorProgramError as problem:
            raise RunnerLostError(f"{self._tool.title} {problem}", self._log) from None
        except ModelError as problem:
            raise RunnerLostError(problem.message, problem.detail) from None

    async def _execute(self, job: Invocation) -> Mapping[str, bytes]:
        """Run the program, and return the files that it wrote."""
        outcome = await execute(self._connection, job, self._tool.title)
        log = self._log = "\n".join(outcome.log.splitlines()[-_DETAIL_LINES:])
        if outcome.problem:
            line = (_COMPLAINT.findall(log) or [log.rpartition("\n")[2]])[-1]
            cause = _OWN_FOLDERS.sub("", line)[:200].strip(". ")
            raise VendorProgramError(f"{outcome.problem}{cause and f': {cause}'}. {outcome.advice}")
        account = self._tool.read_log(outcome.log)
        self.version, self.latency_ms = account.version, account.latency_ms
        self._notes += [note for note in account.notes if note not in self._notes]
        return outcome.files

    def _job(self, signature: Signature, tensors: Tensors) -> tuple[Invocation, list[TensorFile]]:
        tool = self._tool
        try:
            inputs = [self._port(spec, index, tensors) for index, spec in enumerate(signature.inputs)]
            outputs = bind_sizes([self._port(spec, index, {}) for index, spec in enumerate(signature.outputs)], inputs)
            _check_files(inputs, outputs)
            extras = tool.values(self._model, signature.name, inputs, outputs)
            contents = dict.fromkeys((port.file for port in inputs), b"")
            for port in inputs:
                contents[port.file] += port.write(tensors[port.spec.name])
        except ValueError as problem:
            raise VendorProgramError(f"cannot be run: {problem}. Correct its [[runner]] in paritop.toml") from None
        for port in inputs:
            if port.stored.grid != port.spec.grid and port.stored.grid and port.clips(tensors[port.spec.name]):
                span = "{:g} to {:g}".format(*port.stored.grid.span)
                self._notes.append(f"{port.spec.name} was clipped to {span} for {tool.title}. Give it such inputs.")
        written = list(dict.fromkeys(port.file for port in outputs))

        def command(folder: str) -> list[str]:
            values = {
                "inputs": [str(PurePosixPath(folder, file)) for file in contents],
                "outputs": [str(PurePosixPath(folder, file)) for file in written],
                "input_names": [port.spec.name for port in inputs],
                "output_names": [port.spec.name for port in outputs],
                "input_shapes": [",".join(map(str, port.layout.arrange(port.dims or ()))) for port in inputs],
                "signature": [signature.name],
            }
            return expand(self._command, {**self._places, **values, **extras})

        return self._invocation(command, {**contents, **tool.other_inputs(signature)}, written), outputs

    def _invocation(
        self, command: Callable[[str], Sequence[str]], inputs: Mapping[str, bytes], outputs: Sequence[str]
    ) -> Invocation:
        own = {name: fill(text, self._places) for name, text in self._tool.rule.env.items()}
        return Invocation(
            command=command,
            environment=QUIET_ENVIRONMENT | own,
            libraries=self._files,
            inputs=inputs,
            outputs=outputs,
            timeout=self._timeout,
        )

    def _port(self, spec: TensorSpec, index: int, given: Tensors) -> TensorFile:
        tool, rule = self._tool, self._tool.rule
        usual, declared = (tool.input, rule.input) if given else (tool.output, rule.output)
        own = rule.tensors.get(spec.name) or rule.tensors.get(spec.alias) or TensorRule()
        rules = [usual, tool.storage(spec, bool(given)), declared, own]
        return TensorFile.of(spec, rules, "input" if given else "output", index, given)


def _precision(tool: VendorProgram, names: Collection[str]) -> Precision:
    """The precision that the rule declares, or else the coarsest that its command and its scales imply.

    Only scales for the tensors in `names` count, so that one meant for another model cannot loosen the tolerance.
    """
    rule = tool.rule
    if rule.precision:
        return Precision(rule.precision)
    applied = [rule.input, rule.output, *(each for name, each in rule.tensors.items() if name in names)]
    implied = [Precision.INT8 if each.dtype in ("int8", "uint8") else Precision.INT16 for each in applied if each.scale]
    return max([tool.precision, *implied], key=lambda each: each.coarseness)


def _check_files(inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]) -> None:
    for port in inputs:
        if port.file.startswith("/"):
            raise ValueError(f"the `file` of the input {port.spec.name} must be a relative path")
    for port in outputs:
        if any(other.file == port.file for other in inputs):
            raise ValueError(f"{port.file} holds an input, which would be taken for the output {port.spec.name}")
        if port.is_text and any(other.file == port.file for other in outputs if other is not port):
            raise ValueError(f"several outputs share {port.file}, which only raw ones can")
