"""The host as a target: each runtime in warm child processes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from paritop.core.model import Model, UserPython
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import OtherFormatError
from paritop.formats.registry import FORMATS, runtimes
from paritop.results import HOST
from paritop.runners.installation import usable
from paritop.runners.workers import SLOTS, HostWorkers
from paritop.targets.target import ReportStage, RunnerSession, load_key

SPARING_BYTES = 1 << 30
GPU_OPTIONS = {"gpu": RuntimeOptions(gpu="fp32"), "gpu-fp16": RuntimeOptions(gpu="fp16")}
"""The accelerators that the host has too."""


@dataclass
class HostTarget:
    workers: HostWorkers = field(repr=False)
    name: str = HOST
    runtime: str = ""
    """Empty for each model's usual one."""
    options: RuntimeOptions = field(default_factory=RuntimeOptions)
    python: UserPython | None = None
    """The environment that has the runtime, if not paritop's own."""
    device: str = HOST
    slots: int = SLOTS

    @property
    def approval(self) -> str:
        """The delegate, plugin or interpreter that the user must approve, since each is code as a command is."""
        options = self.options
        libraries = (
            ("delegate", options.delegate, options.delegate_options),
            ("plugin", options.plugin, options.plugin_options),
        )
        code = " and ".join(
            f"the {kind} `{library}{''.join(f' {name}={value}' for name, value in settings.items())}`"
            for kind, library, settings in libraries
            if library
        )
        return f"{code or 'models'} in {self.python.name}" if self.python else code

    @property
    def compiles_shaders(self) -> bool:
        """Whether it runs on a GPU, or may."""
        return bool(self.options.gpu or self.options.plugin)

    def runtime_for(self, model: Model) -> str:
        return self.runtime or model.info.runtime or FORMATS[model.format].runtime

    def options_for(self, model: Model) -> RuntimeOptions:
        """The runtime's options for this model. They ask for exact sums if the host's int8 kernels could saturate.

        Without VNNI, the int8 kernels of some runtimes add pairs of products in 16 bits, which is a shortcut.
        """
        saturates = model.info.may_saturate and bool(runtimes()[self.runtime_for(model)].avoiding_saturation)
        exact_sums = saturates and self.options.optimise and not self.options.usual_kernels
        return replace(self.options, exact_sums=exact_sums, sparing=self.options.sparing or model.size > SPARING_BYTES)

    @asynccontextmanager
    async def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AsyncIterator[RunnerSession]:
        kind = FORMATS[model.format]
        if self.runtime and self.runtime not in kind.runtimes:
            raise OtherFormatError(f"{self.name} runs {self.runtime}, which does not take {kind.title}")
        if self.options.gpu and not (runtime := usable(runtimes()[self.runtime_for(model)])).has_gpu_kernels:
            raise OtherFormatError(f"paritop runs no GPU kernels of {runtime.title}, which runs this file")
        options = replace(self.options_for(model), expose=tuple(expose))
        pool = self.workers.pool(self.runtime_for(model), self.python or model.python)
        async with pool.lease(load_key(model, options)) as runner:
            yield RunnerSession(runner, model, str(model.path), timeout, options, self.compiles_shaders)
