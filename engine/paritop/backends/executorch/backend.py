"""ExecuTorch programs, on the portable kernels and XNNPACK."""

from importlib.metadata import version
from pathlib import Path

from paritop.backends.executorch import model_file
from paritop.backends.executorch.inspector import ExecuTorchInspector
from paritop.backends.executorch.method_call import with_call
from paritop.backends.executorch.plan_reader import PlanReader
from paritop.backends.executorch.stored_tensors import PlanTensors
from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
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
        if not (plans := model_file.plans(file := model_file.read(path))):
            raise ValueError("none of its methods takes an input")
        plan_readers = {name: PlanReader(path, plan) for name, plan in plans.items()}
        readers = {name: AtenGraphReader(each.program, each.stored) for name, each in plan_readers.items()}
        tensors = (each.val for plan in plans.values() for each in plan.values if hasattr(each.val, "sizes"))
        stored = (each for each in tensors if each.data_buffer_idx and not each.allocation_info)
        floats = (each for each in stored if "float" in model_file.dtype_name(each))
        kernels = (each for each in floats if fingerprints.is_wanted(each.sizes))
        return ModelInfo(
            signatures=tuple(with_call(reader.signature(name), plans[name], file) for name, reader in readers.items()),
            precision=max((reader.precision() for reader in readers.values()), key=lambda each: each.coarseness),
            stateful=any(reader.program.stateful for reader in readers.values()),
            # A delegate keeps its kernels to itself, and the few others would not tell one network from another.
            fingerprints=()
            if any(plan.delegates for plan in plans.values())
            else fingerprints.fingerprints(map(PlanTensors(path).array, kernels)),
        )

    def load(self, path: Path, options: RuntimeOptions) -> LoadedExecuTorchProgram:
        return LoadedExecuTorchProgram(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ExecuTorchInspector:
        plan = PlanReader(path, model_file.plans(model_file.read(path))[signature])
        if plan.branches:
            raise ValueError("it has branches or loops, so not all of its tensors are computed")
        return ExecuTorchInspector(path, plan, AtenGraphReader(plan.program, plan.stored))


BACKEND: Backend = ExecuTorchBackend()
