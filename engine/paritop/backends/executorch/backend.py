"""ExecuTorch programs, on the portable kernels and XNNPACK."""

from importlib.metadata import version
from pathlib import Path

from paritop.backends.executorch import model_file
from paritop.backends.executorch.inspector import ExecuTorchInspector
from paritop.backends.executorch.plan_reader import PlanReader
from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten import model_info
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


class LoadedExecuTorchProgram:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        if options.expose:
            raise ValueError("its inner tensors have no names. Choose among its outputs")
        plans = model_file.plans(model_file.read(path))
        weights = path.with_suffix(".ptd")
        self._methods = {name: model_file.LoadedMethod(path, plan, weights) for name, plan in plans.items()}
        stretches = [each.id for plan in plans.values() for each in plan.delegates]
        self.notes = [f"{name} runs {stretches.count(name)} of its stretches" for name in dict.fromkeys(stretches)]

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        results = self._methods[signature].run(list(inputs.values()))
        outputs = {f"output[{position}]": array for position, array in enumerate(results)}
        require_known(output_names, outputs, "output")
        return [outputs[name] for name in output_names]


class ExecuTorchBackend:
    version = version("executorch")

    def describe(self, path: Path) -> ModelInfo:
        file = model_file.read(path)
        if not (plans := model_file.plans(file)):
            raise ValueError("none of its methods takes an input")
        programs = {name: PlanReader(file, plan).program for name, plan in plans.items()}
        tensors = (each.val for plan in plans.values() for each in plan.values if hasattr(each.val, "sizes"))
        wanted = (
            each for each in tensors if "float" in model_file.dtype_name(each) and fingerprints.is_wanted(each.sizes)
        )
        kernels = (model_file.constant(file, each) for each in wanted)
        return ModelInfo(
            signatures=tuple(model_info.signature(name, program) for name, program in programs.items()),
            precision=max(map(model_info.precision, programs.values()), key=lambda each: each.coarseness),
            stateful=any(program.stateful for program in programs.values()),
            # A delegate keeps its kernels to itself, and the few others would not tell one network from another.
            fingerprints=()
            if any(plan.delegates for plan in plans.values())
            else fingerprints.fingerprints(each for each in kernels if each is not None),
        )

    def load(self, path: Path, options: RuntimeOptions) -> LoadedExecuTorchProgram:
        return LoadedExecuTorchProgram(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ExecuTorchInspector:
        return ExecuTorchInspector(path, signature)


BACKEND: Backend = ExecuTorchBackend()
