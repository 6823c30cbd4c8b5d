"""TFLite on LiteRT, by default with its normal kernels (XNNPACK where it applies), or on its GPU accelerator."""

from importlib.metadata import version
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from paritop.backends.litert import model_info
from paritop.backends.litert.gpu_adapter import working_adapter
from paritop.backends.litert.gpu_model import TfliteOnGpu
from paritop.backends.litert.inspector import TfliteInspector
from paritop.backends.litert.interpreter import InterpreterApi, LoadedTfliteModel
from paritop.backends.litert.model_file import TfliteFile
from paritop.core.acceleration import Acceleration
from paritop.core.backend import Backend, LoadedModel
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError

_VERSION = version("ai-edge-litert")
_API = InterpreterApi(f"LiteRT {_VERSION}", Interpreter, OpResolverType, load_delegate)


class LiteRtBackend:
    version: str = _VERSION

    def describe(self, path: Path) -> ModelInfo:
        return model_info.describe(path)

    def load(self, path: Path, options: RuntimeOptions) -> LoadedModel:
        file = TfliteFile(path)
        return TfliteOnGpu(file, options) if options.gpu else LoadedTfliteModel(_API, file, options)

    def test_gpu(self, in_fp16: bool) -> Acceleration:
        adapter = working_adapter(in_fp16)
        return Acceleration(adapter=adapter.name, is_software=adapter.is_software)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> TfliteInspector:
        if options.gpu:
            raise UnavailableError("LiteRT's GPU accelerator runs only whole files")
        file = TfliteFile(path)
        return TfliteInspector(file, signature, lambda content: LoadedTfliteModel(_API, file, options, content))


BACKEND: Backend = LiteRtBackend()
